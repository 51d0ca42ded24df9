"""Exports with `dynamic: true` that take fewer sizes than that promises."""

import numpy as np
import pytest

from tests.project import Project

NETS = """
import numpy as np
from torch import nn
from exportproof.signature import Axis
from exportproof.tasks import Encoded, Task

class Net(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)

def free():
    return Net(lambda x: x.sum(1))

def counting():
    return Net(lambda x: x.sum(1) / int(x.shape[1]))

def one_batch():
    return Net(lambda x: x.reshape(int(x.shape[0]), -1).sum(1))

def branching():
    return Net(lambda x: x.sum(1) if x.shape[1] < 9 else x.mean(1))

class Timed(Task):
    def encode(self, case, length):
        return Encoded(dict(np.load(case.tensors)))

    def dynamic_axes(self, inputs):
        return {"x": {1: Axis("time")}}

class Cutting(Timed):
    default_length = 4

    def encode(self, case, length):
        x = np.load(case.tensors)["x"]
        cut = "cut short" if length and length < x.shape[1] else None
        return Encoded({"x": x[:, :length]}, cut)
"""
LENGTHS = {"same": (4, 4), "other": (4, 12), "long": (4, 1100)}
MODELS = {
    "unneeded": ("counting", "same", "tensors", "onnx"),
    "needed": ("counting", "other", "tensors", "onnx"),
    "stated": ("counting", "same", "nets.py:Timed", "onnx"),
    "batch": ("one_batch", "other", "tensors", "onnx"),
    "guarded": ("branching", "other", "tensors", "onnx"),
    "cut": ("free", "long", "nets.py:Cutting", "coreml"),
}


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    import exportproof.formats.coreml.export
    import exportproof.formats.onnx.export  # noqa: F401 (so that no step has to)

    project = Project(tmp_path_factory.mktemp("dynamic"))
    project.write("nets.py", NETS)
    for folder, lengths in LENGTHS.items():
        for number, length in enumerate(lengths):
            x = np.random.default_rng(number).random((1, length), np.float32)
            project.case(f"{folder}/{number}.npz", x=x)
    models = {
        name: {
            "source": f"nets.py:{source}",
            "cases": cases,
            "task": task,
            "artifacts": {"port": {"format": format, "dynamic": True}},
        }
        for name, (source, cases, task, format) in MODELS.items()
    }
    project.configure(models, backends=["onnxruntime", "coreml-emulated"])
    return {row["model"]: row for row in project.compute().summary["rows"]}


@pytest.mark.parametrize(
    ("model", "verdict", "words"),
    [
        ("unneeded", "pass", "axis 1 of x came out fixed at 4."),
        ("needed", "fail", "axis 1 of x came out fixed at 4, and case 1 needs 12"),
        ("stated", "fail", 'axis 1 of x came out fixed at 4, and the task varies it as "time"'),
        ("batch", "pass", "axis 0 of x came out fixed at 1."),
        ("guarded", "fail", "case 1: output"),
        ("cut", "fail", "axis 1 of x came out as 1 to 1024, and case 1 needs 1100"),
    ],
)
def test_a_lost_axis_fails_where_it_is_needed_and_warns_elsewhere(rows, model, verdict, words):
    row = rows[model]
    assert row["verdict"] == verdict
    assert words in " ".join(row["reasons" if verdict == "fail" else "warnings"])
