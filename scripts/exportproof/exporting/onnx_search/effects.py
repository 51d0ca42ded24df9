"""What quantising each choice alone does to a graph's outputs.

One file holds every layer both ways, behind a switch, so that a measurement costs one call and no
export.
"""

from collections.abc import Collection, Sequence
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


def effects(
    session: Session, calls: Sequence[Arrays], settings: Array, judged: Collection[str]
) -> Array:
    """For each row of switches, its squared error over the calls, against all of them off."""
    totals = np.zeros(len(settings))
    for inputs in calls:
        exact = session.run({**inputs, SWITCHES: np.zeros(settings.shape[1], bool)})
        reals = [name for name, values in exact.items() if values.dtype.kind == "f" and values.size]
        # A cache is not judged, nor is what an encoder hands on, though that is all that it has.
        names = [name for name in reals if name in judged] or reals
        for row in np.flatnonzero(settings.any(1)):
            outputs = session.run({**inputs, SWITCHES: settings[row]})
            totals[row] += sum(_error(exact[name], outputs[name]) for name in names) / len(calls)
    return totals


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
