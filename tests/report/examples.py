"""A finished run with every kind of row, and summaries made by hand."""

import contextlib
import dataclasses
import json
import os
import shutil

from exportproof.cli import main
from exportproof.hosts.identity import identity
from exportproof.judge.gates import DEFAULTS
from exportproof.records.summary import FORMAT, Row, Summary
from exportproof.records.timings import Latency, Timing
from tests.project import Project
from tests.workflow import tiny

AWKWARD = ["<script>alert(1)<", "=1+1", "a|b", "50% & \\x_1", "日本語 😀 é"]
TOKEN = "hf_" + "a1B2" * 9
TASK = """
from exportproof.arrays import load_arrays
from exportproof.records.verdicts import Answer
from exportproof.tasks.protocol import Encoded, Task


class Worded(Task):
    def encode(self, case, length):
        return Encoded(load_arrays(case.tensors))

    def compare(self, pair):
        close = abs(pair.port["output"] - pair.reference["output"]).max() < 1e-4
        wanted = "</p><script>alert(1)</script> a|b 50% &"
        problems = () if close else ("=1+1 was not said",)
        given = wanted if close else "=1+1 a|b 50% &"
        return Answer(wanted, given, problems, {"close": int(close), "ratio": float("nan")})
"""


def write_onnx(project, name, bias=0.0, padding=0):
    """The tiny net as a ready-made file: exporting it would take longer than all of these tests."""
    import onnx
    from onnx import helper, numpy_helper
    from safetensors.numpy import load_file

    weights = load_file(project.folder / "weights.safetensors")
    weights["head.bias"] += bias
    nodes = [
        helper.make_node("Gemm", ["x", "up.weight", "up.bias"], ["up"], "up", transB=1),
        helper.make_node("Tanh", ["up"], ["bent"], "tanh"),
        helper.make_node(
            "Gemm", ["bent", "head.weight", "head.bias"], ["output"], "head", transB=1
        ),
    ]
    graph = helper.make_graph(
        nodes,
        "net",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [2, 4])],
        [helper.make_tensor_value_info("output", onnx.TensorProto.FLOAT, [2, 3])],
        [numpy_helper.from_array(weights[key], key) for key in sorted(weights)],
        doc_string=" " * padding,
    )
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])
    onnx.save(model, project.folder / name)
    return {"path": name}


def write_study(project):
    tiny.write_project(project)
    for index, name in enumerate(AWKWARD):
        project.case(f"awkward/{name}.npz", x=tiny.noise(index, 2, 4))
    project.write("worded.py", TASK)
    leak = f"raise OSError(os.path.expanduser('~/keys') + ' {TOKEN}')"
    net = {
        "good": write_onnx(project, "good.onnx", padding=500),
        "off": write_onnx(project, "off.onnx", bias=0.5) | {"required": False},
    }
    worded = {
        "sound": {"python": "port.py:load"},
        "nudged": tiny.write_port(project, "nudged", "return sound(x) + 0.001")
        | {"required": False},
        "leaky": tiny.write_port(project, "leaky", leak) | {"required": False},
    }
    source = {"source": "nets.py:build", "cases": "awkward"}
    project.configure(
        {
            "net": source | {"artifacts": net, "pipelines": {"sampler": {"steps": 20}}},
            "worded": source | {"task": "worded.py:Worded", "artifacts": worded},
        },
        backends=["onnxruntime"],
        benchmark={"rounds": 2, "runs": 5, "warmup": 1},
    )
    return project


def copy_of(project, folder):
    shutil.copytree(project.folder, folder)
    return Project(folder)


def reconfigure(project, change):
    config = json.loads(project.config.read_text())
    change(config)
    project.config.write_text(json.dumps(config))


@contextlib.contextmanager
def host(label):
    os.environ["EXPORTPROOF_HOST_LABEL"] = label
    identity.cache_clear()
    try:
        yield identity().id
    finally:
        del os.environ["EXPORTPROOF_HOST_LABEL"]
        identity.cache_clear()


def exportproof(capsys, *words):
    """The exit status, and all that was printed."""
    capsys.readouterr()
    status = main(list(map(str, words)))
    return status, "".join(capsys.readouterr())


def timing(p50, spread=0.02, processes=5, **changes):
    interval = (p50 * (1 - spread), p50 * (1 + spread))
    figures = (p50, p50 * 1.1, interval, p50 * 0.9, p50, 0.1, p50 * 1.05)
    latency = Latency(*figures, 100, processes, (p50,) * processes)
    plain = Timing("default", "a" * 64, {"x": (1, 8)}, 1, latency, 50.0, 20.0, 3.0, 10**8)
    return dataclasses.replace(plain, **changes)


def row(artifact="onnx", backend="onnxruntime", verdict="pass", **changes):
    plain = Row(
        model="net",
        artifact=artifact,
        backend=backend,
        host="linux-one",
        required=True,
        verdict=verdict,
        execution=None if verdict in ("error", "unavailable") else "native",
        reasons=() if verdict in ("pass", "unchecked") else ("The reason.",),
        warnings=(),
        max_abs_error=None if verdict in ("error", "unavailable") else 1e-6,
        sha256="0" * 64,
        size_bytes=1000,
        culprit=None,
        latency_ms=changes["timings"][0].latency_ms if changes.get("timings") else None,
        format="onnx",
        precision="fp32",
        runtime=backend,
        record="parity.json",
        gates=DEFAULTS["fp32"],
    )
    return dataclasses.replace(plain, **changes)


def summary(*rows, passed=True, **more):
    return Summary(FORMAT, passed, rows, **more)
