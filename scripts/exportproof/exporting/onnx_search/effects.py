"""What quantising each choice alone does to the outputs.

One file holds every layer both ways, behind a switch, so that a measurement costs one call and no
export.
"""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx_ir as ir

from exportproof.arrays import Array, Arrays
from exportproof.backends import onnxruntime
from exportproof.backends.protocol import Session
from exportproof.formats.onnx import int4, int8
from exportproof.formats.onnx.export import write
from exportproof.formats.onnx.layers import layers_of
from exportproof.formats.protocol import Exportable
from exportproof.records.artifacts import ExportOptions
from exportproof.records.runs import BackendOptions, Port
from exportproof.signature import Input

QUANTISERS = {"int8": int8.quantise, "int4": int4.quantise}
SWITCHES = "exportproof.quantised"


def open_file(path: Path, precision: str) -> Session:
    return onnxruntime.load(Port("onnx", precision, str(path)), BackendOptions.of("onnxruntime"))


def switchable(graph: ir.Model, model: Exportable, precision: str, folder: Path) -> Session:
    """A session with one more input: for each layer in order, whether it is quantised."""
    graph = graph.clone()
    nodes, layers = graph.graph, layers_of(graph.graph)
    switches = ir.val(SWITCHES, ir.DataType.BOOL, [len(layers)])
    for index, layer in enumerate(layers):
        node, result = layer.node, layer.node.outputs[0]
        exact = ir.node(node.op_type, node.inputs, dict(node.attributes))
        place = ir.node("Constant", [], {"value_int": index})
        switch = ir.node("Gather", [switches, *place.outputs])
        either = ir.node("Where", [*switch.outputs, None, *exact.outputs])
        either.outputs[0].type, either.outputs[0].shape = result.type, result.shape
        result.replace_all_uses_with(either.outputs[0], replace_graph_outputs=True)
        either.replace_input_with(1, result)
        nodes.insert_after(node, [exact, place, switch, either])
    QUANTISERS[precision](graph, layers)
    nodes.inputs.append(switches)
    declared = Input(SWITCHES, "bool", (len(layers),))
    example = {**model.example, SWITCHES: np.zeros(len(layers), bool)}
    model = replace(model, example=example, signature=(*model.signature, declared))
    return open_file(write(graph, model, ExportOptions(), folder), precision)


def effect(exact: Arrays, found: Arrays, judged: Collection[str]) -> float:
    """The squared error of the judged outputs; of the others, where those are no real numbers."""
    reals = [name for name, values in exact.items() if values.dtype.kind == "f" and values.size]
    names = [name for name in reals if name in judged] or reals
    return sum(_error(exact[name], found[name]) for name in names)


def _error(exact: Array, found: Array) -> float:
    """Relative to each row's own spread, so that a few huge rows cannot hide the rest."""
    if exact.shape != found.shape:
        return 1.0
    is_real = np.isfinite(exact)
    exact, found = (np.atleast_1d(np.where(is_real, x, 0)).astype(float) for x in (exact, found))
    difference = found - exact
    if exact.shape[-1] > 2:  # logits may all move together, and mean the same
        exact, difference = (x - x.mean(-1, keepdims=True) for x in (exact, difference))
    power = np.square(exact).mean(-1)
    floor = power.mean() / 1e4 or 1.0
    return float(np.nan_to_num(np.square(difference).mean(-1) / (power + floor), nan=1.0).mean())
