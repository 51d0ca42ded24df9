# exportproof: from a PyTorch checkpoint to evidence that its ports give the same answers.
#
#   checkpoint ── export ── fixture ── qualify ─┬─ parity ── diagnose ─┬─ summary ── gate
#                                               └─ benchmark ──────────┘
#
# Without --configfile it runs config/config.yaml. config/README.md describes every key.

import sys
from pathlib import Path

from snakemake.utils import min_version

min_version("9.27")

HERE = Path(workflow.current_basedir.get_path_or_uri(secret_free=True))
ENVIRONMENT = HERE / "envs" / "conda.yaml"
sys.path.insert(0, str(HERE / "scripts"))  # a clone uses its own copy of the package

from exportproof.report.attachments import attachments
from exportproof.workflow import Run

study = Run(workflow, config)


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
        study.targets("summary"),
        attachments(workflow, study.plan.results, report),
    log:
        "results/logs/gate.log",
    localrule: True
    run:
        study.gate(log[0])
