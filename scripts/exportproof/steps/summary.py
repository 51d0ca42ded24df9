"""Gather every row's records into the summary, its tables and figures, and the page."""

import functools

from exportproof.plan.specs import SummarySpec
from exportproof.report.collecting import collect
from exportproof.report.selection import select
from exportproof.report.writing import write_reports
from exportproof.steps.job import Job
from exportproof.tasks.loading import make_task
from exportproof.tasks.protocol import Task


def run(spec: SummarySpec, job: Job) -> None:
    @functools.cache
    def own_task(model: str) -> Task | None:
        return make_task(spec.own_tasks[model]) if model in spec.own_tasks else None

    done = {step: receipt.folder for step, receipt in job.inputs.items()}
    selection = select(spec.study, done, spec.other_hosts, own_task)
    write_reports(collect(job.results, spec.study, selection), job.results, job.out)
