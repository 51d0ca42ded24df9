"""The tables about Apple's compute units."""

from exportproof.records.summary import Row
from exportproof.report import units, wording
from exportproof.report.collecting import Report
from exportproof.report.markup import Column, Table
from exportproof.report.row_tables import table_of_rows
from exportproof.report.wording import number


def hazards(report: Report) -> Table:
    columns = [
        Column("compute_units", "Units"),
        Column("rule", "Hazard"),
        Column("nodes", "Nodes", number, lambda row, alike, worst: len(alike)),
        Column("node"),
        Column("module", "The worst is in"),
        Column("one_source", "One source", lambda is_so: "yes" if is_so else ""),
        Column("text"),
    ]
    caption = (
        "Patterns that others have seen go wrong on Apple's hardware, found in the program or in "
        "its emulated values on the cases. They change no verdict."
    )
    entries = [(row, alike, alike[0]) for row in _one_each(report) for alike in units.by_rule(row)]
    return table_of_rows(report, "hazards", "Hazards", caption, columns, entries)


def neural_engine(report: Report) -> Table:
    columns = [
        Column("reason", "Kept off by"),
        Column("ops", "Ops", number),
        Column("share", "Multiply-adds", "{:.1%}".format),
    ]
    caption = (
        f"From the program, by published limits. Other ops need not run there. {units.MOVED_OFF}"
    )
    entries = [(row, own) for row in _one_each(report) for own in row.off_neural_engine or ()]
    title = "What cannot run on the Neural Engine"
    return table_of_rows(report, "neural-engine", title, caption, columns, entries)


def emulation(report: Report) -> Table:
    def ratio(native: Row, emulated: Row) -> float | None:
        ours, theirs = emulated.max_abs_error, native.max_abs_error
        return theirs / ours if ours and theirs is not None else None

    columns = [
        Column("max_abs_error", "Max error", number, lambda row, twin: row.max_abs_error),
        Column("emulated_backend", "Emulated by", value=lambda row, twin: twin.backend),
        Column("emulated_verdict", "Its verdict", value=lambda row, twin: wording.verdict(twin)),
        Column("emulated_error", "Its max error", number, lambda row, twin: twin.max_abs_error),
        Column("ratio", "Native over emulated", lambda value: f"{number(value)}×", ratio),
    ]
    caption = "The same package and cases in Core ML, and in exportproof's emulator."
    pairs = units.native_and_emulated(report.summary.rows)
    caption += f" {units.CAUTIOUS}" * any(twin.is_modelled for _, twin in pairs)
    return table_of_rows(report, "emulation", "Emulated against native", caption, columns, pairs)


def _one_each(report: Report) -> list[Row]:
    """An artifact's rows all have the same hazards and blockers."""
    ran = (row for row in report.summary.rows if row.execution and row.hazards is not None)
    firsts: dict[tuple[str, str, str], Row] = {}
    for row in ran:
        firsts.setdefault((row.model, row.host, row.artifact), row)
    return list(firsts.values())
