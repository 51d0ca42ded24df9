"""What changed between two summaries, and which of the changes are regressions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from exportproof.records.summary import Row, Summary
from exportproof.report import wording
from exportproof.report.wording import number

# How much each verdict says for a port. Going down is a regression.
STANDING = {"pass": 3, "unchecked": 2, "unavailable": 1, "fail": 0, "error": 0}
NEGLIGIBLE = 0.01  # of atol: an error below this is rounding, however much it grew


@dataclass(frozen=True)
class Change:
    subject: str
    text: str
    regression: bool


@dataclass(frozen=True)
class Limits:
    error_growth: float = 2.0  # the factor by which an error may grow
    slowdown: float = 1.0  # the factor by which p50 may grow, beyond both intervals


def compare(old: Summary, new: Summary, limits: Limits) -> list[Change]:
    changes = []
    if old.passed != new.passed:
        changes.append(
            Change("the run", "passes now" if new.passed else "no longer passes", old.passed)
        )
    for before, after in _pairs(old.rows, new.rows):
        row = after or before
        assert row is not None
        hosts = list(dict.fromkeys(side.host for side in (before, after) if side))
        named = old.several_hosts or new.several_hosts or len(hosts) > 1
        subject = f"{row.name} on {' → '.join(hosts)}" if named else row.name
        changes += [Change(subject, *found) for found in _changes(before, after, limits)]
    return changes


def _pairs(old: Sequence[Row], new: Sequence[Row]) -> Iterator[tuple[Row | None, Row | None]]:
    """By host where both have it. A CI runner's kind may change, so the rest pair by system."""
    for name in dict.fromkeys(row.name for row in (*new, *old)):
        before = {row.host: row for row in old if row.name == name}
        after = {row.host: row for row in new if row.name == name}
        for host in [host for host in after if host in before]:
            yield before.pop(host), after.pop(host)
        for host, row in after.items():
            alike = [other for other in before if other.split("-")[0] == host.split("-")[0]]
            yield before.pop(alike[0]) if alike else None, row
        yield from ((row, None) for row in before.values())


def _changes(old: Row | None, new: Row | None, limits: Limits) -> Iterator[tuple[str, bool]]:
    if old and new is None:
        yield f"is gone (it was {wording.verdict(old)})", old.verdict in ("pass", "unchecked")
    elif new and old is None:
        yield f"is new: {wording.verdict(new)}", new.required and new.verdict in ("fail", "error")
    elif old and new:
        if wording.verdict(old) != wording.verdict(new):
            emulated_now = (old.execution, new.execution) == ("native", "emulated")
            worse = STANDING[new.verdict] < STANDING[old.verdict] or emulated_now
            why = f" ({new.reasons[0]})" if new.reasons else ""
            yield f"{wording.verdict(old)} → {wording.verdict(new)}{why}", worse
        if old.gates != new.gates:
            yield f"its limits changed to {wording.limits(new.gates)}", False
        yield from _error(old, new, limits)
        if old.host == new.host:
            yield from _latency(old, new, limits)


def _error(old: Row, new: Row, limits: Limits) -> Iterator[tuple[str, bool]]:
    before, after = old.max_abs_error, new.max_abs_error
    if before is None or after is None or max(before, after) <= NEGLIGIBLE * (old.gates.atol or 0):
        return
    grew = after > limits.error_growth * before
    if grew or before > limits.error_growth * after:
        text = f"max error {number(before)} → {number(after)}"
        same_cases = old.cases_sha256 == new.cases_sha256
        yield text if same_cases else f"{text}, but on other inputs", grew and same_cases


def _latency(old: Row, new: Row, limits: Limits) -> Iterator[tuple[str, bool]]:
    earlier = {(t.workload, t.input_sha256, t.threads): t.latency_ms for t in old.timings}
    for timing in new.timings:
        before = earlier.get((timing.workload, timing.input_sha256, timing.threads))
        after = timing.latency_ms
        # One process gives no interval of p50.
        if before is None or min(before.processes, after.processes) < 2:
            continue
        slower = after.ci95[0] > before.ci95[1]
        if slower or after.ci95[1] < before.ci95[0]:
            text = f"p50 on {timing.workload} {wording.latency(before)} → {wording.latency(after)}"
            yield text, slower and after.p50 > limits.slowdown * before.p50
