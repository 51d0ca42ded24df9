import numpy as np
import pytest
from torch import nn

from exportproof.sources import arguments

NESTED = """
import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 3)

    def forward(self, batch, levels):
        return self.layer(batch["x"] * batch["gains"][0]) + levels[0] - 2 * levels[1]
"""


def taking(parameters):
    scope = {}
    exec(f"def forward(self, {parameters}): return locals()", scope)
    return type("Net", (nn.Module,), {"forward": scope["forward"]})()


@pytest.mark.parametrize(
    ("parameters", "names", "given"),
    [
        ("batch", "batch_x batch_the_mask", {"batch": {"x": 0, "the_mask": 1}}),
        (
            "input, scale",
            "input_ids mask scale",
            {"input": {"input_ids": 0, "mask": 1}, "scale": 2},
        ),
        ("batch: dict", "x", {"batch": {"x": 0}}),
        ("xs", "arr_0 arr_1", {"xs": [0, 1]}),
        ("xs, xs_more=None", "xs_1 xs_0 xs_more_0", {"xs": [1, 0], "xs_more": [2]}),
        ("batch, **rest", "batch.a.0 batch.b", {"batch": {"a": [0], "b": 1}, "rest": {}}),
        ("mask=None, **rest", "mask_ratio", {"mask": None, "rest": {"mask_ratio": 0}}),
        ("x, x_0", "x x_0", {"x": 0, "x_0": 1}),
    ],
)
def test_flat_names_become_the_dicts_and_lists_that_forward_takes(parameters, names, given):
    module = taking(parameters)
    inputs = {name: number for number, name in enumerate(names.split())}
    assert arguments.call(module, inputs) == {"self": module, **given}


def test_misspelt_argument_is_not_taken_for_a_dict():
    with pytest.raises(TypeError, match="msk"):
        arguments.call(taking("x, mask"), {"x": 0, "msk": 1})


def test_module_that_takes_a_dict_and_a_list_is_exported_and_passes(project):
    project.write("nets.py", NESTED)
    shapes = {"batch_x": (2, 4), "batch_gains__0": (2, 4), "levels_0": (2, 3), "levels_1": (2, 3)}
    random = np.random.default_rng(0)
    project.case("inputs/a.npz", **{name: random.random(shape) for name, shape in shapes.items()})
    artifacts = {"onnx": {"format": "onnx"}, "coreml": {"format": "coreml"}}
    model = {"source": "nets.py:Net", "cases": "inputs", "artifacts": artifacts}
    project.configure({"net": model}, backends=["onnxruntime", "coreml-emulated"])
    outcome = project.compute()
    assert list(outcome.verdicts.values()) == ["pass", "pass"], outcome.summary["rows"]
