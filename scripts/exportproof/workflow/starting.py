"""Start a run: tell Snakemake which jobs are out of date, and get results/ ready for them.

Its own triggers miss too much (an edited import, an upgraded package, new weights with an old
time), so content keys decide.
"""

import atexit
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from msgspec.structs import replace

from exportproof.cache.code import CodeDigests
from exportproof.cache.locks import lock_results
from exportproof.cache.store import Store
from exportproof.engine import preloader, reaper
from exportproof.engine.disks import FullDiskError, is_full
from exportproof.engine.keys import code_of
from exportproof.engine.survey import index_of, stale_steps
from exportproof.errors import ExportproofError, is_full_disk
from exportproof.exporting.specs import ExportSpec
from exportproof.housekeeping.layout import REPORTS
from exportproof.housekeeping.preparing import prepare
from exportproof.plan.steps import Plan, Step
from exportproof.workflow.internals import Snakemake
from exportproof.workflow.terminal import open_board, refuse

PLAN = Path(".snakemake", "exportproof-plan.json")


@dataclass(frozen=True)
class Started:
    steps_run: bool = True
    lock: IO[str] | None = None  # on results/, for as long as this lives


def start(snakemake: Snakemake, plan: Plan) -> Started:
    """Nothing is changed unless jobs are to run."""
    if not snakemake.is_main_process:
        return Started()
    store, lock = Store(plan.results), None
    forced = {s.job for s in plan.steps if any(map(snakemake.is_forced, outputs_of(s, plan.host)))}
    try:
        if snakemake.runs_jobs:
            lock = lock_results(plan.results)
            stale = set(prepare(plan, store, bool(forced) or snakemake.in_conda))
        else:
            stale = set(stale_steps(plan, store))
    except ExportproofError as error:
        is_disks = is_full_disk(error) or (snakemake.runs_jobs and is_full(plan.results))
        refuse(FullDiskError(plan.results) if is_disks else error)
    for first, *others in plan.jobs().values():
        index = plan.results / first.output(plan.host)
        if first.traits.index and not (
            index.is_file() and index.read_bytes() == index_of([first, *others], store)
        ):
            stale.add(first.id)
    # Under conda, only a job can see what its environment has installed.
    due = [s for s in plan.steps if s.id in stale or s.job in forced or snakemake.in_conda]
    snakemake.force(file for step in due for file in outputs_of(step, plan.host))
    if lock is None:
        return Started()

    atexit.register(_withdraw_if_broken, plan, store)
    PLAN.parent.mkdir(exist_ok=True)
    server = None
    if snakemake.is_local:
        snakemake.drop_rate_limit()
        if due:
            open_board(snakemake)  # first, so that what is started below writes to it
        variables = reaper.start() if due else {}
        preloads = (s.preload for s in due if s.preload and not s.traits.only_if)
        slow = min(preloads, key=len, default=None)  # the source's libraries, and no converter
        if slow and not snakemake.in_conda:
            # After a new checkpoint the imports are sure to be needed: make them while it arrives.
            is_cold = any(step.kind == "checkpoint" for step in due)
            server = preloader.start(PLAN, slow if is_cold else (), variables)
            if is_cold:  # meanwhile, read the code in the keys, which the jobs would do in turn
                CodeDigests(store.digests).of(tuple({root for s in due for root in code_of(s)}))
    PLAN.write_bytes(replace(plan, forced=tuple(forced), preloader=server).dumps())
    store.digests.save(prune=not stale)
    return Started(bool(due), lock)


def outputs_of(step: Step, host: str) -> list[str]:
    """The file that a step's rule declares, and then the others that are targets by their path."""
    names: tuple[str, ...] = REPORTS if step.kind == "summary" else ()
    if isinstance(step.spec, ExportSpec) and step.spec.file_name:
        names = (f"{step.folder(host)}/{step.spec.file_name}",)
    return [f"results/{name}" for name in (step.output(host), *names)]


def _withdraw_if_broken(plan: Plan, store: Store) -> None:
    """When the summary's job fails, Snakemake puts back the outputs that it had before."""
    receipt = store.receipt(plan.steps[-1].id)
    if receipt and not store.shown(receipt):
        with suppress(OSError):  # such as a full disk, of which the run has told
            store.visible.withdraw(plan.results)
