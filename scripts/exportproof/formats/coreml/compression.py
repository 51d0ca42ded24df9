"""Store an FP16 program's weights as int8, int4 or palettes. Activations stay FP16."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from coremltools._deps import _kmeans1d
from coremltools.converters.mil.mil import Operation, Program, types
from coremltools.converters.mil.mil.passes.pass_pipeline import PassPipeline, PassPipelineManager
from coremltools.optimize._utils import select_input_output_channel_axis
from coremltools.optimize.coreml import (
    OpLinearQuantizerConfig,
    OpPalettizerConfig,
    OptimizationConfig,
)

from exportproof.arrays import Array
from exportproof.formats.coreml.scopes import all_ops
from exportproof.formats.quiet import quiet
from exportproof.formats.selectors import require_compression

INT4_BLOCK = 32
_WEIGHTED_OPS = {"conv", "conv_transpose", "gather", "gru", "linear", "lstm", "matmul", "rnn"}


def _int8(weight: Operation) -> OpLinearQuantizerConfig:
    return OpLinearQuantizerConfig(dtype="int8", weight_threshold=0)


def _int4(weight: Operation) -> OpLinearQuantizerConfig:
    # coremltools would skip a weight that the blocks do not divide.
    input_axis, _ = select_input_output_channel_axis(weight)
    in_blocks = weight.outputs[0].shape[input_axis] % INT4_BLOCK == 0
    return OpLinearQuantizerConfig(
        dtype="int4",
        granularity="per_block" if in_blocks else "per_channel",
        block_size=INT4_BLOCK,
        weight_threshold=0,
    )


def _palette(bits: int, weight: Operation) -> OpPalettizerConfig:
    return OpPalettizerConfig("custom", lut_function=partial(_cluster, bits), weight_threshold=0)


def _cluster(bits: int, weight: Array) -> tuple[Array, Array]:
    """Exact k-means. coremltools' own mode needs scikit-learn, and a seed, for small weights."""
    # FP16 has only 65,536 bit patterns, so counting them replaces sorting the weights.
    patterns = weight.astype(np.float16).view(np.uint16).ravel()
    counts = np.bincount(patterns, minlength=2**16)
    present = np.flatnonzero(counts).astype(np.uint16)
    values = present.view(np.float16).astype(np.float64)
    found = _kmeans1d.cluster(values, min(2**bits, len(values)), weights=counts[present])
    palette = np.zeros(2**bits, weight.dtype)
    palette[: len(found.centroids)] = found.centroids
    index_of = np.zeros(2**16, np.uint8)
    index_of[present] = found.clusters
    return palette, index_of[patterns]


SCHEMES: dict[str, tuple[str, Callable[[Operation], Any]]] = {
    "int8": ("compression::linear_quantize_weights", _int8),
    "int4": ("compression::linear_quantize_weights", _int4),
    **{f"palette{n}": ("compression::palettize_weights", partial(_palette, n)) for n in (4, 6, 8)},
}


def compress(program: Program, precision: str, dtype: Any = types.fp16) -> None:
    """Compress the weights of that type in place. So those of ops kept in FP32 are left alone."""
    name, configure = SCHEMES[precision]
    configs = {op.name: configure(op) for op in all_ops(program) if _is_weight(op, dtype)}
    pipeline = PassPipeline([name])
    pipeline.set_options(name, {"config": OptimizationConfig(op_name_configs=configs)})
    with quiet():
        PassPipelineManager.apply_pipeline(program, pipeline)
    require_compression(
        any(op.op_type.startswith("constexpr_") for op in all_ops(program)),
        f"This model has no FP16 weight to store as {precision}, so the package would not be "
        "what its name says. Use precision: fp16, or keep fewer ops in FP32.",
    )


def _is_weight(op: Operation, dtype: Any) -> bool:
    """Whether to compress it. coremltools goes by size, which takes in long biases and masks."""
    if op.op_type != "const":
        return False
    value = op.outputs[0]
    return (
        value.dtype == dtype
        and value.rank >= 2
        and bool(value.child_ops)
        and all(user.op_type in _WEIGHTED_OPS for user in value.child_ops)
        and bool(np.isfinite(value.val).all())
    )
