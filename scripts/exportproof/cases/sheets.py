"""An Excel workbook's sheet as a table."""

import datetime
import itertools
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from exportproof.cases.cells import TableRow
from exportproof.cases.entries import CaseEntry
from exportproof.cases.limits import MAX_COLUMNS, MAX_MEDIA_BYTES, MAX_TEXT_BYTES, MIB, check_file
from exportproof.cases.selection import Selection
from exportproof.cases.tables import MAX_TITLE_LINES, checked_header, read_rows
from exportproof.errors import ExportproofError, describe

SUFFIXES = (".xlsx", ".xlsm")


def read_sheet(path: Path, selection: Selection) -> Iterator[CaseEntry]:
    check_file(path, MAX_TEXT_BYTES)
    with ExitStack() as stack:
        rows = _reported(_chosen_rows(path, selection, stack), path)
        top = list(itertools.islice(rows, MAX_TITLE_LINES + 2))
        if top:
            header = checked_header(_as_text(top), path.name, dict(selection.columns))
            below = (row for row in itertools.chain(top, rows) if row.line > header.line)
            width = len(header.columns)
            padded = (replace(r, cells=r.cells + [None] * (width - len(r.cells))) for r in below)
            yield from read_rows(padded, replace(header, delimiter=None), path.name)


def _as_text(rows: list[TableRow]) -> str:
    """A line for each of the sheet's rows, so that the header is found as in any other table."""
    lines = {
        row.line: "\t".join(" ".join((cell or "").replace('"', "'").split()) for cell in row.cells)
        for row in rows
    }
    return "".join(f"{lines.get(line, '')}\t\n" for line in range(1, rows[-1].line + 1))


def _reported(rows: Iterator[TableRow], path: Path) -> Iterator[TableRow]:
    try:
        yield from rows
    except ExportproofError:
        raise
    except Exception as error:  # zipfile, the XML parser and openpyxl each have their own
        raise ExportproofError(
            f"{path} is damaged, has a password, or is no .xlsx workbook ({describe(error)}). "
            "Save it again, or save it as CSV."
        ) from error


def _chosen_rows(path: Path, selection: Selection, stack: ExitStack) -> Iterator[TableRow]:
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_MEDIA_BYTES:
            raise ExportproofError(
                f"{path} unpacks to more than the limit of {MAX_MEDIA_BYTES // MIB:,} MiB."
            )
    book = stack.enter_context(closing(_load(path, results=False)))
    shown = (s for s in book.worksheets if s.sheet_state == "visible" or s.title == selection.split)
    filled = [s.title for s in shown if any(c.value is not None for r in _cells(s) for c in r)]
    if not filled:
        return
    title = selection.split_among(filled, path, "sheet")
    # openpyxl reads either formulas or their results, and gives no sign of a missing result.
    results: Iterator[tuple[int, Any]] | None = None
    for line, cells in enumerate(_cells(book[title]), 1):
        computed = cells
        if any(cell.data_type == "f" for cell in cells):
            if results is None:
                second = stack.enter_context(closing(_load(path, results=True)))
                results = enumerate(_cells(second[title]), 1)
            computed = next(row for number, row in results if number == line)
        texts = [_text(*pair, path.name) for pair in zip(cells, computed, strict=True)]
        while texts and texts[-1] is None:
            texts.pop()
        if len(texts) > MAX_COLUMNS:
            raise ExportproofError(
                f"{path.name}, line {line}: more columns than the limit of {MAX_COLUMNS:,}."
            )
        if texts:
            yield TableRow(line, texts)


def _load(path: Path, results: bool) -> Any:
    import openpyxl

    with warnings.catch_warnings(action="ignore"):  # of styles and extensions that it leaves out
        return openpyxl.load_workbook(path, read_only=True, data_only=results, keep_links=False)


def _cells(sheet: Any) -> Iterator[Any]:
    sheet.reset_dimensions()  # some programs state too few rows, and the rest would be lost
    return iter(sheet.iter_rows())


def _text(written: Any, computed: Any, name: str) -> str | None:
    from openpyxl.utils.escape import unescape

    value = computed.value
    is_missing = written.data_type == "f" and value is None and computed.data_type == "n"
    if is_missing or computed.data_type == "e":
        cause = "a formula that was never calculated" if is_missing else f"the error {value}"
        raise ExportproofError(
            f"{name}, cell {written.coordinate}: it holds {cause}. Open the workbook, correct "
            "it and save it. A text that starts with = needs an apostrophe before it."
        )
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    text = "" if value is None else unescape(str(value))
    return text.replace("\r\n", "\n").strip() or None
