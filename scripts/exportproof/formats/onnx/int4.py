"""Weight-only int4: linear layers become onnxruntime's MatMulNBits, and activations stay FP32.

An embedding that is tied to a linear layer reads that layer's blocks, so the table is stored
once. Any other becomes int8 rows: it may hold positions, which four bits would blur.
"""

from collections.abc import Collection

import numpy as np
import onnx_ir as ir

from exportproof.arrays import Array
from exportproof.formats.onnx.int8 import lookup
from exportproof.formats.onnx.layers import (
    Layer,
    Rewriter,
    layers_of,
    nothing_to_quantise,
    without_kept,
)

DOMAIN = "com.microsoft"
BLOCK = 32  # inputs that share a scale and a zero point
TOP = 15


def to_int4(model: ir.Model, kept: Collection[ir.Node]) -> None:
    layers = without_kept(layers_of(model.graph), kept)
    if all(layer.is_lookup for layer in layers):
        raise nothing_to_quantise("linear layer", "int4", kept)
    model.opset_imports[DOMAIN] = 1
    rewriter = Rewriter(model.graph)
    for layer in layers:
        if not layer.is_lookup:
            result = _product(rewriter, layer)
        elif head := next((other for other in layers if _is_head(other, layer)), None):
            result = _tied_lookup(rewriter, layer, head)
        else:
            result = lookup(rewriter, layer)
        rewriter.replace(layer, result)


def _is_head(layer: Layer, table: Layer) -> bool:
    is_tied = layer.weight is table.weight and not layer.is_lookup
    return is_tied and np.array_equal(layer.matrix.T, table.matrix)


def _tied_lookup(rewriter: Rewriter, layer: Layer, head: Layer) -> ir.Value:
    def integers(*values: int) -> ir.Value:
        return rewriter.emit(layer, "Constant", value=ir.tensor(np.array(values, np.int64)))[0]

    blocks, scales, zeros = rewriter.store(head, _encode)
    (table,) = rewriter.emit(layer, "Reshape", blocks, integers(0, -1))
    operands = (table, layer.input, scales, zeros)
    (rows,) = rewriter.emit(
        layer, "GatherBlockQuantized", *operands, domain=DOMAIN, bits=4, block_size=BLOCK
    )
    if (width := layer.matrix.shape[1]) % BLOCK:
        (rows,) = rewriter.emit(layer, "Slice", rows, integers(0), integers(width), integers(-1))
    return rows


def _product(rewriter: Rewriter, layer: Layer) -> ir.Value:
    inputs, outputs = layer.matrix.shape
    operands = (layer.input, *rewriter.store(layer, _encode))
    layout = {"K": inputs, "N": outputs, "bits": 4, "block_size": BLOCK}
    return rewriter.emit(layer, "MatMulNBits", *operands, results=1, domain=DOMAIN, **layout)[0]


def _encode(matrix: Array) -> dict[str, Array]:
    """Each output's weights in blocks, the last of them filled up with zeros."""
    rows = np.pad(np.ascontiguousarray(matrix.T), [(0, 0), (0, -len(matrix) % BLOCK)])
    blocks = rows.reshape(len(rows), -1, BLOCK)
    low, high = np.minimum(blocks.min(-1), 0), np.maximum(blocks.max(-1), 0)
    scales = high / TOP - low / TOP
    scales[scales == 0] = 1
    zeros = np.rint(-low / scales).clip(0, TOP)
    blocks /= scales[..., None]
    blocks += zeros[..., None]
    levels = np.rint(blocks, out=blocks).clip(0, TOP, out=blocks)
    return {"int4": _packed(levels), "scale": scales, "zero": _packed(zeros)}


def _packed(levels: Array) -> Array:
    """Two to a byte along the last axis, the first in the low half."""
    nibbles = levels.astype(np.uint8)
    packed = nibbles[..., ::2].copy()
    packed[..., : levels.shape[-1] // 2] |= nibbles[..., 1::2] << 4
    return packed
