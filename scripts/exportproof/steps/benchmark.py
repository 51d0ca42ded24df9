"""Time a model's rows, interleaved, and store the raw samples."""

import dataclasses
from pathlib import Path

import msgspec

from exportproof.arrays import load_arrays
from exportproof.hosts.facts import describe_host
from exportproof.plan.specs import BenchmarkSpec
from exportproof.records import files
from exportproof.records.runs import Run
from exportproof.records.timings import SAMPLES_FILE
from exportproof.steps.job import Job
from exportproof.tasks.source import Source
from exportproof.timing.checking import difference, tolerance_for
from exportproof.timing.end_to_end import is_offered
from exportproof.timing.rounds import TimedRow, TimedWorkload, time_rows
from exportproof.workers.launcher import Launcher


def run(spec: BenchmarkSpec, job: Job) -> None:
    rows = {name: row for name in spec.rows if (row := _row(name, spec, job))}
    if rows:
        _add_end_to_end(rows, spec, job)
    samples = time_rows(rows, spec.options, job.timeout, lambda line: job.say(f"{'':<10} {line}"))
    job.retry = any(row.error for row in rows.values())
    files.write(job.out / SAMPLES_FILE, samples)
    files.write(job.out / "host.json", describe_host(job.project))


def _row(name: str, spec: BenchmarkSpec, job: Job) -> TimedRow | None:
    """None for a row that did not run natively."""
    if job.inputs[f"run/{name}"].provenance.error:
        return None
    folder, artifact = job.folder(f"run/{name}"), name.partition("/")[0]
    qualified = files.read(folder / "run.json", Run)
    if qualified.execution != "native":
        return None
    launcher = Launcher(
        spec.rows[name],
        job.folder(f"fixture/{artifact}"),
        job.optional(f"artifact/{artifact}"),
        job.optional("checkpoint"),
    )
    inspection = launcher.artifact.inspection if launcher.artifact else None
    if inspection and any(finding.severity == "error" for finding in inspection.findings):
        return None

    row = TimedRow(launcher)
    outputs: dict[tuple[str, str], Path] = {
        (c.sample, c.purpose): folder / "outputs" / c.file for c in qualified.calls if c.file
    }
    if not _repeats(launcher, outputs):
        row.warnings.append("It was not timed, as it does not repeat its own outputs.")
        return row
    inputs = {sample.name: launcher.inputs / sample.file for sample in launcher.fixture.samples}
    for workload in launcher.fixture.workloads:
        if stored := outputs.get((workload.sample, "first")):
            row.entries.append(TimedWorkload(workload, inputs[workload.sample], stored))
        else:
            row.warnings.append(f"workload {workload.name} was not timed, as it breaks the port.")
    return row


def _repeats(launcher: Launcher, outputs: dict[tuple[str, str], Path]) -> bool:
    """One that does not has failed already, and no timed output of it could be checked."""
    tolerance = tolerance_for(launcher.port.precision, launcher.backend.options.dtype)
    return any(
        not difference(load_arrays(outputs[sample, "first"]), load_arrays(again), tolerance)
        for (sample, purpose), again in outputs.items()
        if purpose == "repeat"
    )


def _add_end_to_end(rows: dict[str, TimedRow], spec: BenchmarkSpec, job: Job) -> None:
    source = Source(spec.model, job.optional("checkpoint"))
    if not is_offered(source.task, spec.cases):
        return
    cases = msgspec.json.encode(spec.cases, enc_hook=str).decode()
    request = {"source": source.dumps(), "cases": cases}
    for row in (row for row in rows.values() if not row.launcher.fixture.episode):
        if row.launcher.backend.interpreter:
            row.warnings.append("It was not timed end to end: its environment lacks the task.")
            continue
        row.entries += [
            dataclasses.replace(entry, end_to_end={**request, "case": case}, processes=[])
            for entry in row.entries
            if (case := entry.workload.case)
        ]
