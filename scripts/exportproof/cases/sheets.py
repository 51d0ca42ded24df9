"""An Excel workbook's sheet as a table."""

import datetime
import itertools
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from exportproof.cases.cells import TableRow
from exportproof.cases.entries import CaseEntry, quoted
from exportproof.cases.limits import MAX_COLUMNS, MAX_MEDIA_BYTES, MAX_TEXT_BYTES, MIB, check_file
from exportproof.cases.selection import Selection
from exportproof.cases.tables import MAX_TITLE_LINES, best_header, checked_header, read_rows
from exportproof.errors import ExportproofError, describe

SUFFIXES = (".xlsx", ".xlsm")


def read_sheet(path: Path, selection: Selection) -> Iterator[CaseEntry]:
    """The rows of the sheet that was asked for, or of the only one with a header."""
    check_file(path, MAX_TEXT_BYTES)
    columns = dict(selection.columns)
    with closing(_Workbook(path)) as book:
        titles = book.titles(also=selection.split)
        tops = {title: top for title in titles if (top := _as_text(book.top(title)))}
        if not tops:
            return
        tables = [title for title, top in tops.items() if best_header(top, path.name, columns)]
        choices = tables if tables and selection.split is None else list(tops)
        title = selection.split_among(choices, path, "sheet")
        header = checked_header(tops[title], path.name, columns)
        others = [] if selection.split else [other for other in tops if other != title]
        warning = f'Only the sheet "{title}" was read: no header was found in {quoted(others)}.'
        rows = (
            replace(row, cells=row.cells + [None] * (len(header.columns) - len(row.cells)))
            for row in book.rows(title)
            if row.line > header.line
        )
        for entry in read_rows(rows, replace(header, delimiter=None), path.name):
            yield replace(entry, warnings=(warning,) if others else ())


def _as_text(rows: list[TableRow]) -> str:
    """A line for each of the sheet's rows, so that the header is found as in any other table."""
    lines = {
        row.line: "\t".join(" ".join((cell or "").replace('"', "'").split()) for cell in row.cells)
        for row in rows
    }
    return "".join(f"{lines.get(line, '')}\t\n" for line in range(1, max(lines, default=0) + 1))


class _Workbook:
    def __init__(self, path: Path):
        self._path, self._opened = path, ExitStack()
        with self._reporting(), zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_MEDIA_BYTES:
                raise ExportproofError(
                    f"{path} unpacks to more than the limit of {MAX_MEDIA_BYTES // MIB:,} MiB."
                )
            self._written = self._load(results=False)

    def close(self) -> None:
        self._opened.close()

    def titles(self, also: str | None) -> list[str]:
        """Of the sheets that are not hidden."""
        sheets = self._written.worksheets
        return [s.title for s in sheets if s.sheet_state == "visible" or s.title == also]

    def top(self, title: str) -> list[TableRow]:
        """The first rows that hold anything, with formulas as they are written."""
        with self._reporting():
            rows = (
                TableRow(line, [None if cell.value is None else str(cell.value) for cell in cells])
                for line, cells in _cells(self._written[title])
            )
            return list(itertools.islice((r for r in rows if any(r.cells)), MAX_TITLE_LINES + 2))

    def rows(self, title: str) -> Iterator[TableRow]:
        # openpyxl reads either formulas or their results, and gives no sign of a missing result.
        results, name = None, self._path.name
        with self._reporting():
            for line, cells in _cells(self._written[title]):
                computed = cells
                if any(cell.data_type == "f" for cell in cells):
                    results = results or _cells(self._load(results=True)[title])
                    computed = next(row for number, row in results if number == line)
                texts = [_text(*pair, name) for pair in zip(cells, computed, strict=True)]
                if any(texts[MAX_COLUMNS:]):
                    raise ExportproofError(
                        f"{name}, line {line}: more columns than the limit of {MAX_COLUMNS:,}."
                    )
                if any(texts):
                    yield TableRow(line, texts[:MAX_COLUMNS])

    def _load(self, results: bool) -> Any:
        from openpyxl import load_workbook

        with warnings.catch_warnings(action="ignore"):  # of styles that it leaves out
            book = load_workbook(self._path, read_only=True, data_only=results, keep_links=False)
        return self._opened.enter_context(closing(book))

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except ExportproofError:
            raise
        except Exception as error:  # zipfile, the XML parser and openpyxl each have their own
            raise ExportproofError(
                f"{self._path} is damaged, has a password, or is no .xlsx workbook "
                f"({describe(error)}). Save it again, or save it as CSV."
            ) from error


def _cells(sheet: Any) -> Iterator[tuple[int, Any]]:
    sheet.reset_dimensions()  # some programs state too few rows, and the rest would be lost
    return enumerate(sheet.iter_rows(), 1)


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
