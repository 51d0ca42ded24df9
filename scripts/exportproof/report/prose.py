"""The methods paragraph and the findings, in plain text. They say only what the records show."""

from collections.abc import Iterable, Iterator, Sequence

from exportproof.records.summary import Row
from exportproof.registry import FORMATS, RUNTIMES
from exportproof.report import units, wording
from exportproof.report.collecting import Report, RowRecords
from exportproof.report.wording import counted, listed

MOST_NAMED = 10  # summary.json has them all
EXPORTERS = (
    "torch",
    "transformers",
    *(name for entry in FORMATS.values() for name in entry.packages),
)
REFERENCES = {
    "source": "the unmodified source model in eager PyTorch FP32",
    "stored": "stored reference outputs",
    "artifact": "another of its artifacts",
    "dequantised": "PyTorch on the artifact's own dequantised weights",
    "lone": "the port's own file on one runtime, as there is no source",
    "itself": "PyTorch on the weights of the file that stands in for the source",
}
FORCING = (
    " The source's greedy tokens were fed to each artifact one at a time, and the logits of every "
    "step were compared with one pass of the source that had no cache. For quantised artifacts, "
    "a limit on SNR applied only to logits too flat for KL to tell."
)


def methods(report: Report) -> str:
    rows = report.rows()
    sentences = [_subject(name, own.records) for name, own in report.by_model.items()]
    made = _versions((stored for _, stored in rows), "artifact", EXPORTERS)
    if made and any(s.artifact and not s.artifact.foreign for _, s in rows):
        sentences.append(f"Artifacts were exported with {listed(made)}.")
    sentences += _gates([row for row, _ in rows])
    sentences += _hosts(report, rows)
    sentences += _marks([row for row, _ in rows])
    sentences += _timing([row for row, _ in rows])
    return " ".join(sentences)


def findings(rows: Sequence[Row], several_hosts: bool) -> Iterator[tuple[str, list[str]]]:
    """A heading and its sentences for each row that has something to say, with twins joined."""
    said: dict[tuple[str, ...], list[Row]] = {}
    for row in sorted(rows, key=lambda row: row.verdict not in ("fail", "error")):
        sentences = [*row.reasons, *filter(None, [row.diagnosis]), *remarks(row)]
        if sentences:
            said.setdefault((row.model, row.host, wording.verdict(row), *sentences), []).append(row)
    for (model, host, verdict, *sentences), twins in said.items():
        subject = f"{model} on {host}" if several_hosts else model
        optional = "" if any(row.required for row in twins) else ", not required"
        yield f"{subject}, {listed(row.port for row in twins)}: {verdict}{optional}", sentences


def remarks(row: Row) -> list[str]:
    """What a reader should know of a row, whatever its verdict."""
    sentences = [f"Warning: {warning}" for warning in row.warnings]
    if row.execution is None:
        return sentences
    sentences += [wording.BESIDE_BUDGET] * wording.fails_beside_budget(row)
    if row.cuts:
        cuts = [f"{case} ({cut})" for case, cut in row.cuts.items()]
        sentences.append(f"Cut to fit: {wording.some(cuts, MOST_NAMED)}.")
    if row.skipped:
        skipped = [f"{s.kind} {s.name} ({s.reason.rstrip('.')})" for s in row.skipped]
        sentences.append(f"Skipped: {wording.some(skipped, MOST_NAMED)}.")
    if row.repair:
        sentences += [wording.repair(row.repair), *row.repair.notes, f"Recipe: {row.repair.pin}"]
    return [*sentences, *units.sentences(row), *row.notes]


def source_of(records: Sequence[RowRecords]) -> str | None:
    """A model's source and commit. None if unknown, or if it would only repeat the model's name."""
    checkpoint, model = records[0].checkpoint, records[0].place.model
    if checkpoint is None or (checkpoint.source == model and checkpoint.commit is None):
        return None
    return checkpoint.source + (f" at {checkpoint.commit[:7]}" if checkpoint.commit else "")


