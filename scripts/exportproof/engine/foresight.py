"""Make an export's fixture while the export runs, on a core that would be idle.

A fixture is keyed by the inputs that its artifact declares, and an export can forecast those
before it traces anything. The fixture for that forecast goes into the store, and nowhere else. Its
own job finds it there if the file bears the forecast out, and otherwise has another key.
"""

import os
import shutil
import time
from pathlib import Path
from typing import NoReturn

from exportproof.cache.digests import digest_of
from exportproof.cache.store import Receipt
from exportproof.engine import progress
from exportproof.engine.updating import Updater
from exportproof.plan.steps import Plan, Step
from exportproof.processes import kill_tree, leave, wait
from exportproof.records import files
from exportproof.records.provenance import Provenance
from exportproof.steps.job import FORECAST_FACETS


def fixture_beside(plan: Plan, step: Step, threads: int) -> Step | None:
    """The fixture to make together with a step, if that is an export with a thread to spare."""
    if step.kind != "export" or threads == 1:
        return None
    own = (other for other in plan.steps if other.id == f"fixture/{step.name}")
    return next((fixture for fixture in own if fixture.job not in plan.forced), None)


def update(updater: Updater, step: Step) -> Provenance:
    """As `updater.update`, with the fixture beside the step where there is one."""
    fixture = fixture_beside(updater.plan, step, updater.threads)
    if fixture is None or not updater.must_compute(step):
        return updater.update(step)
    with updater.store.lock(name := digest_of(["forecast", step.id])):
        folder = updater.store.scratch(name)
        try:
            return _update_beside(updater, step, fixture, folder)
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def _update_beside(updater: Updater, export: Step, fixture: Step, folder: Path) -> Provenance:
    exporter = os.getpid()
    if not (helper := os.fork()):
        _foresee(updater, fixture, folder, exporter)
    try:
        done = updater.update(export, forecast=folder)
    except BaseException:
        kill_tree(helper)
        raise
    expected = _facets(folder).get(facet := str(fixture.inputs["artifact"].facet))
    if expected and expected == done.facets.get(facet):
        wait(helper, None)  # its step has a time limit
        return done
    kill_tree(helper)
    if expected and not done.error:
        progress.ended(progress.title_of(fixture), "again, for the inputs that the file declares")
    return done


def _foresee(updater: Updater, fixture: Step, folder: Path, exporter: int) -> NoReturn:
    """Whatever goes wrong here, the fixture's own job will meet it again, and report it."""
    try:
        while not (facets := _facets(folder)) and os.getppid() == exporter:
            time.sleep(0.02)
        need, plan = fixture.inputs["artifact"], updater.plan
        if need.facet in facets:
            forecast = Provenance("export", "", "", {}, {}, {}, facets=facets)
            assumed = {need.step: Receipt(str(folder.relative_to(plan.results)), forecast)}
            Updater(plan, updater.log, threads=updater.threads, assumed=assumed).update(fixture)
    finally:
        leave(0)


def _facets(folder: Path) -> dict[str, str]:
    file = folder / FORECAST_FACETS
    return files.read(file, dict[str, str]) if file.exists() else {}
