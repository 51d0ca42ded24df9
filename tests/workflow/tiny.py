"""A project small enough to run in seconds: a two-layer net, and ports of it."""

import numpy as np

NETS = """
from pathlib import Path

import torch
from layers import activation
from safetensors.torch import load_file


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.head = torch.nn.Linear(4, 8), torch.nn.Linear(8, 3)

    def forward(self, x):
        return self.head(activation(self.up(x)))


def build():
    net = Net()
    net.load_state_dict(load_file(Path(__file__).with_name("weights.safetensors")))
    return net
"""
LAYERS = "def activation(x):\n    return x.tanh() * 1.0\n"
PORT = """
import numpy as np
from safetensors.numpy import load_file


def load(folder):
    w = load_file(folder / "model.safetensors")
    linear = lambda name, x: x @ w[f"{name}.weight"].T + w[f"{name}.bias"]
    return lambda x: linear("head", np.tanh(linear("up", x)))
"""
SOURCE = {"source": "nets.py:build", "cases": "cases"}


def noise(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def write_weights(project, seed=0):
    from safetensors.numpy import save_file

    shapes = {"up.weight": (8, 4), "up.bias": (8,), "head.weight": (3, 8), "head.bias": (3,)}
    weights = {name: noise([seed, i], *shape) for i, (name, shape) in enumerate(shapes.items())}
    save_file(weights, project.folder / "weights.safetensors")


def write_project(project):
    project.write("nets.py", NETS)
    project.write("layers.py", LAYERS)
    project.write("port.py", PORT)
    write_weights(project)
    for index in range(2):
        project.case(f"cases/{index}.npz", x=noise(index, 2, 4))
    return project


def write_port(project, name, body):
    """A hand-written port that wraps the sound one: `body` may use `sound(x)`."""
    lines = ["import os, signal, time", "import numpy as np", "import port", "def load(folder):"]
    lines += [
        "    sound, calls = port.load(folder), []",
        "    def run(x):",
        "        calls.append(1)",
    ]
    project.write(f"{name}.py", "\n".join([*lines, f"        {body}", "    return run", ""]))
    return {"python": f"{name}.py:load"}
