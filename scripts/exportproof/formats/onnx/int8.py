"""Dynamic int8: weights are stored as integers, and activations are quantised on each call.

The nodes are those of onnxruntime's `quantize_dynamic`, which its optimiser knows how to fuse.
That tool itself drops each node's source module, and would tie exports to the runtime's version.
Convolutions stay in FP32.
"""

from typing import Any

import numpy as np
import onnx_ir as ir

from exportproof.arrays import Array
from exportproof.errors import ExportproofError

# Without VNNI, x86 sums pairs of uint8 × int8 products in 16 bits. Seven-bit weights cannot
# saturate that sum, so the file gives the same answers on every CPU.
PRODUCT_LEVELS = 63
TABLE_LEVELS = 127


def to_int8(model: ir.Model) -> None:
    quantiser = _Quantiser(model.graph)
    for node in list(model.graph):
        quantiser.rewrite(node)
    if not quantiser.weights:
        raise ExportproofError(
            "This model has no linear layer or embedding for dynamic int8 to quantise, so the "
            "file would be FP32 under another name. Use precision: fp32 or fp16."
        )


def _matrix(value: ir.Value | None) -> Array | None:
    """The value, if it is a constant and finite FP32 matrix, or the transpose of one."""
    if value is None:
        return None
    if (tensor := ir.convenience.get_const_tensor(value)) is not None:
        array = tensor.numpy()
        fits = array.dtype == np.float32 and array.ndim == 2 and np.isfinite(array).all()
        return array if fits and array.size else None
    node = value.producer()
    if node and node.op_type == "Transpose" and node.attributes.get_ints("perm", (1, 0))[0] == 1:
        matrix = _matrix(node.inputs[0])
        return None if matrix is None else matrix.T
    return None


class _Quantiser:
    def __init__(self, graph: ir.Graph) -> None:
        self.graph = graph
        self.weights: dict[str, tuple[ir.Value, ir.Value]] = {}
        self.activations: dict[ir.Value | None, tuple[ir.Value, ...]] = {}

    def rewrite(self, node: ir.Node) -> None:
        if node.op_type in ("MatMul", "Gemm"):
            result = self._product(node)
        elif node.op_type == "Gather" and node.attributes.get_int("axis", 0) == 0:
            result = self._lookup(node)
        else:
            return
        if result is not None:
            old = node.outputs[0]
            result.name, result.type, result.shape = old.name, old.type, old.shape
            old.replace_all_uses_with(result, replace_graph_outputs=True)
            self.graph.remove(node, safe=True)

    def _product(self, node: ir.Node) -> ir.Value | None:
        x, weight, bias = (*node.inputs, None)[:3]
        attributes = node.attributes
        scaled = {attributes.get_float("alpha", 1.0), attributes.get_float("beta", 1.0)} != {1.0}
        if (matrix := _matrix(weight)) is None or scaled or attributes.get_int("transA"):
            return None
        assert weight is not None
        name = f"{weight.name}_columns"
        if attributes.get_int("transB"):
            name, matrix = f"{name}_transposed", matrix.T
        integers, scales = self._store(name, matrix, 0, PRODUCT_LEVELS)
        if x not in self.activations:
            self.activations[x] = self._emit(node, "DynamicQuantizeLinear", x, results=3)
        x_integers, x_scale, x_zero = self.activations[x]
        (sums,) = self._emit(node, "MatMulInteger", x_integers, integers, x_zero)
        (sums,) = self._emit(node, "Cast", sums, to=int(ir.DataType.FLOAT))
        (scale,) = self._emit(node, "Mul", x_scale, scales)
        (result,) = self._emit(node, "Mul", sums, scale)
        return result if bias is None else self._emit(node, "Add", result, bias)[0]

    def _lookup(self, node: ir.Node) -> ir.Value | None:
        table, indices = node.inputs
        if table is None or (matrix := _matrix(table)) is None:
            return None
        integers, scales = self._store(f"{table.name}_rows", matrix, 1, TABLE_LEVELS)
        (rows,) = self._emit(node, "Gather", integers, indices)
        (rows,) = self._emit(node, "Cast", rows, to=int(ir.DataType.FLOAT))
        (scale,) = self._emit(node, "Gather", scales, indices)
        return self._emit(node, "Mul", rows, scale)[0]

    def _store(self, name: str, matrix: Array, axis: int, levels: int) -> tuple[ir.Value, ir.Value]:
        """Symmetric integers, with one scale for each column (axis 0) or row (axis 1)."""
        if name not in self.weights:
            scales = np.abs(matrix).max(axis, keepdims=axis == 1) / np.float32(levels)
            scales[scales == 0] = 1
            integers = np.rint(matrix / scales).astype(np.int8, order="C")
            self.weights[name] = (
                self._constant(f"{name}_int8", integers),
                self._constant(f"{name}_scale", scales),
            )
        return self.weights[name]

    def _constant(self, name: str, array: Array) -> ir.Value:
        tensor = ir.tensor(array, name=name)
        value = ir.val(name, tensor.dtype, array.shape, const_value=tensor)
        self.graph.register_initializer(value)
        return value

    def _emit(
        self, origin: ir.Node, op: str, *inputs: ir.Value | None, results: int = 1, **attrs: Any
    ) -> tuple[ir.Value, ...]:
        metadata = dict(origin.metadata_props)
        node = ir.node(op, inputs, attrs, num_outputs=results, metadata_props=metadata)
        self.graph.insert_before(origin, node)
        return tuple(node.outputs)
