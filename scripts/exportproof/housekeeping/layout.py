"""The places under results/ that a plan writes to. A `*` in one stands for any host."""

import json
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import msgspec

from exportproof.exporting.specs import ExportSpec
from exportproof.plan.specs import SummarySpec
from exportproof.plan.steps import Plan, Step
from exportproof.records.kinds import KINDS, place
from exportproof.sources.specs import CheckpointSpec

PER_HOST = [kind.folder.split("/")[1] for kind in KINDS.values() if "{host}" in kind.folder]
JOURNALS = ("steps.jsonl", "logs/gate.log")
LOOSE_SUFFIXES = (".log", ".jsonl", ".json", ".files")
REPORTS = (
    *("summary.json", "summary.md", "summary.tex", "summary.csv", "bench.csv", "ops.csv"),
    *("report.html", "pull-request.md", "manifest.json", "study.json", "step.json"),
    *("tables/methods.md", "tables/methods.tex"),
)
TABLES = (
    *("parity", "quality", "recommendations", "generation", "latency", "memory"),
    *("placement", "ops", "pipelines", "stages", "hazards", "neural-engine", "emulation"),
)


def folders(plan: Plan) -> set[str]:
    """The steps' folders, less results/ itself."""
    return {step.folder("*") for step in plan.steps} - {"."}


def on_any_host(folder: str) -> str:
    parts = folder.split("/")
    if len(parts) > 2 and parts[1] in PER_HOST:
        parts[2] = "*"
    return "/".join(parts)


def loose_files(plan: Plan) -> set[str]:
    """The files that no step.json lists, as they change: logs, indexes and Hub revisions."""
    found = {*JOURNALS, *(name for step in plan.steps for name in loose_files_of(step.id))}
    specs = [step.spec for step in plan.steps]
    specs += [graph for s in specs if isinstance(s, ExportSpec) for graph in s.graphs.values()]
    for spec in specs:
        if isinstance(spec, CheckpointSpec | ExportSpec) and spec.hub:
            pin = PurePosixPath(spec.hub.pin)
            found |= {str(pin), str(pin.with_suffix(".files"))}
    return found


def loose_files_of(step_id: str) -> list[str]:
    kind, _, name = step_id.partition("/")
    return [place(template, name) for template in (KINDS[kind].log, KINDS[kind].index) if template]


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
        yield from filter(None, [spec.file_name])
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
