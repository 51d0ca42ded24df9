"""Other layouts of an exported generator, and faults planted in one. Each writes a new folder."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from exportproof.formats.onnx.provenance import source_module


def changed(source, folder, change, file="model.onnx"):
    folder.mkdir()
    for graph in source.glob("*.onnx"):
        model = onnx.load(graph)
        if graph.name == file:
            change(model.graph)
        onnx.save(model, folder / graph.name)
    return folder


def scale_output(name, factor):
    """What is stored in the cache changes, and what this call computes from it does not."""

    def change(graph):
        for node in graph.node:
            for names in (node.input, node.output):
                names[:] = ["unscaled" if own == name else own for own in names]
        graph.initializer.append(numpy_helper.from_array(np.float32(factor), "factor"))
        graph.node.append(helper.make_node("Mul", ["unscaled", "factor"], [name]))

    return change


def scale_weight(module, factor):
    def change(graph):
        nodes = (node for node in graph.node if (source_module(node) or "").endswith(module))
        read = {name for node in nodes for name in node.input}
        tensor = next(t for t in graph.initializer if t.name in read and len(t.dims) > 1)
        scaled = numpy_helper.to_array(tensor) * factor
        tensor.CopyFrom(numpy_helper.from_array(scaled, tensor.name))

    return change


def attend_to_padding_in_steps(graph):
    for node in graph.node:
        node.input[:] = ["mask" if name == "attention_mask" else name for name in node.input]
    graph.initializer.append(numpy_helper.from_array(np.array([1]), "one"))
    nodes = [
        helper.make_node("Shape", ["input_ids"], ["new"], start=1),
        helper.make_node("Equal", ["new", "one"], ["is_step"]),
        helper.make_node("Where", ["is_step", "one", "attention_mask"], ["mask"]),
        *graph.node,
    ]
    del graph.node[:]
    graph.node.extend(nodes)


def without_cache(graph):
    for declared in [value for value in graph.input if value.name.startswith("past")]:
        _, heads, _, size = (axis.dim_value for axis in declared.type.tensor_type.shape.dim)
        empty = np.zeros((1, heads, 0, size), np.float32)
        graph.initializer.append(numpy_helper.from_array(empty, declared.name))
        graph.input.remove(declared)
    for declared in graph.input:
        declared.type.tensor_type.shape.dim[0].dim_value = 1
    del graph.output[1:], graph.value_info[:]


def merged(source, folder, change=lambda graph: None):
    """As Optimum merges two decoders: later steps give empty cross-attention caches back."""
    folder.mkdir()
    onnx.save(onnx.load(source / "encoder_model.onnx"), folder / "encoder_model.onnx")
    first, later = (onnx.load(source / f"decoder{n}_model.onnx") for n in ("", "_with_past"))
    change(later.graph)
    inputs = {value.name: value for model in (first, later) for value in model.graph.input}
    names = [value.name for value in first.graph.output]
    for name in set(names) - {value.name for value in later.graph.output}:
        empty = numpy_helper.from_array(np.zeros((0, 2, 1, 8), np.float32))
        later.graph.node.append(helper.make_node("Constant", [], [name], value=empty))
    outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names]
    branches = {
        key: helper.make_graph(model.graph.node, key, [], outputs, model.graph.initializer)
        for key, model in (("else_branch", first), ("then_branch", later))
    }
    switch = helper.make_tensor_value_info("use_cache_branch", TensorProto.BOOL, [1])
    for declared in (value for name, value in inputs.items() if ".encoder." in name):
        declared.type.tensor_type.shape.dim[2].dim_param = "encoder_sequence_length_out"
    node = helper.make_node("If", [switch.name], names, **branches)
    graph = helper.make_graph([node], "merged", [*inputs.values(), switch], first.graph.output)
    model = helper.make_model(graph, opset_imports=first.opset_import, ir_version=first.ir_version)
    onnx.save(model, folder / "decoder_model_merged.onnx")
    return folder
