# exportproof: from a PyTorch checkpoint to evidence that its ports give the same answers.
#
#   checkpoint ── export ── fixture ── qualify ─┬─ parity ── diagnose ─┬─ summary ── gate
#                                               └─ benchmark ──────────┘
#
# Each step fills a folder, and its step.json lists the files with their digests. That record is the
# rule's output. `update` keeps Snakemake from deleting an output: only the step can tell whether a
# file is still its own, or the user's.
#
# Without --configfile it runs config/config.yaml. config/README.md describes every key.

import sys
from pathlib import Path

from snakemake.utils import min_version

min_version("9.27")

HERE = Path(workflow.current_basedir.get_path_or_uri(secret_free=True))
ENVIRONMENT = HERE / "envs" / "conda.yaml"
sys.path.insert(0, str(HERE / "scripts"))  # a clone uses its own copy of the package

from exportproof.workflow.study import StudyJobs

study = StudyJobs(workflow, config)


pathvars:
    host=study.plan.host,


wildcard_constraints:
    model="[^/]+",
    artifact="[^/]+",
    backend="[^/]+",


include: "rules/checkpoint.smk"
include: "rules/export.smk"
include: "rules/fixture.smk"
include: "rules/qualify.smk"
include: "rules/benchmark.smk"
include: "rules/summary.smk"


# Print the table, and fail unless the run has passed. It has no output, so it always runs.
rule gate:
    default_target: True
    input:
        summary=rules.summary.output.json,
        made=study.made(report),
    log:
        "results/logs/gate.log",
    localrule: True
    run:
        study.gate(log[0])
