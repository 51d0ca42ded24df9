"""What every runtime in the registry owes the workflow."""

import subprocess
import sys

import numpy as np
import pytest
import torch

from exportproof.backends.loading import cast, import_backend
from exportproof.errors import ExportproofError, UnavailableError
from exportproof.registry import RUNTIMES
from tests.project import ROOT, Project
from tests.workflow import tiny

ARTIFACTS = {
    "onnx": {"format": "onnx"},
    "coreml": {"format": "coreml"},
    "python": {"python": "port.py:load"},
}


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    project = tiny.write_project(Project(tmp_path_factory.mktemp("contract")))
    half = {"name": "half", "runtime": "torch", "dtype": "float16"}
    mps = {"name": "mps", "runtime": "torch", "device": "mps"}
    project.configure(
        {"net": {**tiny.SOURCE, "artifacts": ARTIFACTS}},
        backends=[*RUNTIMES, half, mps],
        benchmark={"rounds": 1, "runs": 3},
    )
    return project.compute()


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_a_runtime_passes_a_sound_port_says_where_it_ran_and_is_timed_if_native(outcome, runtime):
    row = outcome.row(f"net/{RUNTIMES[runtime].formats[0]}/{runtime}")
    if RUNTIMES[runtime].system and sys.platform != "darwin":
        assert (row["verdict"], row["execution"], row["latency_ms"]) == ("unavailable", None, None)
        assert "needs macOS" in row["reasons"][0]
        return
    emulated = runtime == "coreml-emulated"
    assert (row["verdict"], row["execution"]) == ("pass", "emulated" if emulated else "native")
    assert row["placement"]["device"]
    assert (row["latency_ms"] is None) == emulated


def test_torch_in_fp16_is_a_port_under_fp16s_gates(outcome):
    row = outcome.row("net/checkpoint/half")
    assert (row["verdict"], row["gates"]["atol"]) == ("pass", 0.05)
    assert row["max_abs_error"] > 1e-5


def test_mps_is_never_the_cpu_in_disguise(outcome):
    row = outcome.row("net/checkpoint/mps")
    if torch.backends.mps.is_available():
        assert row["placement"]["device"] == "Metal GPU (MPS)"
    else:
        assert row["verdict"] == "unavailable"


@pytest.mark.parametrize("runtime", ["onnxruntime", "mlx", "python"])
def test_a_worker_imports_no_other_runtime(runtime):
    others = {"torch", "coremltools", "onnxruntime", "mlx", "msgspec"} - {runtime}
    script = f"import sys, exportproof.workers.qualify, exportproof.backends.{runtime}\n"
    script += f"print({others} & set(sys.modules))"
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=ROOT / "scripts",
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert done.stdout.strip() == "set()", done.stderr


@pytest.mark.parametrize(
    ("missing", "raised"), [("onnxruntime", UnavailableError), ("flatbuffers", ModuleNotFoundError)]
)
def test_only_a_missing_runtime_is_unavailable_and_a_broken_one_is_an_error(
    monkeypatch, missing, raised
):
    def fail(_):
        raise ModuleNotFoundError(name=missing)

    monkeypatch.setattr("exportproof.parts.module", fail)
    with pytest.raises(raised):
        import_backend("onnxruntime")


def test_an_input_is_never_changed_to_fit_its_declared_type():
    assert cast("ids", np.array(7), "int32", needs_rank=True).tolist() == [7]
    for values in ([2**40], [0.5]):
        with pytest.raises(ExportproofError, match="cannot hold"):
            cast("ids", np.array(values), "int32", needs_rank=False)
