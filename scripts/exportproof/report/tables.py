"""The tables of a report. Each says which of its figures were emulated, planned or estimated."""

from collections.abc import Callable
from typing import Any

from exportproof.records.summary import Row
from exportproof.records.timings import Estimate, Timing
from exportproof.report import units, wording
from exportproof.report.collecting import Report
from exportproof.report.markup import Column, Table, lines_of
from exportproof.report.pipeline_tables import pipelines, stages
from exportproof.report.row_tables import EMULATED, NAMING, table_of_rows
from exportproof.report.unit_tables import emulation, hazards, neural_engine
from exportproof.report.wording import number

# Beside those named `max_…` or `min_…`, the metrics that are of one case. Others are over all.
OF_WORST_CASE = ("argmax_agreement", "snr_db", "first_different_token", "source_margin")


def whole(report: Report, most_ops: int | None = None) -> list[Table]:
    """Every table that has a line. tables/ holds each in three formats."""
    by_model = [metrics_of(report, model) for model in report.by_model]
    tables = [parity(report), quality(report), recommendations(report), *by_model]
    tables += [generation(report)]
    tables += [latency(report), start_up(report), pipelines(report.summary), stages(report.summary)]
    tables += [hazards(report), neural_engine(report), emulation(report)]
    tables += [placement(report), ops(report, most_ops)]
    return [table for table in tables if table.lines]


def for_reading(report: Report) -> list[Table]:
    return whole(report, most_ops=5)


def parity(report: Report) -> Table:
    columns = [
        Column("required"),
        Column("format"),
        Column("precision"),
        Column("cases", "Cases", number, lambda r: r.cases or None),
        Column("max_abs_error", "Max error", number),
        Column("mean_abs_error", "Mean error (worst case)", number),
        Column("snr_db", "SNR (dB, worst case)", "{:.1f}".format),
        Column("cosine"),
        Column("tolerance_needed"),
        Column("size_bytes", "Size", wording.size),
        Column("p50_ms", value=lambda r: r.latency_ms and r.latency_ms.p50),
        Column("p95_ms", value=lambda r: r.latency_ms and r.latency_ms.p95),
        Column("sha256"),
        Column("culprit"),
        Column("cut", value=lambda r: "; ".join(r.cuts)),
        Column("skipped", value=lambda r: "; ".join(skipped.name for skipped in r.skipped)),
        Column("reasons", value=lambda r: " ".join(r.reasons)),
        Column("warnings", value=lambda r: " ".join(r.warnings)),
        Column("record"),
        Column("max_probe_error", "Max on probes", number),
        Column("fidelity", "Fidelity"),
        Column(
            "decided_by",
            "Failed by",
            value=lambda r: r.decided_by and wording.decider(r.decided_by),
        ),
        Column("seeded"),
        Column(
            "hazards", value=lambda r: "; ".join(dict.fromkeys(h.rule for h in r.hazards or ()))
        ),
    ]
    rows = report.summary.rows
    caption = (
        "Errors are against the reference, on the worst case; the largest on any probe stands "
        "apart. A port with no error has no SNR."
    )
    if any(row.fidelity for row in rows):
        caption += " Exact: rounding explains the error. Approximate: other arithmetic does."
    if any(row.verdict == "unavailable" for row in rows):
        caption += " Unavailable rows did not run on this host."
    return table_of_rows(report, "parity", "Parity", caption, columns, [(row,) for row in rows])


def quality(report: Report) -> Table:
    columns = [
        Column("metric"),
        Column("", "Metric", value=lambda r, q: q.title),
        Column("lower_is_better"),
        Column("cases", "Labelled cases", number),
        Column("reference", "Reference", wording.score),
        Column("port", "Port", wording.score),
        Column("change", "Change", wording.signed),
        Column("", "95% interval", wording.signed_interval, lambda r, q: q.ci95),
        Column("change_low", value=lambda r, q: q.ci95[0]),
        Column("change_high", value=lambda r, q: q.ci95[1]),
        Column("gained", "Gained", number),
        Column("lost", "Lost", number),
    ]
    entries = [(row, row.quality) for row in report.summary.rows if row.quality]
    caption = (
        "Over all cases that have a label. The change is the port's less the reference's, and "
        "its interval is paired by case. Gained and lost count the cases where the port does "
        "better and worse."
    )
    if lower := dict.fromkeys(found.title for _, found in entries if found.lower_is_better):
        caption += f" For {wording.listed(lower)}, lower is better."
    return table_of_rows(report, "quality", "Quality", caption, columns, entries)


def metrics_of(report: Report, model: str) -> Table:
    """A table for each model, as tasks have different metrics."""
    rows = [row for row in report.by_model[model].summary.rows if row.metrics]
    names = dict.fromkeys(name for row in rows for name in row.metrics)
    columns = [_of_metric(name, f" ({_scope(name)})") for name in names]
    title = f"Task metrics of {model}"
    caption = "Each figure says which cases it is of. Those named after the reference are its own."
    return table_of_rows(
        report, f"metrics-{model}", title, caption, columns, [(row,) for row in rows]
    )


