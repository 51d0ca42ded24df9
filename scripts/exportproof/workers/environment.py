"""The environment that a backend's process starts with."""

import os
from pathlib import Path

from exportproof import parts, registry
from exportproof.records.runs import BackendOptions

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)
# Loading and copying weights is mostly page faults, which huge pages spare. A timed process goes
# without, as the user's own program would.
HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}


def environment(options: BackendOptions, timed: bool) -> dict[str, str]:
    threads = dict.fromkeys(THREAD_VARIABLES, str(options.threads))
    return {
        **({} if timed else HUGE_PAGES),
        **os.environ,
        **threads,
        **_of_runtime(options.runtime),
    }


def preloads(runtime: str) -> tuple[Path, ...]:
    """The system's libraries that a runtime is given. They change its results and its speed."""
    return tuple(
        Path(name) for name in _of_runtime(runtime).get("LD_PRELOAD", "").split(":") if name
    )


def _of_runtime(runtime: str) -> dict[str, str]:
    module = registry.RUNTIMES[runtime].environment
    return parts.module(module).environment() if module else {}
