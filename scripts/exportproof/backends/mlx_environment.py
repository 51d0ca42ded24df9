"""What a process must be started with before it imports MLX. This module imports no runtime."""

import os
import platform
import sys
from pathlib import Path

# TF32 keeps 10 of FP32's 23 mantissa bits, and MLX uses it where the GPU has it.
NO_TF32 = {"MLX_ENABLE_TF32": "0"}
# Debian and Ubuntu, then Fedora, whose plain library is single-threaded.
OPENBLAS_NAMES = ("libopenblas.so.0", "libopenblasp.so.0", "libopenblas.so")


def environment() -> dict[str, str]:
    """The variables to set for a fresh worker that runs MLX."""
    variables = dict(NO_TF32)
    if sys.platform == "linux" and (library := find_openblas(_library_folders())):
        # The Linux wheel links its own reference BLAS, so only a preload takes precedence.
        preloaded = os.environ.get("LD_PRELOAD", "").replace(":", " ").split()
        variables["LD_PRELOAD"] = ":".join(dict.fromkeys([*preloaded, str(library)]))
    return variables


def find_openblas(folders: list[Path]) -> Path | None:
    for folder in folders:
        # The loader splits LD_PRELOAD at spaces and colons, and has no way to escape them.
        if " " in str(folder) or ":" in str(folder):
            continue
        for name in OPENBLAS_NAMES:
            if (folder / name).is_file():
                return folder / name
    return None


def _library_folders() -> list[Path]:
    chosen = [Path(entry) for entry in os.environ.get("LD_LIBRARY_PATH", "").split(":")]
    return [
        *(folder for folder in chosen if folder.is_absolute()),
        Path(f"/usr/lib/{platform.machine()}-linux-gnu"),
        Path("/usr/lib64"),
        Path("/usr/lib"),
        Path("/usr/local/lib"),
        Path(sys.base_prefix, "lib"),  # conda
    ]
