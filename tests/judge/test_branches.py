"""A trace keeps one way of each `if`, and the user's cases may all go that way."""

import runpy

import numpy as np
import pytest
import torch

from exportproof.sources.branches import Branches
from tests.workflow.tiny import noise

pytestmark = pytest.mark.filterwarnings("ignore")

SOURCE = """
import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("positions", torch.randn(200, 1) / 10)

    def forward(self, x):
        y = x.float() + self.positions[: x.shape[1]]
        return y.tanh() if {condition} else y.cos()

def build():
    return Net()
"""
POSITIVE = [np.abs(noise(seed, 1, 6, 4)) for seed in (0, 1)]
IDS = [np.arange(1, 25).reshape(1, 6, 4) % count + 1 for count in (3, 4)]


def row_of(project, condition, cases=POSITIVE):
    source = project.write("net.py", SOURCE.format(condition=condition))
    torch.manual_seed(0)  # as the workflow does before it calls a source
    torch.onnx.export(
        runpy.run_path(source)["build"]().eval(),
        (torch.tensor(cases[0]),),
        project.folder / "port.onnx",
        dynamo=False,
        input_names=["x"],
        dynamic_axes={"x": {1: "time"}},
    )
    for index, x in enumerate(cases):
        project.case(f"cases/{index}.npz", x=x)
    artifacts = {"port": {"path": "port.onnx"}}
    model = {"source": "net.py:build", "cases": "cases", "artifacts": artifacts}
    project.configure({"m": model}, backends=["onnxruntime"])
    return project.compute().row("m/port/onnxruntime")


@pytest.mark.parametrize(
    ("condition", "cases", "probe"),
    [
        ("x.sum() > 0", POSITIVE, "x negated"),
        ("x.min() < 0", [noise(0, 1, 6, 4)], "x all positive"),
        ("x.abs().max() > 0.5", POSITIVE, "x quieter"),
        ("x.all()", IDS, "x ending in 0"),
        ("x.shape[1] > 1", POSITIVE, "time=1"),
        ("x.shape[1] <= 64", POSITIVE, "time=200"),
    ],
)
def test_a_branch_that_no_case_takes_is_probed(project, condition, cases, probe):
    row = row_of(project, condition, cases)
    assert row["verdict"] == "fail"
    assert f"{probe} (other branch at net.py:11)" in row["reasons"][0]


def test_our_own_export_of_a_branch_on_a_size_fails(project):
    project.write("net.py", SOURCE.format(condition="x.shape[1] <= 64"))
    project.case("cases/0.npz", x=POSITIVE[0])
    artifacts = {"port": {"format": "onnx", "dynamic": True}}
    model = {"source": "net.py:build", "cases": "cases", "artifacts": artifacts}
    project.configure({"m": model}, backends=["onnxruntime"])
    row = project.compute().row("m/port/onnxruntime")
    assert row["verdict"] == "fail"
    assert "other branch at net.py:11" in row["reasons"][0]


def test_a_port_that_has_both_branches_passes(project):
    project.write(
        "port.py",
        """
        import numpy as np
        from safetensors.numpy import load_file

        def load(folder):
            positions = load_file(f"{folder}/model.safetensors")["positions"]

            def run(inputs):
                y = inputs["x"] + positions[: inputs["x"].shape[1]]
                return {"output": np.tanh(y) if inputs["x"].sum() > 0 else np.cos(y)}

            return run
        """,
    )
    project.write("net.py", SOURCE.format(condition="x.sum() > 0"))
    project.case("cases/0.npz", x=POSITIVE[0])
    artifacts = {"port": {"python": "port.py:load"}}
    project.configure({"m": {"source": "net.py:build", "cases": "cases", "artifacts": artifacts}})
    row = project.compute().row("m/port/python")
    assert (row["verdict"], row["warnings"]) == ("pass", [])
    assert "other branch" in next(project.results.glob("m/**/parity.json")).read_text()


def test_a_branch_on_a_setting_adds_no_probe(project):
    row = row_of(project, "not self.training")
    assert (row["verdict"], row["warnings"]) == ("pass", [])
    assert "other branch" not in next(project.results.glob("m/**/fixture.json")).read_text()


def turns(module, *values):
    branches, found = Branches(module.modules()), []
    for value in values:
        with branches.following() as turned:
            module(torch.tensor(value))
        found.append(len(turned))
    return found, branches.one_sided


def test_a_jump_over_a_long_block_is_followed():
    scope = {"__name__": __name__}
    exec("def forward(self, x):\n    if x > 0:\n" + "        x = x + 1\n" * 200, scope)
    module = type("Long", (torch.nn.Module,), {"forward": scope["forward"]})()
    assert turns(module, 1, 2) == ([0, 0], True)
    assert turns(module, 1, -1, -2) == ([0, 1, 0], False)


def test_torchs_own_layers_are_not_followed():
    assert turns(torch.nn.Sequential(torch.nn.Dropout()), 1.0) == ([0], False)
