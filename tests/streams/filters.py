"""A filter with a memory, as a source that makes one pass and as ports that go window by window."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tests.workflow.tiny import noise

WINDOW, WIDTH = 4, 3
SOURCE = """
import torch


class Filter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.mix, self.squash = torch.nn.Linear(3, 3, bias=False), torch.nn.Tanh()
        self.mix.weight.data = torch.eye(3) / 4 + 0.05

    def forward(self, x, h):
        sums = h + self.mix(x).cumsum(1)
        return {"y": self.squash(sums), "h_next": sums[:, -1:]}


def build():
    return Filter()
"""
BY_HAND = """
import numpy as np

MIX = np.eye(3, dtype=np.float32) / 4 + 0.05


def port(windows_remembered):
    h, calls = 0, 0

    def run(inputs):
        nonlocal h, calls
        sums = (h if calls % windows_remembered else 0) + (inputs["x"] @ MIX).cumsum(1)
        h, calls = sums[:, -1:], calls + 1
        return {"y": np.tanh(sums)}

    return run


def sound(folder):
    return port(1000)


def resets(folder):
    return port(3)


def forgets_late(folder):
    return port(8)


SHARED = port(1000)


def never_resets(folder):
    return SHARED
"""
FEEDBACK = """
import torch


class Feedback(torch.nn.Module):
    def forward(self, x, h):
        return {"y": h + x.cumsum(1), "level": x.abs()}


def build():
    return Feedback()


def sound(folder):
    return lambda x, h: {"y": h + x, "level": abs(x)}


def wrong(folder):
    return lambda x, h: {"y": 0 * x + 7, "level": abs(x)}
"""
CHAIN = {"cut": {"x.1": WINDOW}, "state": {"h": "h_next"}}
FLOAT, node = TensorProto.FLOAT, helper.make_node


def save(path, nodes, inputs, outputs, **weights):
    graph = helper.make_graph(
        nodes,
        "graph",
        [helper.make_tensor_value_info(name, FLOAT, shape) for name, shape in inputs.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(onnx.shape_inference.infer_shapes(model), path)


def mixer(path, scale=1.0, output="mixed"):
    mix = (np.eye(WIDTH, dtype=np.float32) / 4 + 0.05) * np.float32(scale)
    save(path, [node("MatMul", ["x", "w"], [output])], {"x": [1, "T", WIDTH]}, [output], w=mix)


def summer(path, keeps=1.0, with_mixer=False):
    """The rest of the filter. With `keeps=0` it gives zeros for its next state."""
    nodes = [
        node("CumSum", ["mixed", "one"], ["running"]),
        node("Add", ["h", "running"], ["sums"]),
        node("Tanh", ["sums"], ["y"]),
        node("Gather", ["sums", "last"], ["kept"], axis=1),
        node("Mul", ["kept", "keeps"], ["h_next"]),
    ]
    weights = {"one": 1, "last": [WINDOW - 1], "keeps": np.float32(keeps)}
    if with_mixer:
        nodes.insert(0, node("MatMul", ["x", "w"], ["mixed"]))
        weights["w"] = np.eye(WIDTH, dtype=np.float32) / 4 + 0.05
    inputs = {"x" if with_mixer else "mixed": [1, WINDOW, WIDTH], "h": [1, 1, WIDTH]}
    save(path, nodes, inputs, ["y", "h_next"], **weights)


def write_feedback(project):
    """A source whose output `y` is its state too, with ports that take one frame a window."""
    project.write("feedback.py", FEEDBACK)
    project.case("frames/0.npz", x=noise(0, 1, 6, WIDTH), h=np.zeros((1, 1, WIDTH), np.float32))
    return {"source": "feedback.py:build", "cases": "frames"}


def write_source(project):
    """The second case ends in half a window, and the third is shorter than two."""
    project.write("filter.py", SOURCE)
    project.write("by_hand.py", BY_HAND)
    for index, length in enumerate((6 * WINDOW, 4 * WINDOW + 2, WINDOW + 1)):
        h = np.zeros((1, 1, WIDTH), np.float32)
        project.case(f"cases/{index}.npz", x=noise(index, 1, length, WIDTH), h=h)
    return {"source": "filter.py:build", "cases": "cases"}


def stream(chain=CHAIN, **keys):
    return {"stream": {"window": 0.02, "chain": chain, **keys}}