def generation(report: Report) -> Table:
    """What a choice of precision rests on, side by side. A row has a line for each workload."""
    names = ("mean_kl", "p99_kl", "top1_agreement", "perplexity_ratio", "same_text")
    columns = [Column("size_bytes", "Size", wording.size), *map(_of_metric, names)]
    for key, title in (("prompt_tokens", "Prompt"), ("new_tokens", "New tokens")):
        columns.append(Column(key, title, number, lambda r, t, key=key: t and getattr(t, key)))
    columns += _estimated("first_token_ms", "First token (ms)")
    columns += _estimated("tokens_per_second", "Tokens a second")
    caption = (
        "Over all cases. KL is of the port from the source, in nats, over the source's tokens "
        "forced through the port's own cache. Same text is the share of cases in which the port, "
        "left to itself, writes the source's. Speeds are medians with their 95% intervals, of "
        "native rows only."
    )
    rows = [row for row in report.summary.rows if "mean_kl" in row.metrics]
    entries = [(row, timing) for row in rows for timing in row.timings or [None]]
    return table_of_rows(report, "generation", "Generation", caption, columns, entries)


def _estimated(key: str, title: str) -> list[Column]:
    def column(name: str, part: Callable[[Estimate], object]) -> Column:
        return Column(name, value=lambda r, t: t and getattr(t, key) and part(getattr(t, key)))

    return [
        Column("", title, wording.estimate, lambda r, t: t and getattr(t, key)),
        column(key, lambda found: found.p50),
        column(f"{key}_low", lambda found: found.ci95[0]),
        column(f"{key}_high", lambda found: found.ci95[1]),
    ]


def latency(report: Report) -> Table:
    columns = [
        Column("workload", "Workload"),
        Column("shapes", value=lambda r, t: shapes(t, named=True)),
        Column("", "Input", value=lambda r, t: shapes(t)),
        Column("input_sha256"),
        Column("threads", "Threads", number),
        Column("p50_ms", "p50 (ms)", number, lambda r, t: t.latency_ms.p50),
        Column("", "95% interval", wording.interval, lambda r, t: t.latency_ms.ci95),
        Column("p50_low_ms", value=lambda r, t: t.latency_ms.ci95[0]),
        Column("p50_high_ms", value=lambda r, t: t.latency_ms.ci95[1]),
        Column("p90_ms", value=lambda r, t: t.latency_ms.p90),
        Column("p95_ms", "p95 (ms)", number, lambda r, t: t.latency_ms.p95),
        Column("min_ms", value=lambda r, t: t.latency_ms.min),
        Column("mean_ms", value=lambda r, t: t.latency_ms.mean),
        Column("stdev_ms", value=lambda r, t: t.latency_ms.stdev),
        Column("samples", value=lambda r, t: t.latency_ms.samples),
        Column("processes", value=lambda r, t: t.latency_ms.processes),
        Column("", "Against torch", wording.speedup, lambda r, t: t.speedup),
        Column("speedup", value=lambda r, t: t.speedup and t.speedup.ratio),
        Column("speedup_low", value=lambda r, t: t.speedup and t.speedup.ci95[0]),
        Column("speedup_high", value=lambda r, t: t.speedup and t.speedup.ci95[1]),
        Column("speedup_outcome", value=lambda r, t: t.speedup and t.speedup.outcome),
        Column("real_time_factor", "RTF", number),
        *(Column(column.key) for column in _START_UP),
    ]
    caption = (
        "Steady state of one call, measured natively. Intervals are resampled by process. Compare "
        "rows only on the same host and input. Emulated and unavailable rows are not timed."
    )
    warned = [row.name for row, stored in report.rows() if row.timings and stored.timed.warnings]
    if warned:
        caption += f" These timings come with warnings: {wording.listed(dict.fromkeys(warned))}."
    return table_of_rows(report, "latency", "Latency", caption, columns, _timings(report))


_START_UP = [
    Column("import_ms", "Import (ms)", number),
    Column("load_ms", "Load (ms)", number),
    Column("compile_ms", "Compile (ms)", number),
    Column("first_call_ms", "First call (ms)", number),
    Column("peak_memory_bytes", "Peak memory", wording.size),
    Column("runtime_peak_bytes", "Runtime's peak", wording.size),
    Column("size_bytes", "Size", wording.size),
]


def start_up(report: Report) -> Table:
    columns = [Column("workload", "Workload"), *_START_UP]
    caption = "Each row in a fresh process of its own. Compiling is done once, before loading."
    return table_of_rows(
        report, "memory", "Start-up and memory", caption, columns, _timings(report)
    )


