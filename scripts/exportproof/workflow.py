"""What the Snakefile knows of a run: its plan, and which of its jobs are out of date.

Snakemake owns the DAG, the scheduling and the executors. Its own rerun triggers miss too much
(an edited import, an upgraded package, new weights with an old time), so content keys decide,
and Snakemake is told through the one thing that it always honours: a missing output.
"""

import functools
import logging
import shlex
import shutil
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from exportproof import reaper
from exportproof.cache.locks import lock_results
from exportproof.cache.store import Store
from exportproof.cache.survey import stale_steps
from exportproof.config.loading import load_plan
from exportproof.config.plan import Step
from exportproof.disks import FullDiskError, is_full
from exportproof.errors import ExportproofError, is_full_disk
from exportproof.housekeeping.layout import PER_MODEL
from exportproof.housekeeping.preparing import prepare
from exportproof.locations import LAUNCHER
from exportproof.steps import preloader
from exportproof.terminal import NOT_PASSED, quieten_snakemake, refuse

RECEIPTS = "results/.receipts"
PLAN = Path(".snakemake", "exportproof-plan.json")
BASE_MEMORY_MB = {"checkpoint": 2000, "parity": 1000, "summary": 1000}


class Run:
    def __init__(self, workflow: Any, config: Mapping[str, Any]):
        self._workflow = workflow
        logging.raiseExceptions = False  # on a full disk, each line of a log would be a traceback
        files = [Path(file) for file in workflow.overwrite_configfiles or workflow.configfiles]
        try:
            self.plan = load_plan(config, files, Path("results").resolve())
        except ExportproofError as error:
            refuse(error)
        self._steps_run = True  # until the survey finds nothing to do
        self._store = Store(self.plan.results)
        self._jobs: dict[str, list[Step]] = {}
        self._outputs = {step.id: _output(step) for step in self.plan.steps}
        for step in self.plan.steps:
            self._jobs.setdefault(_output(step), []).append(step)

    def targets(self, kind: str) -> Callable[[Any], list[str]]:
        """The outputs of every job of one rule."""

        def outputs(_: Any) -> list[str]:
            self._begin()
            return [output for output, steps in self._jobs.items() if steps[0].kind == kind]

        return outputs

    def inputs(self, kind: str) -> Callable[[Any], list[str]]:
        """The outputs of the jobs that a job needs."""

        def needed(wildcards: Any) -> list[str]:
            steps = self._steps(kind, wildcards)
            outputs = {self._outputs[need.step] for step in steps for need in step.inputs.values()}
            return sorted(outputs) + self._begin().get(_output(steps[0]), [])

        return needed

    def command(self, kind: str) -> Callable[[Any], str]:
        def arguments(wildcards: Any) -> str:
            python = "python" if self._in_conda() else sys.executable
            return reaper.MARK + shlex.join(
                [
                    python,
                    str(LAUNCHER),
                    "exportproof.steps",
                    str(PLAN),
                    kind,
                    _name(kind, wildcards),
                ]
            )

        return arguments

    def gate(self, log: str) -> None:
        """Print the table, and fail the job unless the run has passed."""
        from snakemake.exceptions import WorkflowError

        from exportproof.steps.gate import has_passed

        try:
            if has_passed(self.plan, Path(log), self._steps_run):
                return
        except ExportproofError as error:
            print(error, file=sys.stderr)
        raise WorkflowError(NOT_PASSED)

    def memory_mb(self, kind: str) -> Callable[[Any], int]:
        """A guess for a cluster's scheduler, from the size of the model where that is known."""

        def estimate(wildcards: Any) -> int:
            if kind in BASE_MEMORY_MB:
                return BASE_MEMORY_MB[kind]
            weights = (self.plan.results / wildcards.model / "checkpoint" / "files").rglob("*")
            return 2000 + 6 * max(sum(file.stat().st_size for file in weights) >> 20, 300)

        return estimate

    def platform(self, kind: str) -> Callable[[Any], str]:
        return lambda wildcards: (self._steps(kind, wildcards)[0].system or "any").lower()

    def _steps(self, kind: str, wildcards: Any) -> list[Step]:
        output = f"{RECEIPTS}/{kind}/{_name(kind, wildcards)}"
        return self._jobs[output if kind in PER_MODEL else f"{output}.json"]

    @functools.cache  # noqa: B019  (there is one Run, and it lives as long as the process)
    def _begin(self) -> dict[str, list[str]]:
        """Mark the stale jobs. Only now, as the DAG is built, is it known whether jobs will run.

        A dry run must change nothing, so there each stale job gets an input that is brand new.
        Those inputs are returned, by the job's output.
        """
        if not self._workflow.is_main_process:
            return {}
        executing = self._workflow.executor_plugin is not None and not self._workflow.dryrun
        try:
            if executing:
                quieten_snakemake(self.plan.results)
                self._lock = lock_results(self.plan.results)
            survey = prepare if executing else stale_steps
            stale = {self._outputs[step_id] for step_id in survey(self.plan, self._store)}
        except ExportproofError as error:
            is_disks = is_full_disk(error) or (executing and is_full(self.plan.results))
            refuse(FullDiskError(self.plan.results) if is_disks else error)
        if self._in_conda():  # only a job can see what its environment has installed
            stale = set(self._jobs)
        if not executing:
            self._marker = tempfile.NamedTemporaryFile(prefix="changed-")  # noqa: SIM115
            return {output: [self._marker.name] for output in stale}
        if self._in_conda():
            self._store.visible.withdraw(self.plan.results)  # so that no kill leaves an old pass
        for output in map(Path, stale):
            shutil.rmtree(output) if output.is_dir() else output.unlink(missing_ok=True)
        PLAN.parent.mkdir(exist_ok=True)
        forced = self._forced()
        self._steps_run = bool(stale or forced)
        local = self._workflow.executor_plugin.common_settings.local_exec
        if local:
            # It spares a cluster's scheduler. Here, its timer only delays the exit by a second.
            self._workflow.scheduling_settings.max_jobs_per_timespan = None
        variables = reaper.start() if local and self._steps_run else {}
        server = self._start_preloader(stale, variables) if local and not self._in_conda() else None
        PLAN.write_bytes(replace(self.plan, forced=forced, preloader=server).dumps())
        self._store.digests.save(prune=not stale)
        return {}

    def _start_preloader(self, stale: set[str], variables: Mapping[str, str]) -> Path | None:
        forced = self._forced()
        steps = [s for s in self.plan.steps if _output(s) in stale or s.kind in forced]
        if not any(step.preload for step in steps):
            return None
        # After a new checkpoint the imports are sure to be needed, so make them while it arrives.
        cold = any(step.kind == "checkpoint" for step in steps)
        modules = next(s.preload for s in steps if s.preload) if cold else ()
        return preloader.start(PLAN, modules, variables)

    def _in_conda(self) -> bool:
        methods = self._workflow.deployment_settings.deployment_method
        return any(method.name == "CONDA" for method in methods)

    def _forced(self) -> tuple[str, ...]:
        """`--forceall` and `--forcerun RULE` compute again, even what the store has."""
        settings = self._workflow.dag_settings
        named = set(
            map(str, [*settings.forcerun, *(settings.targets if settings.forcetargets else ())])
        )
        kinds = dict.fromkeys(step.kind for step in self.plan.steps)
        return tuple(kind for kind in kinds if settings.forceall or kind in named)


def _output(step: Step) -> str:
    if step.kind in PER_MODEL:
        return f"{RECEIPTS}/{step.kind}/{step.name.partition('/')[0]}"
    return f"{RECEIPTS}/{step.id}.json"


def _name(kind: str, wildcards: Any) -> str:
    parts = (wildcards.get(part) for part in ("model", "artifact", "backend"))
    return "/".join(filter(None, parts)) or kind
