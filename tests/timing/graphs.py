"""Small ONNX graphs to time."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def save(path, nodes, inputs, weights):
    """`inputs` maps a name to its type and shape. The last node's result is the output."""
    graph = helper.make_graph(
        nodes,
        "graph",
        [helper.make_tensor_value_info(name, *declared) for name, declared in inputs.items()],
        [helper.make_empty_tensor_value_info(nodes[-1].output[0])],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(onnx.shape_inference.infer_shapes(model), path)
    return path


def weights(*shape):
    return np.random.default_rng(0).normal(0, shape[0] ** -0.5, shape).astype(np.float32)


def dense(path, rows="rows", width=16, layers=1):
    """Layers of MatMul and Tanh over `x`, which share one matrix."""
    nodes, value = [], "x"
    for layer in range(layers):
        nodes.append(helper.make_node("MatMul", [value, "w"], [f"sum{layer}"]))
        nodes.append(helper.make_node("Tanh", [f"sum{layer}"], [value := f"y{layer}"]))
    inputs = {"x": (TensorProto.FLOAT, [rows, width])}
    return save(path, nodes, inputs, {"w": weights(width, width)})
