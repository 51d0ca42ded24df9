"""The short table at the end of a run. It runs on every no-op, so it imports nothing heavy."""

import itertools
import os
import shutil
import sys
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from exportproof.records.summary import Row, Summary
from exportproof.records.verdicts import NOT_CHECKED
from exportproof.report import units, wording

WIDTH, LEAST_WIDTH = 100, 30
MOST_REASONS = 2
MOST_NOTES = 3
MOST_WARNINGS = 6
LONGEST_NAME = 24
WORDS, ALWAYS = 3, 5  # how many columns hold words, and how many are shown though they are empty
COLOURS = {"pass": "32", "fail": "1;31", "error": "1;31", "unchecked": "33", "unavailable": "2"}


def print_report(summary: Summary, results: Path | None) -> None:
    is_terminal = sys.stdout.isatty()
    colour = is_terminal and not os.environ.get("NO_COLOR")
    columns = shutil.get_terminal_size().columns if is_terminal else None
    print(terminal_report(summary, results, colour, columns), flush=True)


def terminal_report(
    summary: Summary, results: Path | None, colour: bool = False, columns: int | None = None
) -> str:
    """Figures that a terminal of so many `columns` has no room for go below their row."""
    width = max(LEAST_WIDTH, min(WIDTH, columns or WIDTH))
    cells = [_cells(row) for row in summary.rows]
    titles = dict.fromkeys(title for own in cells for title in own)
    widths = {t: max(len(t), *(len(own.get(t, "")) for own in cells)) for t in titles}
    lines = []
    for (model, host), group in itertools.groupby(summary.rows, lambda r: (r.model, r.host)):
        rows = list(group)
        filled = {title for row in rows for title, cell in _cells(row).items() if cell}
        shown = {t: w for i, (t, w) in enumerate(widths.items()) if i < ALWAYS or t in filled}
        below: list[str] = []
        while columns and len(shown) > WORDS and sum(w + 2 for w in shown.values()) > columns:
            below.insert(0, shown.popitem()[0])
        lines += ["", f"{model} on {host}" if summary.several_hosts else model]
        header = _line({title: title for title in shown}, shown, None)
        lines.append(_painted(header, "2") if colour else header)
        said: dict[object, Row] = {}
        for row in rows:
            own = _cells(row)
            lines.append(_line(own, shown, COLOURS[row.verdict] if colour else None))
            lines += _wrapped("; ".join(f"{t}: {own[t]}" for t in below if own.get(t)), 6, width)
            lines += _details(row, said, width)
        lines += _footnotes(rows, width)
    lines.append("")
    for note in summary.notes:
        lines += _wrapped(note, 0, width)
    word = "PASSED" if summary.passed else "FAILED"
    first, *rest = _wrapped(f"{word}: {wording.tally(summary)}.", 0, width)
    if colour:
        first = first.replace(word, _painted(word, "1;32" if summary.passed else "1;31"), 1)
    lines += [first, *rest]
    for reason in _first(summary.reasons, 2 * MOST_NOTES):
        lines += _wrapped(reason, 2, width)
    return "\n".join([*lines, f"Report: {results / 'report.html'}"] if results else lines)


def _cells(row: Row) -> dict[str, str]:
    optional = row.verdict in ("fail", "error") and not row.required
    rate = row.timings[0].tokens_per_second if row.timings else None
    kl, same = row.metrics.get("mean_kl"), row.metrics.get("same_text")
    return {
        "artifact": _clipped(row.artifact),
        "backend": _clipped(row.backend),
        "verdict": wording.verdict(row) + ("*" if optional else ""),
        "max error": wording.error(row),
        "size": "" if row.size_bytes is None else wording.size(row.size_bytes),
        "p50 ms": wording.number(row.latency_ms.p50) if row.latency_ms and not rate else "",
        "mean KL": "" if kl is None else wording.number(kl),
        "same text": "" if same is None else f"{round(same * row.cases)} of {row.cases}",
        "tokens/s": wording.number(rate.p50) if rate else "",
        "changed": wording.changed(row) if same is None else "",
    } | (
        {_clipped(wording.plain(row.quality.title)): wording.score(row.quality.port)}
        if row.quality
        else {}
    )


def _line(cells: Mapping[str, str], widths: Mapping[str, int], colour: str | None) -> str:
    padded = {
        title: cells[title].ljust(width) if i < WORDS else cells.get(title, "").rjust(width)
        for i, (title, width) in enumerate(widths.items())
    }
    if colour:
        padded["verdict"] = _painted(padded["verdict"], colour)
    return ("  " + "  ".join(padded.values())).rstrip()


