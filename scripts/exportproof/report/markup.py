"""One table, as Markdown, CSV or LaTeX. Whatever a cell holds stays plain text."""

import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from exportproof.report.wording import plain

MISSING = "–"


@dataclass(frozen=True)
class Column:
    key: str  # its name in CSV, which holds the values unrounded; empty: CSV leaves it out
    title: str | None = None  # None: only CSV has it
    show: Callable[[Any], str] = str
    # Its value from an entry's parts. By default, the attribute `key` of the last part that has it.
    value: Callable[..., Any] | None = None

    def of(self, *parts: Any) -> Any:
        if self.value:
            return self.value(*parts)
        return next(getattr(part, self.key) for part in reversed(parts) if hasattr(part, self.key))

    @property
    def numeric(self) -> bool:
        return self.show is not str


@dataclass(frozen=True)
class Line:
    model: str
    host: str
    values: Sequence[Any]  # one for each column; None where unknown


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    caption: str
    columns: Sequence[Column]
    lines: Sequence[Line]
    several_hosts: bool = False

    def shown(self) -> list[Column]:
        """The columns for people, without those that are empty throughout."""
        return [
            column
            for i, column in enumerate(self.columns)
            if column.title and any(line.values[i] is not None for line in self.lines)
        ]

    def groups(self) -> Iterator[tuple[str, list[list[str]]]]:
        """The text of the cells, under a heading for each model and host."""
        shown = [(self.columns.index(column), column.show) for column in self.shown()]
        for (model, host), lines in itertools.groupby(self.lines, lambda at: (at.model, at.host)):
            cells = [
                [MISSING if line.values[i] is None else show(line.values[i]) for i, show in shown]
                for line in lines
            ]
            yield f"{model} on {host}" if self.several_hosts else model, cells


def lines_of(columns: Sequence[Column], entries: Iterable[Sequence[Any]]) -> list[Line]:
    """A line for each entry, whose first part has a model and a host."""
    return [Line(e[0].model, e[0].host, [column.of(*e) for column in columns]) for e in entries]


def markdown_text(text: str) -> str:
    # An underscore inside a word is no markup, and names are full of them.
    return re.sub(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", plain(text))


def markdown_table(table: Table) -> str:
    columns = table.shown()
    rows = [["Model", *(column.title or "" for column in columns)]]
    rows += [[heading, *cells] for heading, lines in table.groups() for cells in lines]
    rows = [[markdown_text(cell) for cell in row] for row in rows]
    right = [False, *(column.numeric for column in columns)]
    widths = [max(3, *(len(row[i]) for row in rows)) for i in range(len(right))]
    layout = list(zip(widths, right, strict=True))
    rows.insert(1, ["-" * (width - 1) + (":" if numeric else "-") for width, numeric in layout])
    lines = (
        " | ".join(
            cell.rjust(width) if numeric else cell.ljust(width)
            for cell, (width, numeric) in zip(row, layout, strict=True)
        )
        for row in rows
    )
    return "".join(f"| {line} |\n" for line in lines) + f"\n{markdown_text(table.caption)}\n"


def csv_table(table: Table) -> str:
    kept = [i for i, column in enumerate(table.columns) if column.key]
    rows = [["model", "host", *(table.columns[i].key for i in kept)]]
    rows += [[line.model, line.host, *(line.values[i] for i in kept)] for line in table.lines]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_csv_cell, row) for row in rows)
    return text.getvalue()


def _csv_cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return value
    text = plain(value)
    # A spreadsheet would run it as a formula. Numbers are no strings, so they keep their sign.
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text


LATEX = {
    **{c: f"\\{c}" for c in "&%$#_{}"},
    **{c: f"{{{c}}}" for c in "[]*"},  # after \\ they would be read as its arguments
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "|": r"\textbar{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    '"': r"\texttt{\char34}",
    "`": r"\texttt{\char18}",
    "–": "--",
    "—": "---",
    "…": r"\ldots{}",
    "‘": "`{}",
    "’": "'{}",
    "“": "``",
    "”": "''",
    "×": r"$\times$",
    "≥": r"$\geq$",
    "≤": r"$\leq$",
    "±": r"$\pm$",
    "→": r"$\rightarrow$",
    "µ": r"$\mu$",
    "ß": r"\ss{}",
    "ø": r"\o{}",
    "æ": r"\ae{}",
}
ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))


def latex_text(text: str) -> str:
    """ASCII that needs no package. A character that pdflatex has no glyph for gives its number."""
    pieces = re.sub(r"-(?=-)", "-\0", plain(text))  # two hyphens would become a dash
    return "".join("{}" if c == "\0" else _latex_character(c) for c in pieces)


def _latex_character(character: str) -> str:
    if character in LATEX or character.isascii():
        return LATEX.get(character, character)
    base, *marks = list(unicodedata.normalize("NFD", character))
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in ACCENTS:
        return f"\\{ACCENTS[marks[0]]}{{{base}}}"
    return f"{{[}}U+{ord(character):04X}{{]}}\\allowbreak{{}}"


def latex_table(table: Table) -> str:
    """A booktabs `tabular`, for a paper's own float."""
    columns = table.shown()
    alignment = "".join("r" if column.numeric else "l" for column in columns)
    lines = [f"\\begin{{tabular}}{{@{{}}{alignment}@{{}}}}", r"\toprule"]
    lines += [_latex_row(column.title or "" for column in columns), r"\midrule"]
    for i, (heading, rows) in enumerate(table.groups()):
        lines += [r"\addlinespace"] if i else []
        title = f"\\textit{{{latex_text(heading)}}}"
        lines += [
            f"\\multicolumn{{{len(columns)}}}{{@{{}}l}}{{{title}}} \\\\",
            *map(_latex_row, rows),
        ]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def _latex_row(cells: Iterable[str]) -> str:
    return " & ".join(map(latex_text, cells)) + r" \\"
