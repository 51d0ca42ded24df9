"""The device that MLX computes on: how it is set up, and what a row says of it."""

import os
from collections.abc import Mapping
from importlib.metadata import version

import mlx.core as mx

from exportproof.backends import mlx_blas
from exportproof.records.runs import Placement

# On the CPU, MLX keeps only 32 MB of freed buffers, and a call pays page faults for all the rest.
CPU_CACHE_BYTES = 512 * 2**20


def prepare(device: mx.Device) -> None:
    """Call it before MLX computes anything."""
    mlx_blas.adopt()
    if device == mx.cpu:
        mx.set_cache_limit(CPU_CACHE_BYTES)


def placement_on(
    device: mx.Device, details: Mapping[str, str], nodes: Mapping[str, int]
) -> Placement:
    """`nodes` are counted by MLX's word for their device: cpu or gpu."""
    details = {**details, "mlx": version("mlx"), "blas": mlx_blas.adopt()}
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
