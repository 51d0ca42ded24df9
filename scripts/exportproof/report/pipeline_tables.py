"""The tables of pipelines: their totals, and the graphs that those are added up from."""

from exportproof.records.pipelines import RollUp, StageTiming
from exportproof.records.summary import Summary
from exportproof.report import wording
from exportproof.report.markup import Column, Table, lines_of
from exportproof.report.wording import number

MEASURED = "A measured total is the time of a whole stream, run chained, over its windows."
SUMMED = "sums of each graph's measured p50: the pipeline itself was not run."
NAMING = (
    Column("pipeline", "Pipeline"),
    Column("variant", "Variant"),
    Column("backend", "Backend"),
)
SPEEDUP = (
    Column("", "Against the first", wording.speedup, lambda *parts: parts[-1].speedup),
    Column("speedup", value=lambda *parts: parts[-1].speedup and parts[-1].speedup.ratio),
)


def pipelines(summary: Summary) -> Table:
    columns = [
        *NAMING,
        Column("figure", "Figure", value=lambda up: "unavailable" if up.unavailable else up.label),
        Column("estimate"),
        Column("unavailable"),
        Column("total_ms", "Total (ms)", number),
        Column("", "95% interval", wording.interval, lambda up: up.ci95),
        Column("total_low_ms", value=lambda up: up.ci95 and up.ci95[0]),
        Column("total_high_ms", value=lambda up: up.ci95 and up.ci95[1]),
        Column("once_ms", "Once (ms)", number),
        Column("real_time_factor", "RTF", number),
        *SPEEDUP,
        Column("measured"),
    ]
    lines = lines_of(columns, [(up,) for up in summary.pipelines])
    kinds = {up.measured for up in summary.pipelines}
    caption = [MEASURED] if True in kinds else []
    if kinds != {True}:
        caption.append(f"{'Other totals' if caption else 'Totals'} are {SUMMED}")
    if any(up.estimate for up in summary.pipelines):
        caption.append("A time for sampler steps is an estimate.")
    caption += dict.fromkeys(
        f"{up.pipeline} / {up.variant} / {up.backend} is unavailable: {up.unavailable}"
        for up in summary.pipelines
        if up.unavailable
    )
    return Table("pipelines", "Pipelines", " ".join(caption), columns, lines, summary.several_hosts)


def stages(summary: Summary) -> Table:
    columns = [
        *NAMING,
        Column("artifact", "Graph"),
        Column("calls", "Calls", number),
        Column("runs", "Runs", value=_how_often),
        Column("p50_ms", "p50 (ms)", number),
        *SPEEDUP,
        Column("max_abs_error", "Max error", number),
        Column("snr_db", "SNR (dB, worst case)", "{:.1f}".format),
    ]
    lines = lines_of(columns, [(up, stage) for up in summary.pipelines for stage in up.stages])
    caption = "Each p50 is of one call. A graph without one failed, or was not timed."
    return Table("stages", "Graphs of pipelines", caption, columns, lines, summary.several_hosts)


def _how_often(up: RollUp, stage: StageTiming) -> str:
    return "once" if stage.once else "each step" if up.estimate else "each window"
