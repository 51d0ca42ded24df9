"""The mlx backend says what really ran, and imports nothing but its own runtime."""

import json
import os
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest

from exportproof.backends.mlx_environment import environment
from tests.executors.onnx_mlx.graphs import parse

WORKER = """
import dataclasses, json, sys
import numpy as np
from exportproof.backends.mlx import load
from exportproof.records.runs import BackendOptions, Port

session = load(Port("onnx", "fp32", sys.argv[1]), BackendOptions.of("mlx", dtype=sys.argv[2]))
y = session.run({"x": np.full((1, 64), 2000, np.float32)})["y"]
print(json.dumps({
    "y": y[0, 0].item(),
    "peak": session.runtime_peak_bytes(),
    "others": sorted({"torch", "onnxruntime", "transformers"} & set(sys.modules)),
    **dataclasses.asdict(session.placement()),
}))
"""


@pytest.fixture
def work(tmp_path):
    graph = "g (float[1, 64] x) => (float[1, 64] y) { y = MatMul(x, w) }"
    onnx.save(parse(graph, w=np.ones((64, 64), np.float32)), tmp_path / "model.onnx")

    def in_fresh_process(variables, dtype="float32"):
        command = [sys.executable, "-c", WORKER, tmp_path / "model.onnx", dtype]
        return json.loads(subprocess.check_output(command, env=os.environ | variables, timeout=120))

    return in_fresh_process


def test_worker_reports_its_device_lowering_and_memory(work):
    report = work(environment())
    assert (report["y"], report["others"], report["warnings"]) == (128_000, [], [])
    assert (report["evidence"], report["nodes"]) == ("measured", {report["device"]: 1})
    assert "own lowering of ONNX" in report["details"]["lowering"]
    assert re.fullmatch(r"OpenBLAS [\d.]+ from SciPy|Accelerate", report["details"]["blas"])
    assert report["peak"] >= 64 * 64 * 4


def test_dtype_float16_reaches_the_executor(work):
    report = work(environment(), "float16")
    assert (report["y"], report["details"]["dtype"]) == (np.inf, "float16")
