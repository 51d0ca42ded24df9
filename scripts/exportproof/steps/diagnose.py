"""Find where a row differs from its source. The runner calls it only for rows in doubt."""

from exportproof.config.specs import DiagnoseSpec
from exportproof.diagnose.rows import FailingRow
from exportproof.judge.rows import RowFolders
from exportproof.records import files
from exportproof.sources.source import Source
from exportproof.steps.job import Job


def run(spec: DiagnoseSpec, job: Job) -> None:
    folders = RowFolders(job.folder("run"), job.folder("fixture"), job.optional("artifact"))
    row = FailingRow(spec, folders, Source(spec.model, job.optional("checkpoint")), job.timeout)
    files.write(job.out / "diagnosis.json", row.diagnosis(scratch=job.out))
