"""The nodes whose weights can be quantised, and the means to put other nodes in their place."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from exportproof.arrays import Array


@dataclass(frozen=True, eq=False)
class Layer:
    """A linear layer or an embedding."""

    node: ir.Node
    weight: ir.Value  # as it is stored; tied layers share it
    name: str  # of the matrix
    matrix: Array  # [inputs, outputs], or an embedding's [rows, width]

    @property
    def is_lookup(self) -> bool:
        return self.node.op_type == "Gather"

    @property
    def input(self) -> ir.Value | None:
        return self.node.inputs[1 if self.is_lookup else 0]


def layers_of(graph: ir.Graph) -> list[Layer]:
    return [layer for node in graph if (layer := _layer(node))]


def _layer(node: ir.Node) -> Layer | None:
    attributes = node.attributes
    if node.op_type == "Gather" and attributes.get_int("axis", 0) == 0:
        value, suffix = node.inputs[0], "rows"
    elif node.op_type in ("MatMul", "Gemm"):
        scaled = {attributes.get_float("alpha", 1.0), attributes.get_float("beta", 1.0)} != {1.0}
        if scaled or attributes.get_int("transA"):
            return None
        value, suffix = node.inputs[1], "columns"
    else:
        return None
    if value is None or not (found := _matrix(value)):
        return None
    weight, matrix = found
    if attributes.get_int("transB"):
        suffix, matrix = f"{suffix}_transposed", matrix.T
    return Layer(node, weight, f"{value.name}_{suffix}", matrix)


def _matrix(value: ir.Value | None) -> tuple[ir.Value, Array] | None:
    """What is stored, and the value: if that is a finite FP32 matrix, or the transpose of one."""
    if value is None:
        return None
    if (tensor := ir.convenience.get_const_tensor(value)) is not None:
        array = tensor.numpy()
        fits = array.dtype == np.float32 and array.ndim == 2 and np.isfinite(array).all()
        return (value, array) if fits and array.size else None
    node = value.producer()
    if node and node.op_type == "Transpose" and node.attributes.get_ints("perm", (1, 0))[0] == 1:
        found = _matrix(node.inputs[0])
        return found and (found[0], found[1].T)
    return None


def without_kept(layers: Sequence[Layer], kept: Collection[ir.Node]) -> list[Layer]:
    """Less the layers tied to a kept one too: a second copy would be both larger and worse."""
    weights = {layer.weight for layer in layers if layer.node in kept}
    return [layer for layer in layers if layer.weight not in weights]


def nothing_to_quantise(kinds: str, precision: str, kept: Collection[ir.Node]) -> str:
    outside, fewer = (" outside keep_fp32", ", or keep less") if kept else ("", "")
    return (
        f"This model has no {kinds}{outside} for {precision} to quantise, so the file would not "
        f"be what its name says. Use precision: fp32 or fp16{fewer}."
    )


class Rewriter:
    """Replaces layers by new nodes, which keep the source module of the old."""

    def __init__(self, graph: ir.Graph) -> None:
        self.graph = graph
        self._stored: dict[str, list[ir.Value]] = {}

    def store(self, layer: Layer, encode: Callable[[Array], dict[str, Array]]) -> list[ir.Value]:
        """The layer's matrix in another form, as initializers. Each matrix is stored once."""
        if layer.name not in self._stored:
            parts = encode(layer.matrix).items()
            self._stored[layer.name] = [self._constant(f"{layer.name}_{k}", a) for k, a in parts]
        return self._stored[layer.name]

    def emit(
        self,
        layer: Layer,
        op: str,
        *inputs: ir.Value | None,
        results: int = 1,
        domain: str = "",
        **attributes: Any,
    ) -> tuple[ir.Value, ...]:
        metadata = dict(layer.node.metadata_props)
        node = ir.node(
            op, inputs, attributes, domain=domain, num_outputs=results, metadata_props=metadata
        )
        self.graph.insert_before(layer.node, node)
        return tuple(node.outputs)

    def replace(self, layer: Layer, result: ir.Value) -> None:
        """Have `result`, plus the layer's bias, stand for the layer."""
        if (bias := (*layer.node.inputs, None)[2]) is not None:
            (result,) = self.emit(layer, "Add", result, bias)
        old = layer.node.outputs[0]
        result.name, result.type, result.shape = old.name, old.type, old.shape
        old.replace_all_uses_with(result, replace_graph_outputs=True)
        self.graph.remove(layer.node, safe=True)

    def _constant(self, name: str, array: Array) -> ir.Value:
        tensor = ir.tensor(array, name=name)
        value = ir.val(name, tensor.dtype, array.shape, const_value=tensor)
        self.graph.register_initializer(value)
        return value
