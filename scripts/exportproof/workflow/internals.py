"""All that we use of Snakemake beyond its documented interface.

tests/workflow/test_internals.py has a test for each name here, which fails if an upgrade moves it.
"""

import logging
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

# Parts of its messages.
CHATTER = re.compile(
    r"Assuming unrestricted shared|Building DAG of jobs|Using shell:|Conda environments: ignored"
    r"|Select jobs to|Shutting down, this might"
)
CLOSING = re.compile(
    r"Exiting because a job execution failed|Complete log\(s\):|Elapsed time:"
    r"|WorkflowError:\sAt least one job did not complete"
)
STOPPING = re.compile(r"Will exit after finishing|Terminating processes on user request")
NO_OUTPUT = re.compile(r"MissingOutputException in rule \w*ship_")


class Snakemake:
    """The Snakefile's `workflow`. Only its first four properties hold before the DAG is built."""

    def __init__(self, workflow: Any):
        self._workflow = workflow

    @property
    def config_files(self) -> list[Path]:
        return list(map(Path, self._workflow.overwrite_configfiles or self._workflow.configfiles))

    @property
    def is_main_process(self) -> bool:
        """A cluster's job reads the Snakefile again, and so may a `run:` block."""
        return self._workflow.is_main_process

    @property
    def main_folder(self) -> Path:
        """That of the Snakefile which was started, which may have ours as a module."""
        return Path(str(self._workflow.main_snakefile)).resolve().parent

    @property
    def is_quiet(self) -> bool:
        """About its rules, as our profile has it, and with no flag that asks for more."""
        settings = self._workflow.output_settings
        about = {quietness.name for quietness in settings.quiet or ()}
        return bool(about & {"RULES", "ALL"}) and not (settings.verbose or settings.debug_dag)

    @property
    def only_describes(self) -> bool:
        """As for --summary, --dag and --report."""
        return self._workflow.executor_plugin is None

    @property
    def runs_jobs(self) -> bool:
        return not (self.only_describes or self._workflow.dryrun)

    @property
    def is_local(self) -> bool:
        return self._workflow.executor_plugin.common_settings.local_exec

    @property
    def local_cores(self) -> int:
        """--cores, where jobs run on this machine, and otherwise 1."""
        shares = self.is_main_process and not self.only_describes and self.is_local
        return self._workflow.cores if shares else 1

    @property
    def uses_threads(self) -> bool:
        """So that a `run:` block runs in this process."""
        return self._workflow.execution_settings.use_threads

    @property
    def in_conda(self) -> bool:
        return any(m.name == "CONDA" for m in self._workflow.deployment_settings.deployment_method)

    def is_forced(self, file: str) -> bool:
        """Whether the user has asked for it to be made again, by its name or by its rule's."""
        dag = self._workflow.dag
        return file in dag.forcefiles or any(rule.is_producer(file) for rule in dag.forcerules)

    def force(self, files: Iterable[str]) -> None:
        """Have their jobs run, where a target needs them. Unlike --forcerun, it adds no target."""
        self._workflow.dag.forcefiles.update(files)

    def drop_rate_limit(self) -> None:
        """It spares a cluster's scheduler. Without one, its timer only delays the exit by 1 s."""
        self._workflow.scheduling_settings.max_jobs_per_timespan = None

    def filter_terminal(self, keeps: Callable[[logging.LogRecord], bool]) -> None:
        """The log file and logger plugins still get everything."""
        from snakemake.logging import ColorizingTextHandler, logger

        for handler in logger.handlers:
            if isinstance(handler, ColorizingTextHandler):
                handler.addFilter(keeps)
