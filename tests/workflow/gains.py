"""Hand-written ports of the identity that differ only in how they come by a gain of 1."""

import textwrap

import numpy as np

from exportproof.arrays import load_arrays
from exportproof.cache.store import Store
from exportproof.engine.survey import stale_steps

SOURCE = "import torch\ndef build():\n    return torch.nn.Identity()\n"
PORT = """
import os, sys
from pathlib import Path
import numpy as np

def gain():
{body}

def load(folder):
    known = []
    def run(input):
        known[:] = known or [np.float32(gain())]  # at the first call, as forward() would
        return input * known[0]
    return run
"""


def configure(project, bodies, source=SOURCE, **model):
    """Each port has a folder of its own, which is where its body runs."""
    project.write("source/net.py", source)
    project.case("cases/0.npz", input=np.ones((2, 4), np.float32))
    for name, body in bodies.items():
        project.write(f"{name}/port.py", PORT.format(body=textwrap.indent(body, "    ")))
    artifacts = {name: {"python": f"{name}/port.py:load"} for name in bodies}
    net = {"source": "source/net.py:build", "cases": "cases", "artifacts": artifacts, **model}
    project.configure({"net": net}, backends=["mlx"])


def run(project):
    """Only as far as the ports' outputs: the steps computed, and the gain that each port gave."""
    before = len(project.steps())
    project.update(("checkpoint", "export", "fixture", "qualify"))
    outputs = project.results.glob("net/runs/*/*/python/outputs/0000.npz")
    found = {path.parents[2].name: load_arrays(path)["output"].mean() for path in outputs}
    return [f"{line['step']}/{line['name']}" for line in project.steps()[before:]], found


def verdicts(outcome):
    return {name.split("/")[1]: verdict for name, verdict in outcome.verdicts.items()}


def stale(project):
    plan = project.plan()
    return stale_steps(plan, Store(plan.results))
