"""The mlx backend says what really ran, and imports nothing but its own runtime."""

import json
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

from exportproof.backends import mlx_environment
from exportproof.backends.mlx_environment import environment, find_openblas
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
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="macOS has Accelerate")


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
    assert report["peak"] >= 64 * 64 * 4


def test_dtype_float16_reaches_the_executor(work):
    report = work(environment(), "float16")
    assert (report["y"], report["details"]["dtype"]) == (np.inf, "float16")


@on_linux
def test_openblas_is_reported_when_it_is_loaded(work):
    if "openblas" not in environment().get("LD_PRELOAD", ""):
        pytest.skip("this machine has no OpenBLAS")
    assert work(environment())["details"]["blas"].startswith("OpenBLAS 0.")


@on_linux
def test_failed_preload_is_not_reported_as_openblas(work, tmp_path):
    report = work({"LD_PRELOAD": str(tmp_path / "libopenblas.so.0")})
    assert report["details"]["blas"].startswith("reference BLAS")
    assert "apt install libopenblas0-pthread" in report["details"]["blas"]
    assert report["warnings"] == []


@on_linux
def test_environment_keeps_the_users_preloads_and_turns_tf32_off(monkeypatch, tmp_path):
    library = tmp_path / "libopenblas.so.0"
    library.touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    monkeypatch.setenv("LD_PRELOAD", f"libmine.so {library}")
    monkeypatch.setenv("MLX_ENABLE_TF32", "1")
    assert environment() == {"MLX_ENABLE_TF32": "0", "LD_PRELOAD": f"libmine.so:{library}"}


def test_nothing_is_preloaded_without_openblas(monkeypatch, tmp_path):
    assert find_openblas([tmp_path]) is None
    monkeypatch.setattr(mlx_environment, "find_openblas", lambda folders: None)
    assert environment() == {"MLX_ENABLE_TF32": "0"}
