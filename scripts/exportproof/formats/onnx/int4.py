"""Weight-only int4: linear layers become onnxruntime's MatMulNBits, and activations stay FP32.

An embedding that is tied to a linear layer reads that layer's blocks, so the table is stored
once. Any other becomes int8 rows: it may hold positions, which four bits would blur.

At four bits a tied table can cost more accuracy than all the other layers together, so it gets
a second four for what the first left over. onnxruntime's own 8-bit product either rounds the
activations, or is 40 times slower on a token.
"""

from collections.abc import Collection, Sequence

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
from exportproof.formats.selectors import require_compression

DOMAIN = "com.microsoft"
BLOCK = 32  # inputs that share a scale and a zero point
TOP = 15


def to_int4(model: ir.Model, kept: Collection[ir.Node]) -> None:
    layers = without_kept(layers_of(model.graph), kept)
    has_products = not all(layer.is_lookup for layer in layers)
    require_compression(has_products, nothing_to_quantise("linear layer", "int4", kept))
    quantise(model, layers)


def quantise(model: ir.Model, layers: Sequence[Layer]) -> None:
    model.opset_imports[DOMAIN] = 1
    rewriter = Rewriter(model.graph)
    heads = {it: head for it in layers for head in layers if _is_head(head, it)}
    doubled = {head.name for head in heads.values()}
    for layer in layers:
        if layer.is_lookup and layer not in heads:
            rewriter.replace(layer, lookup(rewriter, layer))
            continue
        owner = heads.get(layer, layer)
        stored = rewriter.store(owner, _encode_twice if owner.name in doubled else _encode)
        read = _rows if layer.is_lookup else _product
        result = read(rewriter, layer, *stored[:3])
        if stored[3:]:
            (result,) = rewriter.emit(layer, "Add", result, read(rewriter, layer, *stored[3:]))
        rewriter.replace(layer, result)


def _is_head(layer: Layer, table: Layer) -> bool:
    is_tied = table.is_lookup and layer.weight is table.weight and not layer.is_lookup
    return is_tied and np.array_equal(layer.matrix.T, table.matrix)


def _rows(rewriter: Rewriter, layer: Layer, *stored: ir.Value) -> ir.Value:
    def integers(*values: int) -> ir.Value:
        return rewriter.emit(layer, "Constant", value=ir.tensor(np.array(values, np.int64)))[0]

    (table,) = rewriter.emit(layer, "Reshape", stored[0], integers(0, -1))
    operands = (table, layer.input, *stored[1:])
    (rows,) = rewriter.emit(
        layer, "GatherBlockQuantized", *operands, domain=DOMAIN, bits=4, block_size=BLOCK
    )
    if (width := layer.matrix.shape[1]) % BLOCK:
        (rows,) = rewriter.emit(layer, "Slice", rows, integers(0), integers(width), integers(-1))
    return rows


def _product(rewriter: Rewriter, layer: Layer, *stored: ir.Value) -> ir.Value:
    inputs, outputs = layer.matrix.shape
    layout = {"K": inputs, "N": outputs, "bits": 4, "block_size": BLOCK}
    operands = (layer.input, *stored)
    return rewriter.emit(layer, "MatMulNBits", *operands, results=1, domain=DOMAIN, **layout)[0]


def _encode(matrix: Array) -> dict[str, Array]:
    return _rounded(_blocks(matrix))


def _encode_twice(matrix: Array) -> dict[str, Array]:
    blocks = _blocks(matrix)
    first = _rounded(blocks)
    return first | {f"rest_{name}": part for name, part in _rounded(blocks).items()}


def _blocks(matrix: Array) -> Array:
    """A copy, with each output's weights in blocks, the last of them filled up with zeros."""
    rows = np.pad(np.ascontiguousarray(matrix.T), [(0, 0), (0, -len(matrix) % BLOCK)])
    return rows.reshape(len(rows), -1, BLOCK)


def _rounded(blocks: Array) -> dict[str, Array]:
    """The nearest levels, their scales and their zero points. `blocks` is left with the error."""
    low, high = np.minimum(blocks.min(-1), 0), np.maximum(blocks.max(-1), 0)
    scales = high / TOP - low / TOP
    scales[scales == 0] = 1
    zeros = np.rint(-low / scales).clip(0, TOP)
    levels = np.rint(blocks / scales[..., None] + zeros[..., None]).clip(0, TOP)
    blocks -= (levels - zeros[..., None]) * scales[..., None]
    return {"int4": _packed(levels), "scale": scales, "zero": _packed(zeros)}


def _packed(levels: Array) -> Array:
    """Two to a byte along the last axis, the first in the low half."""
    nibbles = levels.astype(np.uint8)
    packed = nibbles[..., ::2].copy()
    packed[..., : levels.shape[-1] // 2] |= nibbles[..., 1::2] << 4
    return packed
