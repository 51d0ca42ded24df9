"""What an entry of the registry says of a task, a format or a runtime.

Modules are named, relative to the package, and not imported: a step loads only those that it uses.
"""

import importlib
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import ModuleType
from typing import Literal

ANY_TASK = "tensors"  # the task of a model that no other task claims
CHECKPOINT = "checkpoint"  # the format, and the name, of the source itself as an artifact
HANDWRITTEN = "python"  # the format of a port that is a function of the user's
MAIN = "main"  # the graph of an artifact that has only one
ENCODER, DECODER, WITH_PAST = "encoder", "decoder", "decoder_with_past"  # of one that generates


def module(name: str) -> ModuleType:
    return importlib.import_module(f"exportproof.{name}")


class _StandIn(ModuleType):
    def __getattr__(self, name: str) -> type:
        if name.startswith("_"):
            raise AttributeError(name)
        return object  # for `from … import …`


@contextmanager
def without(unused: Iterable[str]) -> Iterator[None]:
    """Have imports find empty modules in place of these, which are slow.

    Only a process with one job may: any other could go on to use the parts that need them.
    """
    spared = [name for name in unused if name not in sys.modules]
    sys.modules.update({name: _StandIn(name) for name in spared})
    try:
        yield
    finally:
        for name in spared:
            del sys.modules[name]


@dataclass(frozen=True)
class Option:
    """A config key that only some tasks or runtimes take."""

    kind: Literal["count", "index", "integer", "share", "file"] | tuple[str, ...]  # or its choices
    default: object = None
    sweep: str | None = None  # a list gives a backend for each value, named with this before it
    is_exported: bool = True  # False: no file depends on it, so a change exports nothing again


@dataclass(frozen=True)
class Entry:
    module: str  # or a package
    packages: tuple[str, ...] = ()  # whose versions decide its results; the main one first

    @property
    def code(self) -> tuple[str, ...]:
        """What a key covers of it, with all that those modules import."""
        return (self.module,)


@dataclass(frozen=True, kw_only=True)
class TaskEntry(Entry):
    name: str  # of its class
    options: Mapping[str, Option] = field(default_factory=dict)
    limits: Mapping[str, float] = field(default_factory=dict)  # gates, unless the user sets them
    generates: bool = False  # its class is a `Generator`
    # For the config that `init` writes: a name for the cases and their form; a length and its unit.
    cases: tuple[str, str] = ("inputs/", "one .npz a case, keyed by forward()'s argument names")
    length: tuple[int, str] | None = None


@dataclass(frozen=True, kw_only=True)
class FormatEntry(Entry):
    """formats/protocol.py lists the modules of its package."""

    suffixes: tuple[str, ...]  # the first is that of an export
    precisions: tuple[str, ...]  # the first is the default
    is_folder: bool = False
    imports: tuple[str, ...] = ()  # its exporter's slow ones
    forecasts: bool = False  # its inputs, so that a fixture can be made beside the export
    runtime: str = ""  # one that runs it on any host, so that it can be another file's reference
    graph: str = ""  # if it holds only weights: the format of the graph that we make with them
    keeps_fp32: tuple[str, ...] = ()  # the precisions that take `keep_fp32`
    # How its export of a model that generates holds the cache: as inputs and outputs; as state;
    # or in the runtime's own model, so that it is made from the checkpoint's files, with no trace.
    cache: Literal["inputs", "state", "own"] | None = None
    repair: str = ""  # the module that searches for `keep_fp32: auto`
    unsearched: tuple[str, ...] = ()  # the precisions that take only a list

    def searches(self, precision: str) -> bool:
        return bool(self.repair) and precision in {*self.keeps_fp32} - {*self.unsearched}

    def part(self, name: str) -> ModuleType:
        return module(f"{self.module}.{name}")


@dataclass(frozen=True, kw_only=True)
class RuntimeEntry(Entry):
    """backends/protocol.py says what its module provides."""

    formats: tuple[str, ...]
    imports: tuple[str, ...] = ()  # without one of these, the runtime is unavailable
    unused: tuple[str, ...] = ()  # slow modules that those import, and that a worker goes without
    options: Mapping[str, Option] = field(default_factory=dict)
    needs: Literal["source", "checkpoint"] | None = None  # the model itself, or its files
    system: str | None = None  # the only OS that has it
    # A module with the `environment()` that its process gets, and the `libraries()` in its key.
    environment: str | None = None
    tracer: str | None = None  # a module of diagnose/tracers, which shows its inner values
    screened_by: str | None = None  # the runtime that finds its rows' hazards, in its place
    has_optimiser: bool = False  # which could hide a fault, so rows also run with `optimise` off
    has_profiler: bool = False  # its module has `profile`
    method: str = ""  # a sentence for the methods section

    @property
    def code(self) -> tuple[str, ...]:
        return (self.module, self.environment) if self.environment else (self.module,)
