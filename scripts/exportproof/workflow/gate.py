"""The last job of every run: print the table, and give the exit status."""

import sys
from pathlib import Path

from exportproof.cache.store import Store
from exportproof.engine.survey import refuse_overtaken
from exportproof.errors import ExportproofError
from exportproof.plan.steps import Plan
from exportproof.records import files
from exportproof.records.summary import Summary
from exportproof.report.history import keep
from exportproof.report.pull_request import add_to_step_summary
from exportproof.report.terminal import print_report, terminal_report
from exportproof.workflow.terminal import NOT_PASSED, close_board


def hold_gate(plan: Plan, log: Path, steps_ran: bool) -> None:
    """Fail the job unless the run has passed."""
    from snakemake.exceptions import WorkflowError

    close_board()
    try:
        if _has_passed(plan, log, steps_ran):
            return
    except ExportproofError as error:
        print(error, file=sys.stderr)
    raise WorkflowError(NOT_PASSED)


def _has_passed(plan: Plan, log: Path, steps_ran: bool) -> bool:
    if steps_ran:
        refuse_overtaken(plan, Store(plan.results))
    summary = files.read(plan.results / "summary.json", Summary)
    keep(plan.results, plan.project)
    print_report(summary, plan.results)
    log.write_text(terminal_report(summary, plan.results) + "\n")
    add_to_step_summary(summary)
    return summary.passed
