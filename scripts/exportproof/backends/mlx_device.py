"""The device that MLX computes on: how it is set up, and what a row says of it."""

import ctypes
import os
import sys
from collections.abc import Mapping
from importlib.metadata import version

import mlx.core as mx

from exportproof.records.runs import Placement

# On the CPU, MLX keeps only 32 MB of freed buffers, and a call pays page faults for all the rest.
CPU_CACHE_BYTES = 512 * 2**20
NO_OPENBLAS = (
    "reference BLAS from the MLX wheel, which is many times slower than OpenBLAS. Install that "
    "(apt install libopenblas0-pthread, or dnf install openblas-threads), and it will be used"
)


def prepare(device: mx.Device) -> None:
    if device == mx.cpu:
        mx.set_cache_limit(CPU_CACHE_BYTES)


def placement_on(
    device: mx.Device, details: Mapping[str, str], nodes: Mapping[str, int]
) -> Placement:
    """`nodes` are counted by MLX's word for their device: cpu or gpu."""
    details = {**details, "mlx": version("mlx"), "blas": _blas()}
    warnings: tuple[str, ...] = ()
    if device == mx.gpu:
        details["gpu"] = str(mx.device_info(device).get("device_name", "unknown"))
        details["tf32"] = "off" if os.environ.get("MLX_ENABLE_TF32") == "0" else "allowed"
        if details["tf32"] != "off":
            warnings = ("MLX may have used TF32 for FP32 products. Set MLX_ENABLE_TF32=0.",)
    gpu = "Metal GPU" if mx.metal.is_available() else "CUDA GPU"
    names = {"cpu": "CPU", "gpu": gpu}
    return Placement(
        device=names[device.type.name],
        evidence="measured",
        nodes={names[kind]: count for kind, count in nodes.items()},
        details=details,
        warnings=warnings,
    )


def _blas() -> str:
    """The library that MLX's products resolve to: the loader's answer, not what we asked for."""
    if sys.platform == "darwin":
        return "Accelerate"
    # The process's global symbols come before those of the libraries that MLX links.
    process = ctypes.CDLL(None)
    if not hasattr(process, "cblas_sgemm"):
        return NO_OPENBLAS
    provider = _library_of(process, "cblas_sgemm")
    if hasattr(process, "openblas_get_config") and "openblas" in provider:
        process.openblas_get_config.restype = ctypes.c_char_p
        return " ".join(process.openblas_get_config().decode().split()[:2])
    return provider.rpartition("/")[2]


def _library_of(process: ctypes.CDLL, symbol: str) -> str:
    info = (ctypes.c_char_p * 4)()  # a Dl_info: four pointers, the first to the file's name
    process.dladdr(ctypes.cast(process[symbol], ctypes.c_void_p), info)
    return os.fsdecode(info[0] or b"unknown")
