"""A run in a few lines of Markdown. It is made on every no-op, so it imports nothing heavy."""

import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from exportproof.records.summary import Row, Summary
from exportproof.report import units, wording
from exportproof.report.markup import MISSING, markdown_text
from exportproof.report.terminal import left_out

MOST_ITEMS = 12  # with the heading, the caption and a table of five rows, that makes 25 lines
MOST_LETTERS = 400
MOST_NAMED = 5
# What is said first, where there is no room for all.
RUN, FIRST_REASON, UNCHECKED, OTHER_REASON, DIAGNOSIS, WARNING, MORE_OF_THE_SAME = range(7)
PARTICULARS = re.compile(r'^\w+ .*?: |"[^"]*"|\d[\d.,e+-]*')
# GitHub would make a link of an address, and notify whoever is named after an @.
LINKING = re.compile(r"(?<=\w):(?=//)|(?<=www)\.|@(?=\w)", re.IGNORECASE)


def pull_request_summary(summary: Summary) -> str:
    """The outcome, a line for each row, and each distinct reason once."""
    outcome = "passed" if summary.passed else "failed"
    parts = [[f"### exportproof {outcome}: {wording.tally(summary)}"]]
    parts += [_table(summary), [_caption(summary.rows)]] if summary.rows else []
    parts += [items] if (items := _items(summary)) else []
    return "\n\n".join("\n".join(lines) for lines in parts) + "\n"


def add_to_step_summary(summary: Summary) -> None:
    """In GitHub Actions, show it on the page of the run. A failure to do so changes no verdict."""
    if not (path := os.environ.get("GITHUB_STEP_SUMMARY")):
        return
    try:
        with Path(path).open("a", encoding="utf-8") as file:
            gap = "\n" if Path(path).stat().st_size else ""
            file.write(gap + pull_request_summary(summary))
    except OSError as error:
        print(f"GITHUB_STEP_SUMMARY ({path}) was not written: {error.strerror}.", file=sys.stderr)


def _table(summary: Summary) -> list[str]:
    figures: dict[str, Callable[[Row], object]] = {
        "Max error": wording.error,
        "Answers changed": wording.changed,
        "Quality": lambda r: r.quality and f"{r.quality.title} {wording.score(r.quality.port)}",
        "Change (95% interval)": lambda r: r.quality and wording.change(r.quality),
        "Mean KL": lambda r: "mean_kl" in r.metrics and wording.number(r.metrics["mean_kl"]),
        "Size": lambda r: r.size_bytes and wording.size(r.size_bytes),
        "p50 (ms)": lambda r: r.latency_ms and wording.number(r.latency_ms.p50),
    }
    shown = {title: of for title, of in figures.items() if any(map(of, summary.rows))}
    lines = [["Row", "Verdict", *shown], ["---", "---", *["--:"] * len(shown)]]
    for row in summary.rows:
        verdict = wording.verdict(row)
        if row.verdict in ("fail", "error"):
            verdict = f"**{verdict}**" if row.required else f"{verdict}, not required"
        cells = (_text(str(of(row) or MISSING)) for of in shown.values())
        lines.append([_text(_name(row, summary, row.name)), verdict, *cells])
    return [f"| {' | '.join(cells)} |" for cells in lines]


def _caption(rows: Sequence[Row]) -> str:
    caption = "The error is the worst case's."
    if any(row.quality or wording.changed(row) for row in rows):
        caption += " Figures about answers are over all cases."
    if lower := {
        row.quality.title: 0 for row in rows if row.quality and row.quality.lower_is_better
    }:
        caption += f" For {wording.listed(lower)}, lower is better."
    return _text(caption)


def _items(summary: Summary) -> list[str]:
    urgency: dict[str, int] = {}
    said_of: dict[str, list[str]] = {}
    one_model = len({row.model for row in summary.rows}) == 1
    for rank, sentence, row in _sentences(summary):
        urgency[sentence] = min(rank, urgency.get(sentence, rank))
        names = [_name(row, summary, row.port if one_model else row.name)] if row else []
        said_of.setdefault(sentence, []).extend(names)
    kept = sorted(urgency, key=urgency.__getitem__)
    more = []
    if len(kept) > MOST_ITEMS:
        kept, more = kept[: MOST_ITEMS - 1], ["- More are in the report."]
    # What is said of one row stays together, and comes before what is said of none.
    order = list(urgency)
    items = []
    for sentence in sorted(kept, key=order.index):
        subject = wording.some(list(dict.fromkeys(said_of[sentence])), MOST_NAMED)
        clipped = sentence[:MOST_LETTERS] + "…" * (len(sentence) > MOST_LETTERS)
        items.append(f"- {f'**{_text(subject)}**: ' if subject else ''}{_text(clipped)}")
    return items + more


def _sentences(summary: Summary) -> Iterator[tuple[int, str, Row | None]]:
    in_table = {f"{row.name} {how}." for row in summary.rows for how in ("fails", "has an error")}
    yield from ((RUN, reason, None) for reason in summary.reasons if reason not in in_table)
    for row in sorted(summary.rows, key=lambda row: not row.required):
        kinds: Counter[str] = Counter()
        for reason in row.reasons if row.verdict != "unavailable" else ():
            kinds[kind := PARTICULARS.sub("", reason)] += 1
            is_new = kinds[kind] == 1 and not reason.endswith("see parity.json.")
            rank = OTHER_REASON if is_new else MORE_OF_THE_SAME
            yield FIRST_REASON if kinds.total() == 1 else rank, reason, row
        if wording.fails_beside_budget(row):
            yield DIAGNOSIS, wording.BESIDE_BUDGET, row
        if row.diagnosis:
            yield DIAGNOSIS, row.diagnosis, row
    for row in summary.rows:
        yield from ((WARNING, f"Warning: {warning}", row) for warning in row.warnings)
        if row.hazards and row.execution:
            yield WARNING, units.in_one_line(row), row
    yield from ((UNCHECKED, note, None) for note in (*left_out(summary.rows), *summary.notes))


def _name(row: Row, summary: Summary, name: str) -> str:
    return f"{name} on {row.host}" if summary.several_hosts else name


def _text(text: str) -> str:
    return LINKING.sub(
        lambda found: "@&#8288;" if found[0] == "@" else f"\\{found[0]}", markdown_text(text)
    )
