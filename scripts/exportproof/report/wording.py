"""How numbers and verdicts read, the same on the terminal, in tables and on the page."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from exportproof.records.artifacts import Repair
from exportproof.records.summary import Recommendation, Row, Summary
from exportproof.records.timings import Estimate, Latency, Speedup
from exportproof.records.verdicts import Decider, Gates, Quality

VERDICTS = ("pass", "fail", "error", "unchecked", "unavailable")
MADE_UP = "seeded random numbers, and no real data"
SEEDED = f"the cases are {MADE_UP}."
BESIDE_BUDGET = "A budget allows changed answers, and no more: the numeric gates hold on each case."
_STEERING = re.compile(r"[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: str) -> str:
    return inert(" ".join(text.split()))


def inert(text: str) -> str:
    """The text without the characters that steer a terminal, or reorder what is around them."""
    return _STEERING.sub("\ufffd", text)


def number(value: float) -> str:
    """Three significant digits, with no exponent where people would not write one."""
    if value == int(value) or abs(value) >= 100:
        return f"{value:,.0f}" if abs(value) < 1e9 else f"{value:.2e}"
    if abs(value) < 0.001:
        return f"{value:.1e}"
    return f"{value:.{2 - math.floor(math.log10(abs(value)))}f}"


def share(value: float) -> str:
    """Four decimals that never round a shortfall up to 1."""
    return "1" if value == 1 else f"{min(value, 0.9999) if value < 1 else value:.4f}"


def score(value: float) -> str:
    """A task's metric. Four decimals show one case in ten thousand."""
    return share(value) if 0.99 < value < 1 else f"{value:.4f}"


def signed(value: float) -> str:
    return f"{value:+.4f}" if value else "0"


def signed_interval(bounds: Sequence[float]) -> str:
    return f"{signed(bounds[0])} to {signed(bounds[1])}"


def change(found: Quality) -> str:
    return f"{signed(found.change)} ({signed_interval(found.ci95)})"


def quality(found: Quality) -> str:
    return (
        f"Over {counted(found.cases, 'labelled case')}, {found.title} goes from "
        f"{score(found.reference)} to {score(found.port)}: {signed(found.change)} (95% interval "
        f"{signed_interval(found.ci95)}), with {found.lost} lost and {found.gained} gained."
    )


def changed(row: Row) -> str:
    """The share of all cases whose answer changed."""
    found = row.metrics.get("changed_answers")
    return "" if found is None else f"{number(100 * found)}%"


