"""The process that does a check: the workflow's steps one after another, without Snakemake."""

import contextlib
import dataclasses
import gc
import importlib
import os
import shutil
import signal
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from exportproof.cache import watch
from exportproof.cache.store import Receipt
from exportproof.checking.planning import Draft
from exportproof.checking.request import REFUSAL, REQUEST, SUMMARY, Request
from exportproof.engine import progress
from exportproof.engine.survey import refuse_overtaken
from exportproof.engine.updating import Updater
from exportproof.errors import ExportproofError
from exportproof.plan.specs import SummarySpec
from exportproof.plan.steps import Plan, Step
from exportproof.processes import leave
from exportproof.records import files
from exportproof.records.summary import Summary
from exportproof.steps.summary import collected

MOST_THREADS = 4  # a container often sees many more cores than it may use


def summary_of(request: Request, folder: Path) -> Summary:
    draft, checkpoint = Draft(request, folder), None
    if first := draft.plan_for_checkpoint():
        fetched = _update(first, first.steps[0])
        if fetched.provenance.error:
            raise ExportproofError(fetched.provenance.error)
        checkpoint = first.results / fetched.folder
    draft.choose_task(checkpoint)
    plan = draft.plan()
    *steps, last = plan.steps
    own = (f"exportproof.steps.{step.kind}" for step in steps if not step.traits.only_if)
    progress.counted(0, len(steps))
    progress.waiting("loading", "libraries")
    _preload([*own, *(name for step in steps for name in step.preload)])
    progress.ended("loading", None)
    done: dict[str, str] = {}
    for step in steps:
        done[step.id] = _update(plan, step).folder
        progress.counted(len(done), len(steps))
    refuse_overtaken(plan, Updater(plan, folder).store, but=last.id)
    assert isinstance(last.spec, SummarySpec)
    summary = collected(last.spec, done).summary
    return dataclasses.replace(summary, notes=(*summary.notes, *draft.notes))


def _update(plan: Plan, step: Step) -> Receipt:
    threads = min(os.cpu_count() or 1, MOST_THREADS)
    updater = Updater(plan, plan.project / "steps.log", is_kept=False, threads=threads)
    updater.store.root.mkdir(parents=True, exist_ok=True)
    updater.update(step)
    receipt = updater.store.receipt(step.id)
    assert receipt is not None
    return receipt


def _preload(modules: Iterable[str]) -> None:
    """Once for all the steps, where they fork from this process. It runs no model itself."""
    for name in modules if sys.platform != "darwin" else ():
        with contextlib.suppress(Exception):  # the step will meet this itself, and report it
            importlib.import_module(name)
    watch.adopt_loaded()
    gc.freeze()
    gc.enable()


@contextlib.contextmanager
def _ending_with_caller(folder: Path) -> Iterator[None]:
    """If the caller is killed, its pipe closes, and a guard ends all that it started."""
    group = os.getpid()
    if not (guard := os.fork()):
        try:
            os.setpgid(0, 0)
            os.read(0, 1)
            with contextlib.suppress(OSError):
                os.killpg(group, signal.SIGKILL)
            shutil.rmtree(folder, ignore_errors=True)
        finally:
            os._exit(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    try:
        yield
    finally:
        os.kill(guard, signal.SIGKILL)
        os.waitpid(guard, 0)


def main(folder: Path) -> None:
    gc.disable()  # imports make millions of objects that all stay
    with _ending_with_caller(folder):
        watch.start()
        watch.patch_readers()
        try:
            files.write(folder / SUMMARY, summary_of(files.read(folder / REQUEST, Request), folder))
        except ExportproofError as error:
            (folder / REFUSAL).write_text(str(error), errors="replace")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
    leave(0)