def placement(report: Report) -> Table:
    columns = [
        Column("device", "Device", value=lambda r: r.placement and r.placement.device),
        Column("evidence", "Evidence", value=lambda r: r.placement and r.placement.evidence),
        Column("nodes", "Nodes", value=lambda r: r.placement and _pairs(r.placement.nodes)),
        Column("details", value=lambda r: r.placement and _pairs(r.placement.details)),
    ]
    caption = (
        "Measured: the runtime said where it ran. Planned: Core ML's compute plan, which is no "
        "measurement. Not verified: the runtime gave no account."
    )
    rows = [(row,) for row in report.summary.rows]
    return table_of_rows(report, "placement", "Placement", caption, columns, rows)


def ops(report: Report, most: int | None = None) -> Table:
    """The table of op types. With `most`, only each profiled row's slowest."""
    entries: list[tuple[Any, ...]] = []
    for row, stored in report.rows():
        inspection = stored.artifact.inspection if stored.artifact else None
        counts = inspection.ops if inspection else {}
        profile = sorted(stored.timed.ops, key=lambda op: -op.ms)
        total = sum(op.ms for op in profile) or 1.0
        entries += [(row, op.op, counts.get(op.op), op, op.ms / total) for op in profile[:most]]
        if most is None:
            unseen = counts.keys() - {op.op for op in profile}
            entries += [(row, name, counts[name], None, None) for name in sorted(unseen)]
    columns = [
        Column("op", "Op", value=lambda row, name, count, op, part: name),
        Column("count", "In the file", number, lambda row, name, count, op, part: count),
        Column("provider", "Provider", value=lambda row, name, count, op, part: op and op.provider),
        Column("calls", "Calls", number, lambda row, name, count, op, part: op and op.calls),
        Column("ms", "Time (ms)", number, lambda row, name, count, op, part: op and op.ms),
        Column("share", "Share", "{:.1%}".format, lambda row, name, count, op, part: part),
    ]
    caption = (
        "Times are of one run of the optimised graph, in a session of its own with the profiler "
        "on, so they can add up to more than the latency."
    )
    title = "Ops" if most is None else "Slowest ops"
    return table_of_rows(report, "ops", title, caption, columns, entries)


def recommendations(report: Report) -> Table:
    rows = {(row.model, row.host, row.port): row for row in report.summary.rows}
    entries, remarks, several = [], [], report.summary.several_hosts
    for best in report.summary.recommendations:
        for port, by_speed in ((best.fastest, best), (best.smallest, None)):
            if row := rows.get((best.model, best.host, port or "")):
                entries.append((row, by_speed))
        subject = f"{best.model} on {best.host}" if several else best.model
        if remark := wording.rivals(best):
            remarks.append(f"{subject}: {remark}")
    remarks += [EMULATED] if any(row.execution == "emulated" for row, _ in entries) else []
    remarks += [units.CAUTIOUS] if any(row.is_modelled for row, _ in entries) else []

    def figure(row: Any, by_speed: object) -> str:
        return wording.latency(row.latency_ms) if by_speed else wording.size(row.size_bytes or 0)

    columns = [
        Column("goal", "Goal", value=lambda r, by_speed: "fastest" if by_speed else "smallest"),
        *NAMING,
        Column("", "Figure", value=figure),
        Column("p50_ms", value=lambda r, by_speed: by_speed and r.latency_ms.p50),
        Column("size_bytes"),
        Column("as_fast", value=lambda r, by_speed: by_speed and "; ".join(by_speed.as_fast)),
        Column(
            "other_input", value=lambda r, by_speed: by_speed and "; ".join(by_speed.other_input)
        ),
    ]
    caption = " ".join(["Of the ports that pass.", *remarks])
    return Table(
        "recommendations", "Recommendations", caption, columns, lines_of(columns, entries), several
    )


def shapes(timing: Timing, named: bool = False) -> str:
    sizes = {name: "×".join(map(str, shape)) or "scalar" for name, shape in timing.shapes.items()}
    return (_pairs(sizes) or "") if named else next(iter(sizes.values()), "")


def _timings(report: Report) -> list[tuple[Row, Timing]]:
    return [(row, timing) for row in report.summary.rows for timing in row.timings]


def _pairs(values: dict[str, Any]) -> str | None:
    return ", ".join(f"{name} {value}" for name, value in values.items()) or None


def _scope(name: str) -> str:
    name = name.removeprefix("quantisation_")
    is_worst = name.startswith(("max_", "min_")) or name in OF_WORST_CASE
    return "worst case" if is_worst else "all cases"


def _of_metric(name: str, remark: str = "") -> Column:
    title = _metric_title(name.removeprefix("overall_")) + remark
    return Column(name, title, _metric, lambda row, *_: row.metrics.get(name))


def _metric(value: float) -> str:
    return wording.share(value) if 0.99 < value <= 1 else number(value)


def _metric_title(name: str) -> str:
    spelt = {word: word.upper() for word in ("wer", "snr", "psnr", "kl")} | {"top1": "top-1"}
    title = " ".join(spelt.get(word, word) for word in name.split("_"))
    return title[:1].upper() + title[1:]
