"""What is particular to the config of a model that generates: its limits, and its ports' files."""

from pathlib import Path

from msgspec.structs import replace

from exportproof.config.paths import Project
from exportproof.config.problems import ConfigError, choose
from exportproof.config.schema import ArtifactConfig, ModelConfig
from exportproof.exporting.folders import graph_files, main_port, ports_among
from exportproof.exporting.specs import ExportSpec
from exportproof.registry import FORMATS, TASKS, format_of
from exportproof.sources.specs import CheckpointSpec


def generates(task: object) -> bool:
    return isinstance(task, str) and task in TASKS and TASKS[task].generates


def check_model(key: str, config: ModelConfig, checkpoint: CheckpointSpec | None) -> None:
    if not generates(config.task):
        entries = config.artifacts if isinstance(config.artifacts, dict) else {}
        sections = {f"{key}.artifacts.{name}": entry.gates for name, entry in entries.items()}
        for section, gates in ({key: config.gates} | sections).items():
            for name in gates.given("max_mean_kl", "max_p99_kl"):
                tasks = " or ".join(filter(generates, TASKS))
                raise ConfigError(f"{section}.gates.{name}", f"applies only to the task {tasks}.")
        return
    if checkpoint is None or checkpoint.builder or checkpoint.packed:
        raise ConfigError(
            f"{key}.source", f"must be a transformers checkpoint, for the task {config.task}."
        )
    for unused in config.given("probes", "axes", "pipelines", "outputs"):
        raise ConfigError(f"{key}.{unused}", f"does not apply to the task {config.task}.")


def precisions_of(key: str, format: str, model: ModelConfig, entry: ArtifactConfig) -> list[str]:
    """Those that this model can have in a format, the default first."""
    cache, precisions = FORMATS[format].cache, list(FORMATS[format].precisions)
    if cache == "own" and model.task != "text-generation":
        raise ConfigError(key, f"is {format}, which needs `task: text-generation`.")
    if cache is None and generates(model.task):
        raise ConfigError(key, f"is {format}, which cannot be checked as a model that generates.")
    if cache != "state" or not generates(model.task) or entry.path:
        return precisions
    if entry.precision == "fp32":
        raise ConfigError(
            f"{key}.precision",
            f"is fp32, but {format} can keep a cache only in FP16. Write fp16, and use "
            "`keep_fp32` for the layers that need more.",
        )
    return [precision for precision in precisions if precision != "fp32"]


def located(
    key: str, entry: ArtifactConfig, model: ModelConfig, project: Project
) -> tuple[str, str]:
    """A ready-made port's path and format. That of a model that generates can be a folder."""
    path = str(entry.path)
    if format_of(path) or not generates(model.task):
        return path, format_of(path)
    if entry.repo is not None:
        if entry.format is None:
            raise ConfigError(key, "names a folder on the Hub, so it needs its `format` too.")
        return path, choose(f"{key}.format", entry.format, FORMATS, "a format")
    if not (folder := project.path(f"{key}.path", path)).is_dir():
        return path, ""
    # The Hub's repos have their graphs in a folder inside, beside the source's own weights.
    places = (folder, *(folder / name for name in FORMATS))
    listings = {place: [p.name for p in place.iterdir()] for place in places if place.is_dir()}
    for place, names in listings.items():
        names = [name for name in names if entry.format in (None, format_of(name))]
        if name := main_port(names, entry.precision):
            return str(place / name), format_of(name)
        if ports := ports_among(names):
            raise ConfigError(key, f"holds several ports: {', '.join(ports)}. Name one of them.")
    for name, format in FORMATS.items():
        if format.cache == "own" and format.part("inspection").recognises(folder):
            return path, name
    raise ConfigError(
        f"{key}.path",
        f'is "{path}", which has no decoder in ONNX or Core ML, and is no mlx-lm folder.',
    )


def with_graphs(export: ExportSpec) -> ExportSpec:
    """A ready-made port, with the files beside it that are parts of it."""
    export = replace(export, generates=True)
    if export.file is None or not format_of(export.file):
        return export
    folder = export.file.parent
    files = graph_files(export.file.name, [path.name for path in folder.iterdir()])
    graphs = {
        graph: ExportSpec(export.format, export.precision, file=folder / name, stem=Path(name).stem)
        for graph, name in files.items()
    }
    return replace(export, graphs=graphs)
