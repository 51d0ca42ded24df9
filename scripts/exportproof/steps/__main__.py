"""What a Snakemake job runs: `PLAN KIND NAME LOG`."""

import os
import sys
from pathlib import Path

from exportproof import registry
from exportproof.cache import watch
from exportproof.cache.survey import refuse_overtaken
from exportproof.config.plan import Plan
from exportproof.disks import FullDiskError
from exportproof.errors import FULL_DISK_STATUS, ExportproofError, describe, is_full_disk
from exportproof.reaper import JOB
from exportproof.steps.runner import Runner


def main(plan_file: str, kind: str, name: str, log: str) -> int:
    plan = Plan.loads(Path(plan_file).read_bytes())
    if kind == "parity":
        registry.module("steps.parity")  # once for all of the model's rows, before they fork
    watch.adopt_loaded()
    runner = Runner(plan, Path(log))
    if kind == "summary":
        refuse_overtaken(plan, runner.store, but="summary/summary")
    for step in plan.job(kind, name):
        if plan.preloader and step.preload and runner.must_compute(step):
            from exportproof.steps.preloader import delegate

            if delegate(plan.preloader, step, Path(log)):
                continue
        done = runner.update(step)
        if done.error and kind == "summary":
            raise ExportproofError(done.error)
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
