"""CSV and TSV files: find the header, then read a case a row."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

from exportproof.cases.cells import TableRow, split_rows
from exportproof.cases.columns import (
    INPUT_ROLES,
    LISTED_FILE,
    METADATA,
    USUAL_INPUTS,
    Columns,
    has_usual_input,
)
from exportproof.cases.entries import INPUT_KEYS, KNOWN_KEYS, CaseEntry, excerpt, plain_key
from exportproof.cases.selection import Selection
from exportproof.errors import ExportproofError

DELIMITERS = ",;\t|"
CHAT = ("messages",)  # a column of JSON, which can stand in for `text`
MAX_TITLE_LINES = 20
MAX_HEADER_LENGTH = 100_000
SEPARATOR_HINT = re.compile(r'\s*"?sep=([^\w\n"])"?[,; \t]*\n', re.IGNORECASE)  # Excel's


@dataclass(frozen=True)
class Header:
    columns: list[str]  # "" for a column without a name
    delimiter: str | None  # None in a table of one column
    line: int
    end: int  # where the rows start in the text
    inputs: Collection[str]  # the names that made it a header
    under_a_case: bool = False  # the line above it looks like a row, and not like a title

    @property
    def known(self) -> int:
        """How many of our columns it names: the evidence that it is a header at all."""
        return len(set(self.columns) & {*KNOWN_KEYS, *self.inputs})


def read_table(text: str, name: str, selection: Selection) -> Iterator[CaseEntry]:
    if text.strip():
        header = checked_header(text, name, dict(selection.columns))
        rows = split_rows(text[header.end :], header.delimiter, name, header.line + 1)
        yield from read_rows(rows, header, name)


def is_table(text: str, columns: Columns) -> bool:
    """Whether a .txt file starts with a header, rather than with a text."""
    if any(columns.values()):
        return True
    for inputs in (INPUT_KEYS, (*INPUT_KEYS, *USUAL_INPUTS)):
        header = find_header(text, inputs)
        if header and header.known > 1 and (header.delimiter == "\t" or header.line == 1):
            return True
    first = _columns(text.lstrip().partition("\n")[0], "\t")
    return len(first) > 1 and (first[0] in (*INPUT_KEYS, *USUAL_INPUTS) or "label" in first)


def checked_header(text: str, name: str, columns: Columns) -> Header:
    header = best_header(text, name, columns)
    if header is None:
        wanted = " or ".join(f'"{c}"' for c in _mapped(columns)) or "text, audio or image"
        raise ExportproofError(
            f"{name}, line {_line_at(text, len(text) - len(text.lstrip()))}: no header names a "
            f'column {wanted}; the file starts with "{_first_line(text)}". Say which column is '
            "the input, as in `columns: {text: body}`, or add a header. A .txt file, with a text "
            "a line, needs none."
        )
    if header.under_a_case:
        raise ExportproofError(
            f"{name}, line {header.line}: this looks like the header, but line {header.line - 1} "
            "looks like a case. Put the header first, or an empty line below the title."
        )
    named = [column for column in header.columns if column]
    if len(set(named)) < len(named):
        twice = next(column for column in named if named.count(column) > 1)
        raise ExportproofError(
            f'{name}, line {header.line}: two columns are called "{twice}". Rename or remove one.'
        )
    return header


def best_header(text: str, name: str, columns: Columns) -> Header | None:
    if mapped := _mapped(columns):
        return find_header(text, mapped)
    own = find_header(text) or find_header(text, CHAT)
    listing = (LISTED_FILE,) if name in METADATA else ()
    usual = find_header(text, (*listing, *USUAL_INPUTS))
    if usual is None or not has_usual_input(usual.columns):
        return own
    # A title can be "Question", and a label "text".
    is_better = own is None or (usual.line < own.line and usual.known > max(own.known, 1))
    return usual if is_better else own


def _mapped(columns: Columns) -> list[str]:
    """The columns that the config names as inputs."""
    return [plain_key(column) for role in INPUT_ROLES if (column := columns.get(role))]


def read_rows(rows: Iterable[TableRow], header: Header, name: str) -> Iterator[CaseEntry]:
    named = [column for column in header.columns if column]
    for row in rows:
        # Tables that were joined repeat their header.
        if len(named) == 1 or [plain_key(cell) for cell in row.cells if cell] != named:
            yield _entry(row, header, f"{name}, line {row.line}")


def find_header(text: str, inputs: Collection[str] = INPUT_KEYS) -> Header | None:
    """The first line that names an input column. What is above it is a title."""
    hint = SEPARATOR_HINT.match(text)
    delimiters = hint[1] if hint else DELIMITERS
    written = re.compile(r"^[^\S\n]*+(?![,;\t ]*+$).+", re.MULTILINE)
    lines = list(islice(written.finditer(text, hint.end() if hint else 0), MAX_TITLE_LINES + 1))
    for index, line in enumerate(lines):
        if (header := _as_header(line, delimiters, inputs)) is None:
            continue
        # A title can be "Audio", too.
        below = _as_header(lines[index + 1], delimiters, inputs) if index + 1 < len(lines) else None
        if below and below.known > header.known == 1:
            return below
        return replace(header, under_a_case=_follows_a_case(header, lines[:index]))
    return None


def _as_header(line: re.Match[str], delimiters: str, inputs: Collection[str]) -> Header | None:
    if len(line[0]) > MAX_HEADER_LENGTH:
        return None
    number = _line_at(line.string, line.start())
    headers = []
    for delimiter in delimiters:
        columns = _columns(line[0], delimiter)
        if set(columns) & set(inputs):
            used = delimiter if len(columns) > 1 else None
            headers.append(Header(columns, used, number, line.end() + 1, inputs))
    return max(headers, key=lambda header: (header.known, len(header.columns)), default=None)


def _columns(line: str, delimiter: str) -> list[str]:
    try:
        row = next(split_rows(line, delimiter, ""), None)
    except ExportproofError:
        return []  # a title follows no rules of quoting
    return [plain_key(cell or "") for cell in row.cells] if row else []


def _follows_a_case(header: Header, above: list[re.Match[str]]) -> bool:
    """Sorting can move a header down, and a table without one can have a label "image"."""
    if not above or _line_at(above[-1].string, above[-1].start()) < header.line - 1:
        return False
    if header.delimiter is None:
        return len(above) > 2
    last = above[-1][0]
    is_prose = header.known > 1 and len(above) < 3 and last.count(", ") == last.count(",") > 0
    if is_prose and header.delimiter == ",":
        return False
    filled = sum(map(bool, _columns(last, header.delimiter)))
    return filled > 1 and filled == sum(map(bool, header.columns))


def _entry(row: TableRow, header: Header, origin: str) -> CaseEntry:
    cells: dict[str, str | None] = {}
    for index, cell in enumerate(row.cells):
        column = header.columns[index] if index < len(header.columns) else ""
        if column:
            cells[column] = cell
        elif cell and not (index == 0 and cell.isdigit()):  # pandas and R number their rows
            quoting = f", or put a text that contains {header.delimiter!r} in quotes"
            raise ExportproofError(
                f'{origin}: cell {index + 1} ("{excerpt(cell)}") is in no column that line '
                f"{header.line} names. Name the column{quoting if header.delimiter else ''}."
            )
    if not any(key in cells for key in (*INPUT_KEYS, *CHAT, *header.inputs)):
        raise ExportproofError(
            f"{origin}: the row ends after {len(row.cells)} of {len(header.columns)} cells, before "
            f"its text, audio or image. Separate cells with {header.delimiter!r}, and put a text "
            "that has line breaks in quotes."
        )
    values = {column: cells.get(column) or "" for column in header.columns if column}
    if cells.get("text") is None and ("audio" in values or "image" in values):
        values.pop("text", None)  # a missing transcript, not an empty text
    return CaseEntry(values, origin)


def _line_at(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1


def _first_line(text: str) -> str:
    return excerpt(text.lstrip().partition("\n")[0])
