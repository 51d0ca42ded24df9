"""The ops, by family. Importing a family enters its ops in the table."""

from exportproof.executors.onnx_mlx.ops import (  # noqa: F401
    activations,
    attention,
    control,
    convolution,
    elementwise,
    generators,
    indexing,
    linear,
    microsoft,
    microsoft_attention,
    normalisation,
    pooling,
    quantisation,
    recurrent,
    reductions,
    resampling,
    shapes,
    spectral,
)
from exportproof.executors.onnx_mlx.ops.table import NEWEST_OPSET, OPS, Op

__all__ = ["NEWEST_OPSET", "OPS", "Op"]
