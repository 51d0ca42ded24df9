"""What the rules ask about a config: which jobs it takes, and what each of them needs."""

import functools
import logging
import shlex
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from exportproof.config.problems import did_you_mean
from exportproof.engine import reaper
from exportproof.errors import ExportproofError
from exportproof.exporting.specs import ExportSpec
from exportproof.locations import LAUNCHER
from exportproof.plan.loading import load_plan
from exportproof.plan.specs import QualifySpec
from exportproof.plan.steps import Plan, Step
from exportproof.records.kinds import place
from exportproof.registry import FORMATS, RUNTIMES
from exportproof.workers.environment import ONE_THREAD
from exportproof.workflow.attachments import attachments
from exportproof.workflow.gate import hold_gate
from exportproof.workflow.internals import Snakemake
from exportproof.workflow.starting import PLAN, outputs_of, start
from exportproof.workflow.terminal import quieten, refuse

InputFunction = Callable[[Any], list[str]]


class StudyJobs:
    """The plan of a config, as input functions, parameters and resources for the rules."""

    def __init__(self, workflow: Any, config: Mapping[str, Any]):
        self._snakemake = Snakemake(workflow)
        logging.raiseExceptions = False  # on a full disk, each line of a log would be a traceback
        self.plan = self._plan(config)
        if self._snakemake.is_main_process:
            quieten(self._snakemake, self.plan.results)
        self._steps = {step.id: step for step in self.plan.steps}
        self._jobs = self.plan.jobs()
        self._fixture_count = sum(step.kind == "fixture" for step in self.plan.steps)
        self._asked_for: set[str] = set()  # the jobs that Snakemake has put into its DAG
        # Only as the DAG is built is it known whether jobs will run, so the first input does this.
        self._start = functools.cache(lambda: start(self._snakemake, self.plan))

    def every(self, output: str) -> InputFunction:
        """One of a rule's outputs, for each of that rule's jobs."""
        return lambda _: self._files(output, list(self.plan.steps))

    def needs(self, rule: str, output: str = "") -> InputFunction:
        """One of another rule's outputs, for those of its jobs that a job of `rule` needs."""

        def needed(wildcards: Any) -> list[str]:
            needs = (n for step in self._job(rule, wildcards) for n in step.inputs.values())
            return self._files(output, [self._steps[need.step] for need in needs])

        return needed

    def ships(self, record: str) -> InputFunction:
        """The record of the export that makes a file, if it makes one of that name."""

        def export(wildcards: Any) -> list[str]:
            (step,) = self._job("export", wildcards)
            assert isinstance(step.spec, ExportSpec)
            if (name := step.spec.file_name) != f"model.{wildcards.suffix}":
                made = (
                    f"is {name}" if name else "is no one file, but several graphs or your own code"
                )
                refuse(ExportproofError(f"The artifact {step.name} {made}."))
            return self._files(record, [step])

        return export

    def suffixes(self, of_folders: bool) -> str:
        """The formats' suffixes, as a wildcard's constraint."""
        formats = (format for format in FORMATS.values() if format.is_folder == of_folders)
        return "|".join(suffix[1:] for format in formats for suffix in format.suffixes)

    def made(self, mark: Callable[..., str]) -> InputFunction:
        """For --summary and --report: the files that have been made, beyond the rules' outputs.

        A run takes none of them as an input, since a step that breaks leaves none.
        """

        def files(_: Any) -> list[str]:
            if not self._snakemake.only_describes:
                return []
            exports = (step for step in self.plan.steps if step.kind == "export")
            shipped = (file for step in exports for file in outputs_of(step, "")[1:])
            return [
                *(f for f in shipped if Path(f).exists()),
                *attachments(self.plan.results, mark),
            ]

        return files

    def run_step(self, _: Any) -> str:
        """The command of every job, which takes the job's id and its log."""
        python = "python" if self._snakemake.in_conda else sys.executable
        # Snakemake sets these to a job's threads, and a sum's rounding would depend on --cores.
        serial = "".join(f"{name}={value} " for name, value in ONE_THREAD.items())
        command = [python, str(LAUNCHER), "exportproof.engine", str(PLAN)]
        return reaper.MARK + serial + shlex.join(command)

    def fixture_threads(self, _: Any) -> int:
        """More than one only if all the fixtures at once would leave cores idle."""
        return max(1, self._snakemake.local_cores // self._fixture_count)

    def export_threads(self, wildcards: Any) -> int:
        """Its fixture's, if the run needs that: with more than one, the two are made together."""
        is_needed = f"fixture/{wildcards.model}/{wildcards.artifact}" in self._asked_for
        return self.fixture_threads(wildcards) if is_needed else 1

    def memory_mb(self, wildcards: Any) -> int:
        """A guess for a cluster's scheduler, from the size of the model where that is known."""
        weights = (self.plan.results / wildcards.model / "checkpoint" / "files").rglob("*")
        return 2000 + 6 * max(sum(file.stat().st_size for file in weights) >> 20, 300)

    def platform(self, wildcards: Any) -> str:
        """The OS that a row needs."""
        spec = self._job("qualify", wildcards)[0].spec
        assert isinstance(spec, QualifySpec)
        return (RUNTIMES[spec.backend.options.runtime].system or "any").lower()

    def gate(self, log: str) -> None:
        hold_gate(self.plan, Path(log), steps_ran=self._start().steps_run)

    def _plan(self, config: Mapping[str, Any]) -> Plan:
        if not self._snakemake.is_main_process:
            with suppress(ExportproofError):
                return Plan.read(PLAN)
        try:
            return load_plan(config, self._snakemake.config_files, Path("results").resolve())
        except ExportproofError as error:
            refuse(error)

    def _job(self, rule: str, wildcards: Any) -> list[Step]:
        parts = (wildcards.get(part) for part in ("model", "artifact", "backend"))
        name = "/".join(filter(None, parts)) or rule
        if f"{rule}/{name}" not in self._jobs:
            known = (job.partition("/")[2] for job in self._jobs if job.startswith(f"{rule}/"))
            refuse(
                ExportproofError(f"The config has no {rule} of {name}. {did_you_mean(name, known)}")
            )
        self._asked_for.add(f"{rule}/{name}")
        return self._jobs[f"{rule}/{name}"]

    def _files(self, output: str, steps: list[Step]) -> list[str]:
        """A rule's output, filled in for those of the steps that are that rule's."""
        self._start()
        host = self.plan.host
        own = (s for s in steps if output == f"results/{s.traits.output}".replace("{host}", host))
        return list(dict.fromkeys(place(output, step.name) for step in own))
