"""A valid config's meaning: defaults filled in, files found, impossible combinations refused."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from exportproof.config.backends import Backend, resolve_backends
from exportproof.config.models import Model, resolve_model
from exportproof.config.paths import Project
from exportproof.config.problems import ConfigError, choose
from exportproof.config.schema import BenchmarkConfig, Config
from exportproof.records.timings import BenchmarkOptions
from exportproof.registry import RUNTIMES

# Models' folders share results/ with these.
RESERVED = {"figures", "tables", "history", "logs"}
RESERVED_SUFFIXES = (".json", ".jsonl", ".md", ".csv", ".tex", ".html")


@dataclass(frozen=True)
class Resolved:
    project: Path
    models: list[Model]
    backends: list[Backend]
    benchmark: BenchmarkOptions | None
    timeout: float


def resolve(config: Config, folder: Path) -> Resolved:
    project = Project(folder)
    timing = (
        config.benchmark if isinstance(config.benchmark, BenchmarkConfig) else BenchmarkConfig()
    )
    backends = resolve_backends(config.backends, timing.threads, project)
    _distinct("backends", [backend.name for backend in backends])
    _distinct("models", config.models)
    models = []
    for name, settings in config.models.items():
        if name.lower() in RESERVED or name.lower().endswith(RESERVED_SUFFIXES):
            raise ConfigError(f"models.{name}", "has a name that results/ needs. Rename it.")
        models.append(resolve_model(name, settings, backends, project))
        _distinct(f"models.{name}.artifacts", [artifact.name for artifact in models[-1].artifacts])
        _check_required(models[-1], backends)
    for backend in backends:
        if backend.required and not any(
            backend.takes(a.format) for m in models for a in m.artifacts
        ):
            raise ConfigError(
                "backends", f'requires "{backend.name}", which takes no artifact here.'
            )
    benchmark = BenchmarkOptions(**timing.resolved()) if config.benchmark else None
    return Resolved(folder, models, backends, benchmark, config.timeout)


def _check_required(model: Model, backends: list[Backend]) -> None:
    """A runtime may be named though it is not listed, as a config can be run with fewer."""
    for artifact in model.artifacts:
        takers = [name for name, entry in RUNTIMES.items() if artifact.format in entry.formats]
        takers += [backend.name for backend in backends if backend.takes(artifact.format)]
        key = f"models.{model.name}.artifacts.{artifact.name}.required"
        for name in artifact.required if isinstance(artifact.required, tuple) else ():
            choose(key, name, list(dict.fromkeys(takers)), "a backend that takes it")


def _distinct(key: str, names: Iterable[str]) -> None:
    """Names become folders, and a Mac's file system ignores letter case."""
    seen = set()
    for name in names:
        if name.lower() in seen:
            raise ConfigError(key, f'has "{name}" twice. Give each a name of its own.')
        seen.add(name.lower())
