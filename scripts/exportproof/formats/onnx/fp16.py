"""Lower a graph to FP16 between FP32 inputs and outputs.

onnxruntime's converter clamps constants to ±65,504, which changes the model, and it would tie
every export to the runtime's version. Here a constant is rounded as `Tensor.half()` rounds it.
"""

from collections.abc import Collection, Iterable, Iterator

import numpy as np
import onnx
import onnx_ir as ir

FP32, FP16 = ir.DataType.FLOAT, ir.DataType.FLOAT16
SMALLEST_WEIGHT = 1024  # values; a table of rotary frequencies is smaller
NORM_OPS = ("Add", "Cast", "ReduceMean", "Pow", "Mul")


def to_fp16(model: ir.Model, kept: Collection[ir.Node]) -> None:
    """Lower in place, with a cast back to FP32 after each node. The caller drops unused casts."""
    graph = model.graph
    halves: dict[ir.Value, ir.Value] = {}
    wide = {*_angles(graph), *_mean_squares(graph)}
    for node in _data_path(graph, graph.inputs):
        if node in kept or node in wide or _turns_a_weight_for(node, kept):
            continue
        inputs, outputs = _lowerable(node, model.opset_imports[""])
        for index in inputs:
            value = node.inputs[index]
            assert value is not None
            if value not in halves:
                halves[value] = _narrow(graph, value, node)
            node.replace_input_with(index, halves[value])
        for index in outputs:
            half = node.outputs[index]
            halves[_widen(graph, half, node)] = half


def _data_path(graph: ir.Graph, given: Iterable[ir.Value]) -> list[ir.Node]:
    """The nodes that depend on the values of the given inputs, or on a weight.

    The others work out positions from sizes: rotary angles, distance buckets. A static export
    folds them in FP32, so a dynamic one must not round them either.
    """
    nodes = []
    data = set(given)
    for node in graph:
        inputs = [value for value in node.inputs if value is not None]
        branches = any(a.type == ir.AttributeType.GRAPH for a in node.attributes.values())
        if branches or any(value in data or _is_weight(value) for value in inputs):
            nodes.append(node)
            if node.op_type not in ("Shape", "Size"):
                data.update(node.outputs)
    return nodes


def _angles(graph: ir.Graph) -> set[ir.Node]:
    """Sines and cosines of integer inputs, and what leads to them.

    FP16 would have the angle of position 2,000 wrong by up to half a radian.
    """
    reals = (value for value in graph.inputs if value.dtype and value.dtype.is_floating_point())
    data = set(_data_path(graph, reals))
    angles: set[ir.Node] = set()
    for node in reversed(graph):
        is_wanted = node.op_type in ("Sin", "Cos") or not angles.isdisjoint(node.successors())
        if is_wanted and node not in data and node.op_type not in ("Shape", "Size"):
            angles.add(node)
    return angles


def _mean_squares(graph: ir.Graph) -> Iterator[ir.Node]:
    """The statistics of each norm that is spelled out, from the square to the root of its mean.

    A square overflows from 256 on. So LayerNormalization takes these in FP32, and so do sources,
    with a cast that leaves no trace in an FP32 graph.
    """
    for root in (node for node in graph if node.op_type == "Sqrt"):
        chain = [root]
        while len(chain) < 5 and chain[-1].op_type not in ("Pow", "Mul"):
            operands = (value.producer() for value in chain[-1].inputs if value is not None)
            if not (node := next((n for n in operands if n and n.op_type in NORM_OPS), None)):
                break
            chain.append(node)
        last = chain[-1]
        is_square = last.op_type == "Pow" or (last.op_type == "Mul" and len(set(last.inputs)) == 1)
        if is_square and any(node.op_type == "ReduceMean" for node in chain):
            yield from chain


def _turns_a_weight_for(node: ir.Node, kept: Collection[ir.Node]) -> bool:
    value = node.inputs[0] if node.op_type == "Transpose" else None
    return value is not None and _is_weight(value) and any(n in kept for n in node.successors())


def _is_weight(value: ir.Value) -> bool:
    constant = ir.convenience.get_const_tensor(value)
    return constant is not None and constant.dtype == FP32 and constant.size >= SMALLEST_WEIGHT


def _lowerable(node: ir.Node, opset: int) -> tuple[list[int], list[int]]:
    """The FP32 inputs that the op's schema lets be FP16, and the outputs that then follow."""
    values = [value for value in (*node.inputs, *node.outputs) if value is not None and value.name]
    if node.domain or not all(isinstance(value.type, ir.TensorType) for value in values):
        return [], []
    schema = onnx.defs.get_schema(node.op_type, opset)
    # Control flow and random ops take their output's type from elsewhere than a type variable.
    if {"body", "then_branch", "dtype"} & schema.attributes.keys():
        return [], []

    # The last formal parameter stands for all the variadic ones.
    inputs = {
        index: formal.type_str
        for index, value in enumerate(node.inputs)
        if value is not None and value.dtype == FP32
        if "tensor(float16)" in (formal := schema.inputs[min(index, len(schema.inputs) - 1)]).types
    }
    outputs = [
        index
        for index in range(len(node.outputs))
        if schema.outputs[min(index, len(schema.outputs) - 1)].type_str in inputs.values()
    ]
    return list(inputs), outputs


def _narrow(graph: ir.Graph, value: ir.Value, before: ir.Node) -> ir.Value:
    half = ir.val(f"{value.name}_fp16", FP16, value.shape)
    if (constant := ir.convenience.get_const_tensor(value)) is not None:
        half.const_value = ir.tensor(constant.numpy().astype(np.float16), name=half.name)
        graph.register_initializer(half)
    else:
        graph.insert_before(before, _cast(value, half, before))
    return half


def _widen(graph: ir.Graph, half: ir.Value, after: ir.Node) -> ir.Value:
    full = ir.val(f"{half.name}_fp32", FP32, half.shape)
    half.replace_all_uses_with(full, replace_graph_outputs=True)
    half.type = ir.TensorType(FP16)
    graph.insert_after(after, _cast(half, full, after))
    return full


def _cast(value: ir.Value, result: ir.Value, origin: ir.Node) -> ir.Node:
    assert result.dtype is not None
    attributes, metadata = {"to": int(result.dtype)}, dict(origin.metadata_props)
    return ir.node("Cast", [value], attributes, outputs=[result], metadata_props=metadata)