def _details(row: Row, said: dict[object, Row], width: int) -> Iterator[str]:
    """Equal reasons, and what is true of an artifact, are said only under the first row."""
    if row.verdict in ("fail", "error"):
        if first := said.get(row.reasons):
            yield f"      As for {_clipped(first.artifact)} / {_clipped(first.backend)}."
        else:
            said[row.reasons] = row
            for reason in _first(row.reasons, MOST_REASONS):
                yield from _wrapped(reason, 6, width, most_lines=4)
            if wording.fails_beside_budget(row):
                yield from _wrapped(wording.BESIDE_BUDGET, 6, width)
    found = row.quality
    if found and (found.gained or found.lost):
        yield from _wrapped(wording.quality(found), 6, width)
    if row.diagnosis:
        yield from _wrapped(row.diagnosis, 6, width)
    if row.verdict == "unavailable" or said.setdefault(row.artifact, row) is not row:
        return
    if row.repair:
        yield from _wrapped(wording.repair(row.repair), 6, width)
        # Unwrapped, so that it can be pasted into the config.
        yield f"      {wording.plain(row.repair.pin)}"
    if units.has_fp32_ops(row):
        yield from _wrapped(units.kept_off(row), 6, width)
    if row.hazards:
        yield f"      {units.in_one_line(row)}"


def left_out(rows: Sequence[Row]) -> Iterator[str]:
    """What these rows did not check, or not on the real thing."""
    unavailable = (f"{r.backend}: {r.reasons[0]}" for r in rows if r.verdict == "unavailable")
    cuts = (f"{case} ({cut})" for row in rows for case, cut in row.cuts.items())
    skipped = (f"{s.name} ({s.reason})" for row in rows for s in row.skipped if s.kind == "case")
    unprobed = (s.name for row in rows for s in row.skipped if s.kind == "probe")
    for note in _first(list(dict.fromkeys(unavailable)), MOST_NOTES):
        yield f"Unavailable: {note}"
    for title, cases in (("Cut to fit", cuts), ("Skipped", skipped), ("Probes left out", unprobed)):
        if distinct := list(dict.fromkeys(cases)):
            yield f"{title}: {wording.some(distinct, MOST_NOTES)}."
    notes = (note for row in rows for note in row.notes if note.endswith(f"{NOT_CHECKED}."))
    yield from _first(list(dict.fromkeys(notes)), MOST_NOTES)
    if any(row.seeded for row in rows):
        yield f"Seeded: {wording.SEEDED}"
    if any(row.is_modelled for row in rows):
        yield units.CAUTIOUS


def _footnotes(rows: Sequence[Row], width: int) -> Iterator[str]:
    if any(row.verdict in ("fail", "error") and not row.required for row in rows):
        yield from _wrapped("* not required, so it does not fail the run", 2, width)
    if any(row.quality or wording.changed(row) for row in rows):
        scope = "The error is the worst case's. Figures about answers are over all cases."
        yield from _wrapped(scope, 2, width)
    for note in left_out(rows):
        yield from _wrapped(
            note, 2, width, most_lines=3 if note.startswith("Unavailable") else None
        )
    warned: dict[str, str] = {}
    for row in rows:
        for warning in row.warnings if row.verdict != "fail" else ():
            warned.setdefault(warning, f"Warning, {row.artifact} / {row.backend}: {warning}")
    for note in _first(list(warned.values()), MOST_WARNINGS):
        yield from _wrapped(note, 2, width, most_lines=3)


def _first(sentences: Sequence[str], count: int) -> list[str]:
    more = [f"And {len(sentences) - count} more."] if len(sentences) > count else []
    return [*sentences[:count], *more]


def _wrapped(text: str, indent: int, width: int, most_lines: int | None = None) -> list[str]:
    return textwrap.wrap(
        wording.plain(text),
        width,
        initial_indent=" " * indent,
        subsequent_indent=" " * (indent + 2),
        break_on_hyphens=False,
        max_lines=most_lines and -(-most_lines * (WIDTH - 8) // (width - 8)),  # as many words
        placeholder=" …",
    )


def _clipped(name: str) -> str:
    """The middle goes, as names tend to differ at their ends."""
    half = LONGEST_NAME // 2
    return name if len(name) <= LONGEST_NAME else f"{name[: half - 1]}…{name[-half:]}"


def _painted(text: str, code: str) -> str:
    return f"\x1b[{code}m{text}\x1b[0m"
