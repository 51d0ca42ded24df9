"""The config's backends: a runtime and its settings, under a name."""

import itertools
from dataclasses import dataclass

from exportproof.config.paths import Project
from exportproof.config.problems import ConfigError, choose
from exportproof.config.schema import BackendConfig
from exportproof.parts import HANDWRITTEN, RuntimeEntry
from exportproof.records.runs import BackendOptions
from exportproof.registry import RUNTIMES
from exportproof.workers.specs import Interpreter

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
    if not any(backend.takes(HANDWRITTEN) for backend in backends):
        backends.append(Backend(HANDWRITTEN, BackendOptions.of(HANDWRITTEN, threads)))
    return backends


def _resolve(key: str, entry: BackendConfig, threads: int, project: Project) -> list[Backend]:
    """One backend or, where an option such as `threads` is a list, one for each value."""
    written = entry.runtime or entry.name
    if written is None:
        raise ConfigError(key, f"needs a `runtime`: one of {', '.join(RUNTIMES)}.")
    runtime = choose(key, written, RUNTIMES, "a runtime")
    declared, given = RUNTIMES[runtime].options, {"threads": [threads]}
    for option in entry.given(*OPTIONS):
        if option not in declared:
            takers = " and ".join(name for name, r in RUNTIMES.items() if option in r.options)
            raise ConfigError(f"{key}.{option}", f"does not apply to {runtime}, only to {takers}.")
        value = getattr(entry, option)
        given[option] = value if isinstance(value, list) else [value]
        if isinstance(choices := declared[option].kind, tuple):
            for word in given[option]:
                choose(f"{key}.{option}", str(word), choices, f"one that {runtime} takes")

    backends = []
    for values in itertools.product(*given.values()):
        chosen = dict(zip(given, values, strict=True))
        swept = (f"{declared[o].sweep}{v}" for o, v in chosen.items() if len(given[o]) > 1)
        name, options = (
            "-".join([entry.name or runtime, *swept]),
            BackendOptions.of(runtime, **chosen),
        )
        backends.append(Backend(name, options, entry.required, _interpreter(entry, project)))
    return backends


def _interpreter(entry: BackendConfig, project: Project) -> Interpreter | None:
    """It need not exist: a config can serve several hosts, and there the row is `unavailable`."""
    if entry.python is None:
        return None
    path = project.locate(entry.python)
    return Interpreter(path / "bin" / "python" if path.is_dir() else path)
