"""What changed between two runs, and which of the changes are regressions."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from exportproof.evidence.case_errors import Found, Measured, error_changes
from exportproof.judge.gates import DEFAULTS
from exportproof.records.summary import Row, Summary
from exportproof.records.timings import Latency
from exportproof.records.verdicts import Gates
from exportproof.report import wording
from exportproof.timing.drift import DRIFT, Slowdown, slowdowns

# How much each verdict says for a port. Going down is a regression.
STANDING = {"pass": 3, "unchecked": 2, "unavailable": 1, "fail": 0, "error": 0}
BUDGETS = ("max_accuracy_drop", "max_changed_answers")


@dataclass(frozen=True)
class Side:
    """One of the two runs. A summary alone says nothing of single cases."""

    summary: Summary
    measured: Mapping[tuple[str, str], Sequence[Measured]] = field(default_factory=dict)

    def cases_of(self, row: Row) -> Sequence[Measured]:
        return self.measured.get((row.name, row.host), ())


@dataclass(frozen=True)
class Change:
    subject: str
    text: str
    regression: bool


@dataclass(frozen=True)
class Limits:
    error_growth: float = 2.0  # the factor by which an error may grow
    slowdown: float = DRIFT  # the factor by which a latency may grow


def compare(old: Side, new: Side, limits: Limits) -> list[Change]:
    changes, timed = [], []
    if (passed := old.summary.passed) != new.summary.passed:
        changes.append(Change("the run", "no longer passes" if passed else "passes now", passed))
    several_hosts = old.summary.several_hosts or new.summary.several_hosts
    for before, after in _pairs(old.summary.rows, new.summary.rows):
        row = after or before
        assert row is not None
        hosts = list(dict.fromkeys(side.host for side in (before, after) if side))
        named = several_hosts or len(hosts) > 1
        subject = f"{row.name} on {' → '.join(hosts)}" if named else row.name
        found = list(_standing(before, after))
        if before and after:
            cases = old.cases_of(before), new.cases_of(after)
            found += _limits(before, after)
            found += _quality(before, after)
            found += error_changes(before, after, *cases, limits.error_growth)
            timed += [(subject, *same) for same in _same_work(before, after)]
        changes += [Change(subject, *one) for one in found]
    judged = slowdowns([latencies for _, _, latencies in timed])
    for (subject, workload, latencies), slowdown in zip(timed, judged, strict=True):
        found = list(_latency(workload, *latencies, slowdown, limits.slowdown))
        changes += [Change(subject, *one) for one in found]
    return changes


def _pairs(old: Sequence[Row], new: Sequence[Row]) -> Iterator[tuple[Row | None, Row | None]]:
    """Each row before and after: by host, or else by system, as a CI runner's kind may change."""
    for name in dict.fromkeys(row.name for row in (*new, *old)):
        before = {row.host: row for row in old if row.name == name}
        after = {row.host: row for row in new if row.name == name}
        for host in [host for host in after if host in before]:
            yield before.pop(host), after.pop(host)
        for host, row in after.items():
            alike = [other for other in before if other.split("-")[0] == host.split("-")[0]]
            yield before.pop(alike[0]) if alike else None, row
        yield from ((row, None) for row in before.values())


def _standing(old: Row | None, new: Row | None) -> Found:
    if old and new is None:
        yield f"is gone (it was {wording.verdict(old)})", old.verdict in ("pass", "unchecked")
    elif new and old is None:
        yield f"is new: {wording.verdict(new)}", new.required and new.verdict in ("fail", "error")
    elif old and new:
        if (old.verdict, old.execution == "emulated") != (new.verdict, new.execution == "emulated"):
            emulated_now = (old.execution, new.execution) == ("native", "emulated")
            worse = STANDING[new.verdict] < STANDING[old.verdict] or emulated_now
            why = f" ({new.reasons[0]})" if new.reasons else ""
            yield f"{wording.verdict(old)} → {wording.verdict(new)}{why}", worse
        if old.fidelity != new.fidelity and (old.fidelity or new.fidelity == "approximate"):
            text = f"fidelity {old.fidelity or 'unknown'} → {new.fidelity or 'unknown'}"
            yield text, (old.fidelity, new.fidelity) == ("exact", "approximate")


