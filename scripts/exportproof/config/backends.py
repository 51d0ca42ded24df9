"""The config's backends: a runtime and its settings, under a name."""

import itertools
from dataclasses import dataclass

from exportproof.config.paths import Project
from exportproof.config.problems import ConfigError, choose
from exportproof.config.schema import BackendConfig
from exportproof.config.specs import Interpreter
from exportproof.records.runs import BackendOptions
from exportproof.registry import RUNTIMES, RuntimeEntry

COMPUTE_UNITS = ("cpu", "cpu_and_gpu", "cpu_and_ne", "all")
OPTIONS = sorted({option for runtime in RUNTIMES.values() for option in runtime.options})


@dataclass(frozen=True)
class Backend:
    name: str
    options: BackendOptions
    required: bool | None = None
    interpreter: Interpreter | None = None

    @property
    def runtime(self) -> RuntimeEntry:
        return RUNTIMES[self.options.runtime]

    def takes(self, format: str) -> bool:
        return format in self.runtime.formats


def resolve_backends(entries: list[BackendConfig], threads: int, project: Project) -> list[Backend]:
    backends = [
        backend
        for index, entry in enumerate(entries)
        for backend in _resolve(f"backends[{index}]", entry, threads, project)
    ]
    if not any(backend.takes("python") for backend in backends):
        backends.append(Backend("python", BackendOptions("python", threads)))
    return backends


def _resolve(key: str, entry: BackendConfig, threads: int, project: Project) -> list[Backend]:
    """A list of thread counts or compute units is a sweep, with a backend for each value."""
    written = entry.runtime or entry.name
    if written is None:
        raise ConfigError(key, f"needs a `runtime`: one of {', '.join(RUNTIMES)}.")
    runtime = choose(key, written, RUNTIMES, "a runtime")
    for option in entry.given(*OPTIONS):
        if option not in RUNTIMES[runtime].options:
            takers = " and ".join(name for name, r in RUNTIMES.items() if option in r.options)
            raise ConfigError(f"{key}.{option}", f"does not apply to {runtime}, only to {takers}.")
    if not entry.compute_units:
        raise ConfigError(f"{key}.compute_units", "is empty. Fill it in, or leave it out.")
    for units in entry.compute_units:
        choose(f"{key}.compute_units", units, COMPUTE_UNITS, "a set of compute units")

    counts = entry.threads if isinstance(entry.threads, list) else [entry.threads or threads]
    fixed = entry.model_dump(include=set(OPTIONS) - {"threads", "compute_units"})
    backends = []
    for count, units in itertools.product(counts, entry.compute_units):
        name = entry.name or runtime
        name += f"-{units}" if len(entry.compute_units) > 1 else ""
        name += f"-t{count}" if len(counts) > 1 else ""
        options = BackendOptions(runtime, threads=count, compute_units=units, **fixed)
        backends.append(Backend(name, options, entry.required, _interpreter(entry, project)))
    return backends


def _interpreter(entry: BackendConfig, project: Project) -> Interpreter | None:
    """It need not exist: a config can serve several hosts, and there the row is `unavailable`."""
    if entry.python is None:
        return None
    path = project.locate(entry.python)
    return Interpreter(path / "bin" / "python" if path.is_dir() else path)
