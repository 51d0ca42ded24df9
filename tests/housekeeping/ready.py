"""A project of ready-made ONNX files and no source, which runs in a moment."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

SHIPPED = "net/artifacts/onnx"


def write_graph(project, name="ports/net.onnx", scale=1.0):
    """x times a weight that lies in a file of its own."""
    x, y = (helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, [1, 4]) for n in "xy")
    weight = numpy_helper.from_array(np.full(4, scale, np.float32), "w")
    graph = helper.make_graph([helper.make_node("Mul", ["x", "w"], ["y"])], "g", [x], [y], [weight])
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])
    path = project.folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    data = path.with_suffix(".data")
    data.unlink(missing_ok=True)
    onnx.save(model, path, save_as_external_data=True, location=data.name, size_threshold=0)
    return {"path": name}


def configure(project, model="net", backends=("onnxruntime",), **artifacts):
    artifacts = artifacts or {"onnx": {"path": "ports/net.onnx"}}
    project.configure({model: {"artifacts": artifacts}}, backends=list(backends))


def visible(project):
    names = (path.relative_to(project.results) for path in project.results.rglob("*"))
    return {name.as_posix() for name in names if not name.parts[0].startswith(".")}
