"""The places under results/ that a plan writes to. A `*` in one stands for any host."""

import json
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import msgspec

from exportproof.config.plan import Plan, Step
from exportproof.config.specs import CheckpointSpec, ExportSpec, SummarySpec
from exportproof.registry import FORMATS

# One job does these steps for all of a model's rows, as each takes less than starting a process.
PER_MODEL = ("parity", "diagnose")
OF_ROWS = ("runs", "rows", "diagnoses")
PER_HOST = (*OF_ROWS, "timings")
JOURNALS = ("steps.jsonl", "logs/gate.log", "logs/summary.log")
LOOSE_SUFFIXES = (".log", ".jsonl", ".json", ".files")
REPORTS = (
    *("summary.json", "summary.md", "summary.tex", "summary.csv", "bench.csv", "ops.csv"),
    *("report.html", "manifest.json", "study.json", "step.json"),
    *("tables/methods.md", "tables/methods.tex"),
)
TABLES = (
    *("parity", "recommendations", "latency", "memory"),
    *("placement", "ops", "pipelines", "stages"),
)


def folders(plan: Plan) -> set[str]:
    """The steps' folders, less results/ itself."""
    return {step.folder.format(host="*") for step in plan.steps} - {"."}


def on_any_host(folder: str) -> str:
    parts = folder.split("/")
    if len(parts) > 2 and parts[1] in PER_HOST:
        parts[2] = "*"
    return "/".join(parts)


def loose_files(plan: Plan) -> set[str]:
    """The files that no step.json lists, as they change: logs, and the Hub's revisions."""
    found = {*JOURNALS, *(log_of(step.id) for step in plan.steps)}
    for step in plan.steps:
        if isinstance(step.spec, CheckpointSpec | ExportSpec) and step.spec.hub:
            pin = PurePosixPath(step.spec.hub.pin)
            found |= {str(pin), str(pin.with_suffix(".files"))}
    return found


def log_of(step_id: str) -> str:
    """As the rules have it."""
    kind, model, *rest = step_id.split("/")
    if kind == "summary":
        return "logs/summary.log"
    return "/".join([model, "logs", kind, *([] if kind in PER_MODEL else rest)]) + ".log"


def is_pin(path: Path) -> bool:
    """Whether a file is our record of a Hub revision."""
    try:
        return json.loads(path.read_bytes()).keys() == {"repo", "revision", "commit"}
    except (OSError, ValueError, AttributeError):
        return False


def foreseen(step: Step, host: str) -> Iterator[str]:
    """The names in its folder that a step can be told to need before it has run."""
    spec = step.spec
    if isinstance(spec, CheckpointSpec):
        yield from ("checkpoint.json", "files")
    elif isinstance(spec, ExportSpec):
        yield "artifact.json"
        if ready := spec.file or spec.hub_file:
            yield f"model{PurePosixPath(ready).suffix.lower()}"
        elif spec.format in FORMATS:
            yield f"model{FORMATS[spec.format].suffixes[0]}"
    elif isinstance(spec, SummarySpec):
        yield from REPORTS
        models = [model.name for model in spec.study.models]
        for table in (*TABLES, *(f"metrics-{model}" for model in models)):
            yield from (f"tables/{table}.{suffix}" for suffix in ("md", "csv", "tex"))
        for model in models:
            yield f"tables/model-card-{model}.md"
            for figure in ("latency", "error-size-speed"):
                yield from (f"figures/{model}/{host}/{figure}.{s}" for s in ("pdf", "png"))


def named_by_config(plan: Plan) -> set[Path]:
    """The user's inputs that lie in results/."""
    paths: set[Path] = set()
    msgspec.to_builtins([step.spec for step in plan.steps], enc_hook=paths.add)
    both = paths | {path.resolve() for path in paths}
    return {path for path in both if plan.results in path.parents}
