"""ONNX files of a few nodes, which take no exporter to write."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tests.workflow.tiny import noise

WEIGHT = noise(0, 16, 16)


def write(path, nodes, stored, rows="batch", outputs=("y",)):
    def tensor(name):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, [rows, 16])

    stored = [numpy_helper.from_array(np.asarray(a), name) for name, a in stored.items()]
    graph = helper.make_graph(nodes, "g", [tensor("x")], [*map(tensor, outputs)], stored)
    path.parent.mkdir(exist_ok=True)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), path
    )
    return path


def product(path, weight=WEIGHT):
    return write(path, [helper.make_node("MatMul", ["x", "w"], ["y"])], {"w": weight})


def quantised(path):
    scale = np.abs(WEIGHT).max() / 127
    nodes = [
        helper.make_node("DequantizeLinear", ["levels", "scale"], ["w"]),
        helper.make_node("MatMul", ["x", "w"], ["y"]),
    ]
    return write(path, nodes, {"levels": np.round(WEIGHT / scale).astype(np.int8), "scale": scale})


def noisy(path):
    nodes = [
        helper.make_node("RandomNormalLike", ["x"], ["noise"]),
        helper.make_node("Add", ["x", "noise"], ["y"]),
    ]
    return write(path, nodes, {})


def dropping(path):
    node = helper.make_node("Dropout", ["x", "ratio", "on"], ["y"])
    return write(path, [node], {"ratio": np.float32(0.5), "on": True})
