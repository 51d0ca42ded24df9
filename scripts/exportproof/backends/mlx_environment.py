"""What a process must be started with before it imports MLX. This module imports no runtime."""

from exportproof.backends import mlx_blas
from exportproof.backends.mlx_blas import libraries

__all__ = ["NO_TF32", "environment", "libraries"]

# TF32 keeps 10 of FP32's 23 mantissa bits, and MLX uses it where the GPU has it.
NO_TF32 = {"MLX_ENABLE_TF32": "0"}


def environment() -> dict[str, str]:
    """The variables to set for a fresh worker that runs MLX."""
    return NO_TF32 | mlx_blas.environment()
