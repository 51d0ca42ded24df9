"""What a Snakemake job runs: `PLAN JOB LOG [THREADS]`."""

import os
import sys
from pathlib import Path

from exportproof import parts
from exportproof.cache import watch
from exportproof.engine import foresight, progress
from exportproof.engine.disks import FullDiskError
from exportproof.engine.reaper import JOB
from exportproof.engine.survey import index_of, refuse_overtaken
from exportproof.engine.updating import Updater
from exportproof.errors import FULL_DISK_STATUS, ExportproofError, describe, is_full_disk
from exportproof.plan.steps import Plan
from exportproof.records import files


def main(plan_file: str, job: str, log: str, threads: str = "1") -> int:
    plan = Plan.read(Path(plan_file))
    steps = plan.jobs()[job]
    if len(steps) > 1 and steps[0].traits.is_quick:
        parts.module(f"steps.{steps[0].kind}")  # once for all of them, before they fork
    watch.adopt_loaded()
    updater = Updater(plan, Path(log), threads=int(threads))
    is_summary = job == plan.steps[-1].id
    if is_summary:
        refuse_overtaken(plan, updater.store, but=job)
    for step in steps:
        if plan.preloader and step.preload and updater.must_compute(step):
            from exportproof.engine.preloader import delegate

            progress.waiting(progress.title_of(step), "loading libraries")
            if delegate(plan.preloader, step, Path(log), updater.threads):
                continue
        if (error := foresight.update(updater, step).error) and is_summary:
            raise ExportproofError(error)

    output = plan.results / steps[0].output(plan.host)
    if steps[0].traits.index:
        files.replace(output, index_of(steps, updater.store))
    elif not output.exists():
        # This node is of another kind than Snakemake's own machine, and has a folder of its own.
        output.parent.mkdir(parents=True, exist_ok=True)
        output.touch()
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main(*sys.argv[1:]))
    except (ExportproofError, OSError, MemoryError) as error:
        if isinstance(error, FullDiskError) or is_full_disk(error):
            if not os.environ.get(JOB):  # or else the main process says it, once for all jobs
                print(FullDiskError(Path("results").absolute()), file=sys.stderr)
            sys.exit(FULL_DISK_STATUS)
        sys.exit(str(error) if isinstance(error, ExportproofError) else describe(error))
    except KeyboardInterrupt:
        sys.exit(130)