def _subject(name: str, records: Sequence[RowRecords]) -> str:
    source = source_of(records)
    subject = f"{name} ({source})" if source else name
    fixtures = [s.fixture for s in records if s.fixture and s.parity.samples]
    if not fixtures:
        return f"No artifact of {subject} could be run."

    def span(kind: str) -> str:
        counts = [sum(sample.kind == kind for sample in f.samples) for f in fixtures]
        return (f"{min(counts)} to " if len(set(counts)) > 1 else "") + counted(max(counts), kind)

    inputs = span("case")
    if any(fixture.seeded for fixture in fixtures):
        inputs += " of seeded random numbers (no real data)"
    if any(sample.kind == "probe" for fixture in fixtures for sample in fixture.samples):
        inputs += f" and {span('probe')} made from the cases"
    references = dict.fromkeys(filter(None, (REFERENCES.get(f.reference or "") for f in fixtures)))
    if not references:
        return f"The artifacts of {subject} were run on {inputs}, with no reference to compare to."
    generates = any(fixture.episode and fixture.episode.generates for fixture in fixtures)
    return (
        f"The artifacts of {subject} were compared with {' or '.join(references)}, on exactly the "
        f"same tensors: {inputs}.{FORCING * generates}"
    )


def _gates(rows: Sequence[Row]) -> Iterator[str]:
    users: dict[str, dict[str, list[Row]]] = {}
    for row in rows:
        if row.verdict in ("pass", "fail"):
            by_limits = users.setdefault(row.gates.precision, {})
            by_limits.setdefault(wording.limits(row.gates), []).append(row)
    for precision, by_limits in users.items():
        kind = precision.upper() if precision.startswith("fp") else precision
        for limits, some in by_limits.items():
            artifacts = listed(dict.fromkeys(f"{row.model}/{row.artifact}" for row in some))
            subject = artifacts if len(by_limits) > 1 else f"{kind} rows"
            yield f"The limits of {subject} were {limits}, where each applies."
    if users:
        yield (
            "A default atol is raised where rounding or the reference's own noise would exceed it. "
            "A row also had to pass its task's check, with finite outputs of the right shape."
        )


def _hosts(report: Report, rows: Sequence[tuple[Row, RowRecords]]) -> Iterator[str]:
    for host in report.summary.hosts:
        ran = [stored for row, stored in rows if row.host == host.id and row.execution]
        runtimes = _versions(ran, "run", [r.packages[0] for r in RUNTIMES.values() if r.packages])
        machine = ", ".join(filter(None, (host.os, host.architecture, host.accelerator)))
        if ran:
            using = f", with {listed(runtimes)}" if runtimes else ""
            yield f"Each artifact ran in a fresh process on {host.cpu} ({machine}){using}."


def _marks(rows: Sequence[Row]) -> Iterator[str]:
    if any(row.fidelity for row in rows):
        yield (
            "An FP32 row is exact where the source's own rounding, measured against FP64, explains "
            "its error, and approximate where its outputs or one of its modules go beyond that."
        )
    if any(row.quality for row in rows):
        yield (
            "The change in a task's metric has a 95% interval that is paired by case: Tango's "
            "score interval, with scores other than right or wrong scaled to their variance."
        )
    if any(row.gates.has_budget for row in rows):
        yield "A budget over all cases took the place of equal answers in the cases that it counts."
    used = {row.runtime for row in rows if row.execution}
    yield from (entry.method for name, entry in RUNTIMES.items() if name in used and entry.method)
    yield from [units.CAUTIOUS] * any(row.is_modelled for row in rows)
    ran = {row.backend for row in rows if row.verdict != "unavailable"}
    if absent := dict.fromkeys(row.backend for row in rows if row.backend not in ran):
        yield f"Nothing was run on {listed(absent)} (unavailable)."


def _timing(rows: Sequence[Row]) -> Iterator[str]:
    timings = [timing for row in rows for timing in row.timings]

    def span(values: Iterable[int]) -> str:
        low, *_, high = sorted(values) * 2
        return f"{low:,}" if low == high else f"{low:,} to {high:,}"

    if timings:
        yield (
            f"Latency is the median of {span(t.latency_ms.samples for t in timings)} calls after "
            f"warm-up, from {span(t.latency_ms.processes for t in timings)} fresh processes a row "
            f"in interleaved rounds, with threads set to {span(t.threads for t in timings)}. Its "
            "95% intervals are resampled by process, speed-ups are paired by round, and no speed "
            "is compared across hosts."
        )


def _versions(records: Iterable[RowRecords], role: str, names: Sequence[str]) -> list[str]:
    steps = [stored.steps[role] for stored in records if role in stored.steps]
    used = ((name, step.packages.get(name)) for name in names for step in steps if not step.error)
    return list(dict.fromkeys(f"{name} {version}" for name, version in used if version))
