"""The tables of pipelines: their totals, and the graphs that those are added up from."""

from exportproof.records.summary import Summary
from exportproof.report import wording
from exportproof.report.markup import Column, Line, Table
from exportproof.report.wording import number

MEASURED = "A measured total is the time of a whole stream, run chained, over its windows."
SUMMED = "sums of each graph's measured p50: the pipeline itself was not run."
NAMING = (
    Column("pipeline", "Pipeline"),
    Column("variant", "Variant"),
    Column("backend", "Backend"),
)


def pipelines(summary: Summary) -> Table:
    columns = [
        *NAMING,
        Column("figure", "Figure"),
        Column("estimate"),
        Column("unavailable"),
        Column("total_ms", "Total (ms)", number),
        Column("", "95% interval", wording.interval),
        Column("total_low_ms"),
        Column("total_high_ms"),
        Column("once_ms", "Once (ms)", number),
        Column("real_time_factor", "RTF", number),
        Column("", "Against the first", wording.speedup),
        Column("speedup"),
        Column("measured"),
    ]
    lines = []
    for up in summary.pipelines:
        figure = "unavailable" if up.unavailable else up.label
        values: list[object] = [
            up.pipeline,
            up.variant,
            up.backend,
            figure,
            up.estimate,
            up.unavailable,
        ]
        values += [up.total_ms, up.ci95, *(up.ci95 or (None, None)), up.once_ms]
        values += [up.real_time_factor, up.speedup, up.speedup and up.speedup.ratio, up.measured]
        lines.append(Line(up.model, up.host, values))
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
        Column("runs", "Runs"),
        Column("p50_ms", "p50 (ms)", number),
        Column("", "Against the first", wording.speedup),
        Column("speedup"),
        Column("max_abs_error", "Max error", number),
        Column("snr_db", "SNR (dB)", "{:.1f}".format),
    ]
    lines = []
    for up in summary.pipelines:
        for stage in up.stages:
            runs = "once" if stage.once else "each step" if up.estimate else "each window"
            values: list[object] = [
                up.pipeline,
                up.variant,
                up.backend,
                stage.artifact,
                stage.calls,
                runs,
            ]
            values += [stage.p50_ms, stage.speedup, stage.speedup and stage.speedup.ratio]
            lines.append(Line(up.model, up.host, [*values, stage.max_abs_error, stage.snr_db]))
    caption = "Each p50 is of one call. A graph without one failed, or was not timed."
    return Table("stages", "Graphs of pipelines", caption, columns, lines, summary.several_hosts)
