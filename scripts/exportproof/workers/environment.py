"""The environment that a backend's process starts with."""

import os
from pathlib import Path
from types import ModuleType

from exportproof import parts, registry
from exportproof.records.runs import BackendOptions

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)
ONE_THREAD = dict.fromkeys(THREAD_VARIABLES, "1")
# Loading and copying weights is mostly page faults, which huge pages spare. A timed process goes
# without, as the user's own program would.
HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}


def environment(options: BackendOptions, timed: bool) -> dict[str, str]:
    module = _module_of(options.runtime)
    threads = dict.fromkeys(THREAD_VARIABLES, str(options.threads))
    return {
        **({} if timed else HUGE_PAGES),
        **os.environ,
        **threads,
        **(module.environment() if module else {}),
    }


def preloads(runtime: str) -> tuple[Path, ...]:
    """The libraries that may stand in for a runtime's own. They change its results and speed."""
    if (module := _module_of(runtime)) is None:
        return ()
    users = os.environ.get("LD_PRELOAD", "").replace(":", " ").split()
    return (*map(Path, users), *module.libraries())


def _module_of(runtime: str) -> ModuleType | None:
    name = registry.RUNTIMES[runtime].environment
    return parts.module(name) if name else None
