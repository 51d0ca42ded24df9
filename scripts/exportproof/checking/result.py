"""What `exportproof.check` returns."""

import json
import os
from html import escape
from typing import Any

from exportproof.records import files
from exportproof.records.summary import Row, Summary
from exportproof.report import wording
from exportproof.report.terminal import left_out, terminal_report

TITLES = ("artifact", "backend", "verdict", "max error", "size")
COLOURS = {"pass": "#1a7f37", "fail": "#d1242f", "error": "#d1242f", "unchecked": "#9a6700"}


class Result:
    """True if the check passed. `rows` are dicts, as in `summary.json`."""

    def __init__(self, summary: Summary):
        self._summary = summary
        self.passed: bool = summary.passed
        self.rows: list[dict[str, Any]] = json.loads(files.encode(summary.rows))
        self._is_told = False

    def __bool__(self) -> bool:
        # pytest cuts a repr to 240 characters, and shows all that a failing test has printed.
        if not (self.passed or self._is_told) and "PYTEST_CURRENT_TEST" in os.environ:
            self._is_told = True
            print(self)
        return self.passed

    def __str__(self) -> str:
        return terminal_report(self._summary, None).strip("\n")

    def __repr__(self) -> str:
        """With the first reason, which is about all that a failed `assert` has room for."""
        summary = self._summary
        wrong = (r for r in summary.rows if r.required and r.verdict in ("fail", "error"))
        reasons = [*(f"{row.port}: {row.reasons[0]}" for row in wrong), *summary.reasons]
        return wording.plain(
            f"<{self._word}: {' '.join([f'{wording.tally(summary)}.', *reasons[:1]])}>"
        )

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        summary = self._summary
        head = "".join(f'<th style="text-align: left">{title}</th>' for title in TITLES)
        ending = _text(
            f"{wording.tally(summary)}.", *summary.reasons, *summary.notes, *left_out(summary.rows)
        )
        return (
            f"<table><thead><tr>{head}</tr></thead><tbody>{''.join(map(_html, summary.rows))}"
            f"</tbody></table><p><b>{self._word}</b>: {ending}</p>"
        )

    @property
    def _word(self) -> str:
        return "PASSED" if self.passed else "FAILED"


def _html(row: Row) -> str:
    size = "" if row.size_bytes is None else wording.size(row.size_bytes)
    texts = (row.artifact, row.backend, wording.verdict(row), wording.error(row), size)
    styles = ("", "", f"; font-weight: bold; color: {COLOURS.get(row.verdict, 'gray')}", "", "")
    cells = "".join(
        f'<td style="text-align: left{style}">{_text(text)}</td>'
        for text, style in zip(texts, styles, strict=True)
    )
    quality = wording.quality(row.quality) if row.quality else ""
    reasons = row.reasons if row.verdict != "unavailable" else ()  # those are said below
    details = _text(*reasons, quality, row.diagnosis or "", *row.warnings)
    below = f'<tr><td></td><td colspan="4" style="text-align: left">{details}</td></tr>'
    return f"<tr>{cells}</tr>{below if details else ''}"


def _text(*lines: str) -> str:
    # A notebook would set what lies between two dollar signs as a formula.
    safe = (escape(wording.plain(line)).replace("$", "<span>$</span>") for line in lines if line)
    return "<br>".join(safe)
