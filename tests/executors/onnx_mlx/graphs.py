"""Small ONNX models for tests, and a stand-in for the GPU that this machine lacks."""

from contextlib import contextmanager
from unittest import mock

import mlx.core as mx
import numpy as np
import onnx.parser
from onnx import helper, numpy_helper


def parse(graph, opset=21, **weights):
    """A model from ONNX's text form. Keywords become its initializers."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]>'
    model = onnx.parser.parse_model(f"{header}\n{graph}")
    model.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in weights.items())
    return model


def single(op_type, arrays, outputs=1, opset=21, **attributes):
    """A model of one node, and its inputs by name. None stands for an omitted input."""
    names = ["" if array is None else f"x{i}" for i, array in enumerate(arrays)]
    inputs = {name: np.asarray(array) for name, array in zip(names, arrays, strict=True) if name}
    results = [f"y{i}" for i in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op_type, names, results, **attributes)],
        op_type,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for name, a in inputs.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in results],
    )
    opsets = [helper.make_opsetid("", opset)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), inputs


@contextmanager
def gpu_branches():
    """Make the lowering take the branches that it takes on a GPU. MLX still runs on the CPU.

    This tests our side only: it says nothing of Metal's kernels.
    """
    if mx.default_device() == mx.gpu:
        yield
        return
    devices = [mx.gpu]

    @contextmanager
    def stream(device):
        devices.append(device)
        try:
            yield
        finally:
            devices.pop()

    with mock.patch.multiple(
        mx,
        default_device=lambda: mx.Device(devices[-1]),
        stream=stream,
        compile=lambda function, shapeless: function,  # on the CPU, it runs a C++ compiler
    ):
        yield
