"""Dynamic int8: weights are stored as integers, and activations are quantised on each call.

The nodes are those of onnxruntime's `quantize_dynamic`, which its optimiser knows how to fuse.
That tool itself drops each node's source module, and would tie exports to the runtime's version.
Convolutions stay in FP32.
"""

from collections.abc import Collection, Sequence
from functools import partial

import numpy as np
import onnx_ir as ir

from exportproof.arrays import Array
from exportproof.formats.onnx.layers import (
    Layer,
    Rewriter,
    layers_of,
    nothing_to_quantise,
    without_kept,
)
from exportproof.formats.selectors import require_compression

# Without VNNI, x86 sums pairs of uint8 × int8 products in 16 bits. Seven-bit weights cannot
# saturate that sum, so the file gives the same answers on every CPU.
PRODUCT_LEVELS = 63
TABLE_LEVELS = 127
FP32 = int(ir.DataType.FLOAT)


def to_int8(model: ir.Model, kept: Collection[ir.Node]) -> None:
    layers = without_kept(layers_of(model.graph), kept)
    refusal = nothing_to_quantise("linear layer or embedding", "dynamic int8", kept)
    require_compression(bool(layers), refusal)
    quantise(model, layers)


def quantise(model: ir.Model, layers: Sequence[Layer]) -> None:
    rewriter = Rewriter(model.graph)
    activations: dict[ir.Value | None, tuple[ir.Value, ...]] = {}
    for layer in layers:
        if layer.is_lookup:
            rewriter.replace(layer, lookup(rewriter, layer))
            continue
        if (x := layer.input) not in activations:
            activations[x] = rewriter.emit(layer, "DynamicQuantizeLinear", x, results=3)
        rewriter.replace(layer, _product(rewriter, layer, *activations[x]))


def _product(
    rewriter: Rewriter, layer: Layer, x: ir.Value, x_scale: ir.Value, x_zero: ir.Value
) -> ir.Value:
    integers, scales = rewriter.store(layer, partial(_encode, axis=0, levels=PRODUCT_LEVELS))
    (sums,) = rewriter.emit(layer, "MatMulInteger", x, integers, x_zero)
    (sums,) = rewriter.emit(layer, "Cast", sums, to=FP32)
    (scale,) = rewriter.emit(layer, "Mul", x_scale, scales)
    return rewriter.emit(layer, "Mul", sums, scale)[0]


def lookup(rewriter: Rewriter, layer: Layer) -> ir.Value:
    integers, scales = rewriter.store(layer, partial(_encode, axis=1, levels=TABLE_LEVELS))
    (rows,) = rewriter.emit(layer, "Gather", integers, layer.input)
    (rows,) = rewriter.emit(layer, "Cast", rows, to=FP32)
    (scale,) = rewriter.emit(layer, "Gather", scales, layer.input)
    return rewriter.emit(layer, "Mul", rows, scale)[0]


def _encode(matrix: Array, axis: int, levels: int) -> dict[str, Array]:
    """Symmetric integers, with one scale for each column (axis 0) or row (axis 1)."""
    scales = np.abs(matrix).max(axis, keepdims=axis == 1) / np.float32(levels)
    scales[scales == 0] = 1
    return {"int8": np.rint(matrix / scales).astype(np.int8, order="C"), "scale": scales}