def _quality(old: Row, new: Row) -> Found:
    """On the same cases any drop is real. On others, only the loss against the source compares."""
    before, after = old.quality, new.quality
    if before is None:
        return
    if after is None or after.metric != before.metric:
        if new.verdict == "pass":
            yield f"no longer measures {before.title}", True
    elif (old.cases_sha256, before.cases) == (new.cases_sha256, after.cases):
        if not math.isclose(before.port, after.port, abs_tol=1e-12):
            text = f"{after.title} {wording.score(before.port)} → {wording.score(after.port)}"
            yield text, after.as_drop(after.port - before.port) > 0
    elif old.cases_sha256 == new.cases_sha256 and after.cases < before.cases:
        yield f"has labels for {after.cases:,} cases, and had them for {before.cases:,}", True
    elif before.change != after.change:
        text = f"change in {after.title} {wording.change(before)} → {wording.change(after)}"
        is_worse = min(map(after.as_drop, after.ci95)) > max(map(after.as_drop, before.ci95))
        yield f"{text}, on other cases", is_worse


def _limits(old: Row, new: Row) -> Found:
    before, after = _slack(old.gates), _slack(new.gates)
    if looser := [name for name in before if after[name] > before[name]]:
        shown = (
            f"{n} {_shown(old.gates, n)} → {_shown(new.gates, n)}"
            for n in looser
            if getattr(old.gates, n) != getattr(new.gates, n)
        )
        yield f"its gates were loosened: {', '.join(shown) or 'answers may change'}", True
    elif before != after:
        exact = ", exact" if new.gates.exact else ""
        yield f"its limits changed to {wording.limits(new.gates)}{exact}", False
    if old.required and not new.required:
        yield "is no longer required, so it cannot fail the run", True


def _slack(gates: Gates) -> dict[str, float]:
    """For each gate, a number that grows with what it lets through."""
    limits = dataclasses.asdict(gates)
    if gates.min_quantisation_snr_db is None:
        limits["min_quantisation_snr_db"] = DEFAULTS["quantised"].min_snr_db
    slack = {name: float(not limits[name]) for name in ("exact", "output_names")}
    for name, limit in limits.items():
        if name.startswith(("min_", "max_")) or name in ("atol", "rtol"):
            slack[name] = math.inf if limit is None else -limit if name[:4] == "min_" else limit
    # With no budget every answer must be equal, unless limits on KL stand in for that.
    if not gates.has_budget and (gates.precision == "fp32" or gates.max_mean_kl is None):
        slack |= dict.fromkeys(BUDGETS, -1.0)
    return slack


def _shown(gates: Gates, name: str) -> str:
    limit = getattr(gates, name)
    return "unset" if limit is None else str(limit).lower().removesuffix(".0")


def _same_work(old: Row, new: Row) -> Iterator[tuple[str, tuple[Latency, Latency]]]:
    """Latencies of one workload on one host. One process says nothing of the next."""
    earlier = {(t.workload, t.input_sha256, t.threads): t.latency_ms for t in old.timings}
    for timing in new.timings if old.host == new.host else ():
        before = earlier.get((timing.workload, timing.input_sha256, timing.threads))
        if before and min(before.processes, timing.latency_ms.processes) > 1:
            yield timing.workload, (before, timing.latency_ms)


def _latency(workload: str, old: Latency, new: Latency, found: Slowdown, allowed: float) -> Found:
    text = (
        f"p50 on {workload} {wording.latency(old)} → {wording.latency(new)}; "
        f"its fastest processes take {found.factor:.2f} times as long"
    )
    if found.factor > allowed:
        doubt = ", but the runs are too noisy to be sure. Raise `benchmark.rounds` and `budget`"
        yield text if found.is_certain else text + doubt, found.is_certain
    elif new.ci95[0] > old.ci95[1] or new.ci95[1] < old.ci95[0]:
        yield text, False
