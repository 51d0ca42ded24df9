"""Gather every row's records into the summary, its tables and figures, and the page."""

import functools
from collections.abc import Mapping

from exportproof.plan.specs import SummarySpec
from exportproof.report.collecting import Report, collect
from exportproof.report.selection import select
from exportproof.steps.job import Job
from exportproof.tasks.loading import make_task
from exportproof.tasks.protocol import Task


def run(spec: SummarySpec, job: Job) -> None:
    from exportproof.report.writing import write_reports  # slow, and a `check` writes none

    done = {step: receipt.folder for step, receipt in job.inputs.items()}
    write_reports(collected(spec, done), job.results, job.out)


def collected(spec: SummarySpec, done: Mapping[str, str]) -> Report:
    """`done` holds the folder of each step, by its id."""

    @functools.cache
    def own_task(model: str) -> Task | None:
        return make_task(spec.own_tasks[model]) if model in spec.own_tasks else None

    selection = select(spec.study, done, spec.other_hosts, own_task)
    return collect(spec.other_hosts.results, spec.study, selection)
