"""Find where a row differs from its source. The runner calls it only for rows in doubt."""

from exportproof.diagnose.rows import FailingRow
from exportproof.judge.rows import RowFolders
from exportproof.plan.specs import DiagnoseSpec
from exportproof.records import files
from exportproof.steps.job import Job
from exportproof.tasks.source import Source


def run(spec: DiagnoseSpec, job: Job) -> None:
    folders = RowFolders(job.folder("run"), job.folder("fixture"), job.optional("artifact"))
    row = FailingRow(
        spec.backend,
        spec.outputs,
        folders,
        Source(spec.model, job.optional("checkpoint")),
        job.timeout,
        spec.output_names,
    )
    files.write(job.out / "diagnosis.json", row.diagnosis(scratch=job.out))
