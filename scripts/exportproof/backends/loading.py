"""Open an artifact on a runtime, and feed it. It needs only numpy, like the backends."""

import platform
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import numpy as np

from exportproof import parts, registry
from exportproof.arrays import Array, Arrays, load_arrays
from exportproof.backends.protocol import Session
from exportproof.errors import ExportproofError, UnavailableError, not_installed
from exportproof.records.runs import BackendOptions, Port


@dataclass(frozen=True)
class Feed:
    """Where one of an artifact's inputs comes from."""

    stored: str  # its name in the fixture
    dtype: str | None = None  # None: as it is stored
    needs_rank: bool = False  # it is declared as [1], so a bare number has to become that


def require_system(runtime: str) -> None:
    system = registry.RUNTIMES[runtime].system
    if system not in (None, platform.system()):
        needed = "macOS" if system == "Darwin" else system
        raise UnavailableError(f"{runtime} needs {needed}, and this host runs {platform.system()}.")


def import_backend(runtime: str) -> ModuleType:
    """Only the lack of the runtime itself is `unavailable`. A broken install is an error."""
    require_system(runtime)
    entry = registry.RUNTIMES[runtime]
    try:
        return parts.module(entry.module)
    except ModuleNotFoundError as error:
        if error.name in entry.imports:
            raise UnavailableError(not_installed(error.name)) from None
        raise


def open_session(port: Port, options: BackendOptions) -> Session:
    return import_backend(options.runtime).load(port, options)


def read_inputs(file: Path, feeds: Mapping[str, Feed]) -> dict[str, Array]:
    return fed(load_arrays(file), feeds)


def fed(stored: Arrays, feeds: Mapping[str, Feed]) -> dict[str, Array]:
    return {name: cast(name, stored[f.stored], f.dtype, f.needs_rank) for name, f in feeds.items()}


def cast(name: str, array: Array, dtype: str | None, needs_rank: bool) -> Array:
    """To the declared type. Whole numbers must survive it, or the port would get other inputs."""
    with np.errstate(over="ignore", invalid="ignore"):
        result = array.astype(dtype or array.dtype)
    exact = array.dtype.kind in "biu" or result.dtype.kind in "biu"
    if exact and not np.array_equal(result, array):
        raise ExportproofError(
            f'The input "{name}" is {dtype}, which cannot hold its {array.dtype} values.'
        )
    return result.reshape(1) if needs_rank and result.ndim == 0 else result
