"""report.html: one file, with no script and nothing to fetch."""

import base64
import difflib
import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import jinja2

from exportproof.records.summary import Recommendation, Row
from exportproof.records.verdicts import SampleResult
from exportproof.report import charts, figures, prose, tables, wording
from exportproof.report.collecting import Report, RowRecords

TEMPLATES = Path(__file__).with_name("templates")
MOST_CASES = 5
MOST_LETTERS = 240
MOST_WORDS = 400  # matching longer answers word by word is slow, and nobody reads them


@dataclass(frozen=True)
class ShownCase:
    result: SampleResult
    error: float | None
    text: str | None  # the start of what the model was given, where that is text
    reference: list[tuple[str, bool]]  # runs of words, and whether the other side differs there
    port: list[tuple[str, bool]]
    kl: charts.Chart | None


@dataclass(frozen=True)
class ShownRow:
    anchor: str
    row: Row
    stored: RowRecords
    cases: list[ShownCase]
    layers: charts.Chart | None


@dataclass(frozen=True)
class ModelSection:
    """One model on one host."""

    model: str
    host: str
    source: str | None
    entries: dict[str, ShownRow]  # by artifact/backend
    best: Recommendation | None
    bars: tuple[figures.Bar, ...]
    trade_off: str | None  # a PNG in base64

    def distinct(self, field: str) -> list[str]:
        return list(dict.fromkeys(getattr(entry.row, field) for entry in self.entries.values()))


def page(report: Report, drawn: Mapping[str, bytes]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: wording.inert(value) if type(value) is str else value,
    )
    environment.globals.update(wording=wording, remarks=prose.remarks)
    return environment.get_template("report.html.jinja").render(
        summary=report.summary,
        sections=_sections(report, drawn),
        tables=[table for table in tables.for_reading(report) if table.name != "recommendations"],
        methods=prose.methods(report),
    )


def _sections(report: Report, drawn: Mapping[str, bytes]) -> list[ModelSection]:
    entries = [
        ShownRow(f"row-{i}", row, stored, _worst_cases(stored), charts.by_layer(stored.diagnosis))
        for i, (row, stored) in enumerate(report.rows(), 1)
    ]
    best = {(found.model, found.host): found for found in report.summary.recommendations}
    sections = []
    for (model, host), group in itertools.groupby(entries, lambda e: (e.row.model, e.row.host)):
        own = {entry.row.port: entry for entry in group}
        picture = drawn.get(f"{figures.FOLDER}/{model}/{host}/error-size-speed.png")
        section = ModelSection(
            model,
            host,
            prose.source_of([entry.stored for entry in own.values()]),
            own,
            best.get((model, host)),
            figures.latency_bars([entry.row for entry in own.values()]),
            base64.b64encode(picture).decode() if picture else None,
        )
        sections.append(section)
    return sections


def _worst_cases(stored: RowRecords) -> list[ShownCase]:
    """Wrong answers first, then other faults, then changes, then the largest errors."""

    def error(result: SampleResult) -> float | None:
        errors = [output.max_abs_error for output in result.outputs if not output.random]
        return None if not errors or None in errors else max(filter(None, errors), default=0.0)

    def rank(result: SampleResult) -> tuple[bool, bool, bool, bool, float]:
        wrong_answer = bool(result.answer and result.answer.problems)
        is_changed = bool(result.answer and result.answer.is_changed)
        size = math.inf if (known := error(result)) is None else known
        return not wrong_answer, not result.problems, not is_changed, result.kind != "case", -size

    judged = (
        result
        for result in stored.parity.samples
        if (result.kind == "case" and result.outputs)
        or (result.problems and result.kind != "stress")
    )
    cases = []
    for result in sorted(judged, key=rank)[:MOST_CASES]:
        answer = result.answer
        sides = _side_by_side(answer.reference, answer.port) if answer else ([], [])
        text = stored.fixture.sample(result.name).notes.get("text") if stored.fixture else None
        start = (
            text[:MOST_LETTERS] + "…" * (len(text) > MOST_LETTERS) if type(text) is str else None
        )
        cases.append(ShownCase(result, error(result), start, *sides, charts.by_token(result)))
    return cases


def _side_by_side(one: str, other: str) -> tuple[list[tuple[str, bool]], list[tuple[str, bool]]]:
    left, right = (
        [*words[:MOST_WORDS], "…"] if len(words) > MOST_WORDS else words
        for words in (one.split(), other.split())
    )
    spans = difflib.SequenceMatcher(None, left, right, autojunk=False).get_opcodes()
    return (
        [(" ".join(left[a:b]), tag != "equal") for tag, a, b, _, _ in spans if a < b],
        [(" ".join(right[a:b]), tag != "equal") for tag, _, _, a, b in spans if a < b],
    )