def size(count: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{number(count / scale)} {unit}"
    return f"{count:.0f} B"


def interval(bounds: Sequence[float]) -> str:
    return f"{number(bounds[0])}–{number(bounds[1])}"


def latency(measured: Latency) -> str:
    return f"{number(measured.p50)} ms ({interval(measured.ci95)})"


def estimate(measured: Estimate) -> str:
    spread = interval(measured.ci95) if measured.ci95[0] < measured.ci95[1] else "one call"
    return f"{number(measured.p50)} ({spread})"


def speedup(measured: Speedup) -> str:
    if measured.outcome == "no difference":
        return "no difference"
    return f"{number(measured.ratio)}× ({interval(measured.ci95)})"


def verdict(row: Row) -> str:
    """A verdict with all that must be said in the same breath: "pass (emulated, seeded)"."""
    said = ", ".join(marks(row))
    return f"{row.verdict} ({said})" if said else row.verdict


def marks(row: Row) -> list[str]:
    applies = {
        "emulated": row.execution == "emulated",
        "cautious model": row.is_modelled,
        "approximate": row.fidelity == "approximate",
        "seeded": row.seeded,
    }
    return [mark for mark, is_so in applies.items() if is_so]


def decider(found: Decider) -> str:
    """What failed a row, such as "probe time=520: error 0.31, limit 0.0062"."""
    place, breach = f"{found.kind} {found.sample}", found.breach
    place = "all cases" if found.is_overall else place
    if breach is None or breach.value is None:
        return place
    value = share(breach.value) if 0.99 < breach.value < 1 else number(breach.value)
    return f"{place}: {breach.measure} {value}, limit {breach.limit:.3g}"


def fails_beside_budget(row: Row) -> bool:
    """Whether a case misses a numeric gate, which its user may have taken the budget to replace."""
    found = row.decided_by
    is_numeric = found and found.kind == "case" and found.breach and not found.is_overall
    return row.gates.has_budget and bool(is_numeric)


def error(row: Row) -> str:
    """The largest error on the cases; or, where a probe failed the row, that probe's."""
    found = row.decided_by
    if found and found.kind != "case":
        figure = "n/a" if found.max_abs_error is None else number(found.max_abs_error)
        return f"{figure} ({found.kind})"
    return "" if row.max_abs_error is None else number(row.max_abs_error)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def listed(items: Iterable[str]) -> str:
    *first, last = list(items) or [""]
    return f"{', '.join(first)} and {last}" if first else last


def some(items: Sequence[str], most: int) -> str:
    return "; ".join(items[:most]) + (f"; and {len(items) - most} more" if items[most:] else "")


def tally(summary: Summary) -> str:
    """The verdicts counted: "14 pass (3 emulated), 1 fail (1 not required), 5 unavailable"."""
    parts = []
    for name in VERDICTS:
        rows = [row for row in summary.rows if row.verdict == name]
        counts = Counter(mark for row in rows for mark in marks(row))
        counts["not required"] = sum(not row.required for row in rows if name in ("fail", "error"))
        detail = ", ".join(f"{count} {mark}" for mark, count in counts.items() if count)
        if rows:
            parts.append(f"{len(rows)} {name}" + (f" ({detail})" if detail else ""))
    return ", ".join(parts)


def limits(gates: Gates) -> str:
    parts = [] if gates.atol is None else [f"atol {gates.atol:g}", f"rtol {gates.rtol or 0:g}"]
    kl = {"mean": gates.max_mean_kl, "99th percentile of": gates.max_p99_kl}
    parts += [f"{name} KL ≤ {limit:g}" for name, limit in kl.items() if limit is not None]
    parts += [f"SNR ≥ {gates.min_snr_db:g} dB", f"argmax agreement ≥ {gates.min_agreement:g}"]
    parts[-1] += " outside the budget" * gates.has_budget
    if gates.max_accuracy_drop is not None:
        parts.append(f"loss in the task's metric ≤ {gates.max_accuracy_drop:g}")
    if gates.max_changed_answers is not None:
        parts.append(f"share of changed answers ≤ {gates.max_changed_answers:g}")
    if gates.max_probability_error is not None:
        parts.append(f"probability error ≤ {gates.max_probability_error:g}")
    if gates.min_cosine is not None:
        parts.append(f"cosine ≥ {gates.min_cosine:g}")
    if gates.min_quantisation_snr_db is not None:
        parts.append(f"quantisation SNR ≥ {gates.min_quantisation_snr_db:g} dB")
    if gates.max_quantisation_error is not None:
        parts.append(f"quantisation error ≤ {gates.max_quantisation_error:g}")
    return ", ".join([*parts, *["exact arithmetic"] * gates.exact])


def rivals(best: Recommendation) -> str:
    """What must be said beside "the fastest"."""
    sentences = []
    if best.as_fast:
        sentences.append(f"{listed(best.as_fast)} cannot be told apart from the fastest.")
    if best.other_input:
        sentences.append(f"Not ranked, as timed on another input: {listed(best.other_input)}.")
    return " ".join(sentences)


def repair(found: Repair) -> str:
    outcome = "a recipe that" if found.found else "no recipe that passes. The best one"
    if found.quantised_share is not None:
        outcome = outcome.replace("The best one", "The plain file")
        return (
            f"keep_fp32: auto found {outcome} leaves {found.quantised_share:.0%} of the weights "
            f"quantised, at {found.size_ratio:.2f} times the size. On onnxruntime it passes "
            f"{found.held_out_passed} of {found.held_out_total} held-out inputs."
        )
    return (
        f"keep_fp32: auto found {outcome} leaves "
        f"{found.fp16_share:.0%} of the multiply-adds in FP16, at {found.size_ratio:.2f} times "
        f"the size. In the emulator it passes {found.held_out_passed} of {found.held_out_total} "
        "held-out inputs."
    )
