"""The frame of every table about rows: which row a line is, and what must be said of it."""

from collections.abc import Sequence
from typing import Any

from exportproof.report import units, wording
from exportproof.report.collecting import Report
from exportproof.report.markup import Column, Table, lines_of

EMULATED = (
    "Emulated rows ran the saved file with exportproof's arithmetic, not in Core ML or in MLX's "
    "own products."
)
NAMING = [
    Column("artifact", "Artifact", value=lambda r, *_: r.artifact),
    Column("backend", "Backend", value=lambda r, *_: r.backend),
    Column("verdict", value=lambda r, *_: r.verdict),
    Column("execution", value=lambda r, *_: r.execution),
    Column("", "Verdict", value=lambda r, *_: wording.verdict(r)),
]


def table_of_rows(
    report: Report,
    name: str,
    title: str,
    caption: str,
    columns: Sequence[Column],
    entries: Sequence[tuple[Any, ...]],
) -> Table:
    """A table whose entries each start with a row. Every line carries its verdict."""
    if any(row.execution == "emulated" for row, *_ in entries):
        caption += f" {EMULATED}"
    if any(row.is_modelled for row, *_ in entries):
        caption += f" {units.CAUTIOUS}"
        columns = [*columns, Column("cautious_model", value=lambda r, *_: r.is_modelled)]
    if any(row.seeded for row, *_ in entries):
        caption += f" Seeded: {wording.SEEDED}"
    columns, several = [*NAMING, *columns], report.summary.several_hosts
    return Table(name, title, caption, columns, lines_of(columns, entries), several)
