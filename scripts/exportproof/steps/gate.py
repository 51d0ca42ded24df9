"""The last job of every run: print the table, and give the exit status."""

import os
import sys
from pathlib import Path

from exportproof.cache.store import Store
from exportproof.cache.survey import overtaken_steps
from exportproof.config.plan import Plan
from exportproof.errors import ExportproofError
from exportproof.records import files
from exportproof.records.summary import Summary
from exportproof.report.history import keep
from exportproof.report.terminal import terminal_report


def has_passed(plan: Plan, log: Path, steps_ran: bool) -> bool:
    # A file may have changed during the run, or a flag such as --touch may have skipped a step.
    if steps_ran and (stale := overtaken_steps(plan, Store(plan.results))):
        raise ExportproofError(
            f"The results are out of date, from {stale[0]} on. Run the workflow again."
        )
    summary = files.read(plan.results / "summary.json", Summary)
    keep(plan.results, plan.project)
    colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    print(terminal_report(summary, plan.results, colour), flush=True)
    log.write_text(terminal_report(summary, plan.results, False) + "\n")
    return summary.passed
