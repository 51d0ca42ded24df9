"""OpenBLAS for MLX on Linux, whose wheel bundles the reference BLAS, which is many times slower.

SciPy's wheel has an OpenBLAS, but with a prefix on its names, so a preload would change nothing.
Instead, MLX's calls are pointed at it once MLX is loaded. numpy's copy takes 64-bit integers, which
MLX does not pass, and the makers of scipy-openblas32 ask that nobody depend on it.
"""

import ctypes
import functools
import os
import platform
import sys
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path

from exportproof.backends.mlx_linking import Slots, file_of

OFFERED = "EXPORTPROOF_BLAS"  # a path on each line, as a backend's own Python may have no SciPy
PRODUCTS = ("cblas_sgemm", "cblas_dgemm", "cblas_cgemm")
# Debian and Ubuntu, then Fedora, whose plain library is single-threaded.
SYSTEM_NAMES = ("libopenblas.so.0", "libopenblasp.so.0", "libopenblas.so")
REFERENCE = (
    "reference BLAS from the MLX wheel, which is many times slower than OpenBLAS. Install that "
    "(pip install scipy, or apt install libopenblas0-pthread), and it will be used"
)


def environment() -> dict[str, str]:
    return {OFFERED: "\n".join(map(str, libraries()))}


def libraries() -> list[Path]:
    """The files that may hold an OpenBLAS, the best first: SciPy's, then the system's."""
    if sys.platform != "linux":
        return []
    scipy = PathFinder.find_spec("scipy")
    packages = (scipy and scipy.submodule_search_locations) or []
    bundled = (f for p in packages for f in Path(f"{p}.libs").glob("libscipy_openblas-*.so"))
    system = (folder / name for folder in _system_folders() for name in SYSTEM_NAMES)
    return [*sorted(bundled), *[file for file in system if os.path.isfile(file)][:1]]  # noqa: PTH113


@functools.cache
def adopt() -> str:
    """Give MLX the best BLAS that loads, and name the one that its products now go to."""
    import mlx.core as mx

    if sys.platform == "darwin":
        return "Accelerate"
    core = Path(mx.__file__)
    slots = Slots(core.parent / "lib" / "libmlx.so", PRODUCTS)
    product = slots.function(PRODUCTS[0])
    if product is None:  # MLX is not from its wheel, and has the BLAS that it was built with
        scopes = (ctypes.CDLL(None), ctypes.CDLL(str(core)))
        found = (_name(file_of(s[PRODUCTS[0]])) for s in scopes if hasattr(s, PRODUCTS[0]))
        return next(found, "unknown")
    for file in [*os.environ.get(OFFERED, "").splitlines(), *map(str, libraries())]:
        if _name(file_of(product)) != REFERENCE:  # so one that the user preloaded stays
            break
        with suppress(OSError, AttributeError):
            library, prefix, configuration = _open_openblas(file)
            if "USE64BITINT" not in configuration:
                slots.fill({name: library[prefix + name] for name in PRODUCTS})
    return _name(file_of(product))


def _name(file: Path) -> str:
    if file.name.startswith("libblas-") and file.parent.name.startswith("mlx"):
        return REFERENCE
    with suppress(OSError, AttributeError):
        _, prefix, configuration = _open_openblas(str(file))
        return " ".join(configuration[:2]) + (" from SciPy" if prefix else "")
    return file.name


def _open_openblas(file: str) -> tuple[ctypes.CDLL, str, list[str]]:
    """The library, the prefix on its names, and its words for its name, version and build."""
    library = ctypes.CDLL(file)
    prefix = "scipy_" if hasattr(library, "scipy_openblas_get_config") else ""
    describe = library[f"{prefix}openblas_get_config"]
    describe.restype = ctypes.c_char_p
    return library, prefix, describe().decode().split()


def _system_folders() -> list[Path]:
    chosen = [Path(entry) for entry in os.environ.get("LD_LIBRARY_PATH", "").split(":")]
    return [
        *(folder for folder in chosen if folder.is_absolute()),
        Path(f"/usr/lib/{platform.machine()}-linux-gnu"),
        Path("/usr/lib64"),
        Path("/usr/lib"),
        Path("/usr/local/lib"),
        Path(sys.base_prefix, "lib"),  # conda
    ]
