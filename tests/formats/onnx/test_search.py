import json
from types import SimpleNamespace

import numpy as np
import pytest
import yaml

from exportproof.errors import ExportproofError
from exportproof.exporting.onnx_search.search import fewest

# Four bits hold each weight exactly, but for those of `down`, where one dwarfs its neighbours.
MODEL = """
import torch
from torch import nn

def build():
    torch.manual_seed(0)
    blocks = [nn.ModuleDict({n: nn.Linear(32, 32) for n in ("up", "down")}) for _ in range(3)]
    for number, block in enumerate(blocks):
        for layer in block.values():
            layer.weight.data = torch.randint(-7, 9, (32, 32)) / 32
            layer.weight.data[:, :2] = torch.tensor([-7, 8]) / 32
        if number in SPOILT:
            block["up"].weight.data[5], block["up"].bias.data[5] = 0, 0
            block["down"].weight.data[:, 5] = 50

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks = nn.ModuleList(blocks)

        def forward(self, x):
            for block in self.blocks:
                x = x + block["down"](block["up"](x).tanh())
            return x

    return Net()
"""
ROUNDED = """
from exportproof.tasks import Answer
from exportproof.tasks.tensors import Tensors

class Rounded(Tensors):
    def compare(self, pair):
        error = abs(pair.port["output"] - pair.reference["output"]).max()
        return Answer("", "", is_changed=error > 0.1)
"""


def configure(project, spoilt, **artifact):
    (project.folder / "net.py").write_text(f"SPOILT = {spoilt}\n{MODEL}")
    for seed in range(2):
        x = np.random.default_rng(seed).standard_normal((4, 32), np.float32)
        project.case(f"cases/{seed}.npz", x=x)
    artifact = {"format": "onnx", "precision": "int4", "keep_fp32": "auto"} | artifact
    model = {"source": "net.py:build", "cases": "cases", "artifacts": {"a": artifact}}
    project.configure({"net": model}, backends=["onnxruntime"])


def row_of(project, spoilt, **artifact):
    configure(project, spoilt, **artifact)
    return project.compute().row("net/a/onnxruntime")


def test_only_the_harmful_layers_are_kept_and_their_pin_gives_the_same_bytes(project):
    row = row_of(project, [1])
    assert (row["verdict"], row["repair"]["pin"]) == ("pass", "[{module: blocks.1.down}]")
    assert row["repair"]["quantised_share"] == pytest.approx(5 / 6)
    pinned = row_of(project, [1], keep_fp32=yaml.safe_load(row["repair"]["pin"]))
    assert pinned["sha256"] == row["sha256"]


def test_a_layer_that_is_kept_in_every_block_is_one_selector(project):
    assert row_of(project, [0, 1, 2])["repair"]["pin"] == "[{module: blocks.*.down}]"


def test_gates_that_only_fp32_meets_leave_the_plain_file_and_the_row_fails(project):
    row = row_of(project, [], precision="int8", gates={"atol": 1e-4, "rtol": 0})
    assert (row["verdict"], row["repair"]["found"], row["repair"]["pin"]) == ("fail", False, "[]")
    assert row["repair"]["notes"][0].startswith("No recipe passed")


def test_a_budget_that_the_plain_file_overspends_is_met_by_the_search(project):
    gates = {"min_snr_db": -99, "max_changed_answers": 0}
    project.write("rounded.py", ROUNDED)
    configure(project, [1], gates=gates)
    config = json.loads(project.config.read_text())
    config["models"]["net"]["task"] = "rounded.py:Rounded"
    project.config.write_text(json.dumps(config))
    row = project.compute().row("net/a/onnxruntime")
    assert (row["verdict"], row["repair"]["pin"]) == ("pass", "[{module: blocks.1.down}]")


def test_fp16_takes_no_search(project):
    configure(project, [], precision="fp16")
    with pytest.raises(ExportproofError, match="cannot be auto for fp16 onnx"):
        project.plan()


class Thing(SimpleNamespace):
    __hash__, __eq__ = object.__hash__, object.__eq__


def test_the_search_takes_few_trials_and_keeps_no_small_layer_for_nothing():
    sizes = [1] * 20 + [1000] * 180
    choices = [Thing(size=n, layers=frozenset([Thing(is_lookup=False)])) for n in sizes]
    effects = dict.fromkeys(choices, 0.01) | {choices[50]: 3.0, choices[120]: 2.0}
    tried = []

    def passes(kept):
        tried.append(kept)
        return sum(effect for choice, effect in effects.items() if choice not in kept) < 2.5

    assert fewest(effects, passes) == [choices[50], choices[120]]
    assert len(tried) <= 2 * np.log2(len(choices)) + 3
