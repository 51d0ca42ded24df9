"""The real OpenVINO provider, in the environment that EXPORTPROOF_OPENVINO_ENV names."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import exportproof
from tests.formats.onnx.texts import write

ENVIRONMENT = os.environ.get("EXPORTPROOF_OPENVINO_ENV")
OPENVINO, CPU = "OpenVINOExecutionProvider", "CPUExecutionProvider"
X = np.array([[1.001, 2], [3, -4]], np.float32)  # bfloat16 would lose the 0.001

pytestmark = pytest.mark.skipif(
    not ENVIRONMENT, reason="set EXPORTPROOF_OPENVINO_ENV to an environment of envs/openvino.txt"
)

SCRIPT = f"""
import dataclasses, json, sys
import numpy as np
from exportproof.backends import onnxruntime as backend
from exportproof.records.runs import BackendOptions, Port

port, inputs = Port("onnx", "fp32", sys.argv[1]), {{"x": np.array({X.tolist()}, np.float32)}}
options = BackendOptions.of("onnxruntime", provider="openvino", min_placement=0.9)
session = backend.load(port, options)
y = session.run(inputs)["y"].tolist()
profile = backend.profile(port, options, inputs, 3)
print(json.dumps(dataclasses.asdict(session.placement()) | {{"y": y, "profile": profile}}))
"""


def on_openvino(folder, body):
    path = write(folder, f"g (float[2, 2] x) => (float[] y) {{ {body} }}")
    done = subprocess.run(
        [Path(ENVIRONMENT, "bin", "python"), "-c", SCRIPT, path],
        env=os.environ | {"PYTHONPATH": str(Path(exportproof.__file__).parents[1])},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_openvino_takes_the_whole_graph_and_computes_in_fp32(tmp_path):
    result = on_openvino(tmp_path, "a = MatMul(x, x) y = Relu(a)")
    np.testing.assert_allclose(result["y"], np.maximum(X @ X, 0), rtol=1e-6)
    assert (result["device"], result["nodes"]) == ("OpenVINO (CPU)", {OPENVINO: 2})
    assert result["problems"] == []
    assert [row[1:3] for row in result["profile"]] == [[OPENVINO, 3]]


def test_a_graph_that_openvino_leaves_to_the_cpu_is_not_labelled_openvino(tmp_path):
    result = on_openvino(tmp_path, "y = Det(x)")
    np.testing.assert_allclose(result["y"], np.linalg.det(X), rtol=1e-5)
    assert (result["device"], result["nodes"]) == ("CPU", {CPU: 1})
    assert "took none" in result["problems"][0]


def test_a_graph_that_openvino_takes_in_part_misses_min_placement(tmp_path):
    result = on_openvino(tmp_path, "a = MatMul(x, x) b = Relu(a) y = Det(b)")
    assert result["nodes"] == {OPENVINO: 2, CPU: 1}
    assert "less than min_placement" in result["problems"][0]
