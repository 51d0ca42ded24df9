"""Run one artifact on one backend, and store its raw outputs."""

import tempfile
from pathlib import Path

from exportproof.cache import watch
from exportproof.errors import ExportproofError, UnavailableError, describe
from exportproof.hosts.facts import describe_host
from exportproof.plan.specs import QualifySpec
from exportproof.records import files
from exportproof.records.fixtures import Fixture, Sample
from exportproof.records.hazards import Screening
from exportproof.records.runs import BackendOptions, Run
from exportproof.steps.job import Job
from exportproof.workers.launcher import Launcher
from exportproof.workers.specs import BackendSpec


def run(spec: QualifySpec, job: Job) -> None:
    artifact = job.optional("artifact")
    row = Launcher(spec.backend, job.folder("fixture"), artifact, job.optional("checkpoint"))
    try:
        answer = row.run_samples(
            _schedule(row.fixture, row.runtime.has_optimiser), job.out, job.timeout
        )
    except UnavailableError as reason:
        record = Run(unavailable=str(reason))
    else:
        watch.include(answer.seen)
        # One that the user has put beside the artifact is no part of it, and no key covers it.
        shipped = job.inputs["artifact"].provenance.files if artifact else ()
        has_tokenizer = any(name.startswith("tokenizer/") for name in shipped)
        record = Run(
            execution="emulated" if answer.placement.evidence == "emulated" else "native",
            placement=answer.placement,
            calls=answer.calls,
            tokens=_own_tokens(artifact / "tokenizer", row.fixture)
            if artifact and has_tokenizer
            else {},
            screening=answer.screening or screened_elsewhere(row, job),
        )
    files.write(job.out / "run.json", record)
    files.write(job.out / "host.json", describe_host(job.project))


def _schedule(fixture: Fixture, has_optimiser: bool) -> list[tuple[Sample, str]]:
    """Every sample, and then the first again (A, B, A), which shows state left between calls."""
    judged = [sample for sample in fixture.samples if sample.kind != "stress"]
    stress = [sample for sample in fixture.samples if sample.kind == "stress"]
    calls = [(sample, "first") for sample in judged] + [(judged[0], "repeat")]
    calls += [(sample, "first") for sample in stress]
    if has_optimiser:  # it can remove a fault that other runtimes would keep
        calls += [(sample, "unoptimised") for sample in judged[:2]]
    return calls


def screened_elsewhere(row: Launcher, job: Job) -> Screening | None:
    """Apple's runtime shows no inner values, so its rows get their hazards from the emulator."""
    if not row.runtime.screened_by:
        return None
    backend = BackendSpec(BackendOptions.of(row.runtime.screened_by))
    other = Launcher(backend, job.folder("fixture"), job.folder("artifact"), None)
    cases = [(sample, "first") for sample in row.fixture.samples if sample.kind == "case"]
    try:
        with tempfile.TemporaryDirectory(prefix="exportproof-") as scratch:
            return other.run_samples(cases, Path(scratch), job.timeout).screening
    except ExportproofError as error:  # which must not cost the row its verdict
        print(f"No hazards were looked for: {error}")
        return None


def _own_tokens(folder: Path, fixture: Fixture) -> dict[str, list[int]]:
    """The ids that the artifact's own tokenizer gives, where it comes with one."""
    texts = {
        s.name: s.notes["text"]
        for s in fixture.samples
        if s.kind == "case" and "token_ids" in s.notes
    }
    if not texts or not folder.is_dir():
        return {}
    try:
        if (folder / "tokenizer.json").is_file():
            from tokenizers import Tokenizer

            shipped = Tokenizer.from_file(str(folder / "tokenizer.json"))
            shipped.no_padding()
            shipped.no_truncation()
            return {name: shipped.encode(text).ids for name, text in texts.items()}
        from transformers import AutoTokenizer

        tokenizer = AutoTokenizer.from_pretrained(
            folder, local_files_only=True, trust_remote_code=False
        )
        return {name: tokenizer(text)["input_ids"] for name, text in texts.items()}
    except Exception as error:
        raise ExportproofError(
            f"The artifact's own tokenizer cannot be used ({describe(error, 200)}). "
            "Name the right one with `tokenizer`, or set that to false."
        ) from error
