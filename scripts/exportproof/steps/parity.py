"""Judge a row's stored outputs. No model runs here."""

from exportproof.judge.rows import RowFolders, judge_row
from exportproof.plan.specs import ParitySpec
from exportproof.records import files
from exportproof.steps.job import Job
from exportproof.tasks.loading import make_task


def run(spec: ParitySpec, job: Job) -> None:
    folders = RowFolders(job.folder("run"), job.folder("fixture"), job.optional("artifact"))
    parity = judge_row(folders, spec.gates, spec.outputs, lambda name: make_task(spec.task or name))
    files.write(job.out / "parity.json", parity)
    job.facets["doubt"] = "yes" if parity.in_doubt else ""
    job.facets["verdict"] = parity.verdict
