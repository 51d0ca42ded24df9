"""What a Snakemake job runs: `PLAN KIND NAME LOG`."""

import sys
from pathlib import Path

from exportproof import registry
from exportproof.config.plan import Plan
from exportproof.errors import ExportproofError
from exportproof.steps.runner import Runner


def main(plan_file: str, kind: str, name: str, log: str) -> int:
    plan = Plan.loads(Path(plan_file).read_bytes())
    if kind == "parity":
        registry.module("steps.parity")  # once for all of the model's rows, before they fork
    runner = Runner(plan, Path(log))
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
    except ExportproofError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
