"""Delimited text as rows of cells.

The csv module cannot tell a quoted empty text from an empty row, takes an unclosed quote as
leave to swallow later rows or else refuses harmless ones, and has a process-wide size limit.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from exportproof.cases.entries import excerpt
from exportproof.cases.limits import MAX_COLUMNS
from exportproof.errors import ExportproofError

QUOTING = 'Put the whole cell in quotes, and write each quote inside it twice ("").'


@dataclass(frozen=True)
class TableRow:
    line: int
    cells: list[str | None]  # None where nothing is written, "" for a quoted empty text


def split_rows(text: str, delimiter: str | None, name: str, line: int = 1) -> Iterator[TableRow]:
    """The rows of `text` that hold anything. With no delimiter, a row is a single cell."""
    stop = re.escape(delimiter or "") + r"\n"
    space = rf"[^\S{stop}]*+"
    cell = re.compile(rf'{space}"((?:[^"]++|"")*+)"{space}(?![^{stop}])|([^{stop}]*+)')
    nothing = re.compile(rf"(?:[\s{re.escape(delimiter or ',;')}]*(?:\n|\Z))?")
    position = 0
    while True:
        start = _match(nothing, text, position).end()
        if start >= len(text):
            return
        line += text.count("\n", position, start)
        place = f"{name}, line {line}"
        cells: list[str | None] = []
        position = start
        while True:
            found = _match(cell, text, position)
            cells.append(_value(found, delimiter, place))
            position = found.end() + 1
            if text[found.end() : position] != delimiter:
                break
            if len(cells) == MAX_COLUMNS:
                raise ExportproofError(f"{place}: more columns than the limit of {MAX_COLUMNS:,}.")
        yield TableRow(line, cells)
        line += text.count("\n", start, position)


def _match(pattern: re.Pattern[str], text: str, position: int) -> re.Match[str]:
    found = pattern.match(text, position)
    assert found is not None  # both patterns accept the empty string
    return found


def _value(found: re.Match[str], delimiter: str | None, place: str) -> str | None:
    quoted, bare = found.groups()
    if quoted is not None:
        # Many TSV writers quote nothing, so two stray quotes can enclose whole rows.
        if delimiter == "\t" and "\t" in quoted and "\n" in quoted:
            raise ExportproofError(
                f"{place}: a quote opens here and closes on a later line, across tabs, so this "
                f"could be one case or several. {QUOTING} JSON Lines has no such doubt."
            )
        return quoted.replace('""', '"')
    bare = bare.strip()
    if bare.startswith('"') and delimiter != "\t":
        # A text may well begin with a quotation: "Superb" is too mild a word.
        if bare.count('"') % 2:
            raise ExportproofError(
                f"{place}: the quote that opens {excerpt(bare)} is not closed at the end of a "
                f"cell. {QUOTING}"
            )
        if bare.endswith('"') and delimiter is not None:
            raise ExportproofError(
                f"{place}: {excerpt(bare)} has lone quotes inside its quotes. {QUOTING}"
            )
    return bare or None
