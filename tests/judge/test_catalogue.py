"""Exports that pass a one-input allclose and are wrong, and sound ones that fail a strict check."""

import shutil
import warnings

import numpy as np
import onnx
import pytest
import torch

from tests.judge import faults
from tests.judge.faults import WIDTH
from tests.workflow.tiny import noise

pytestmark = pytest.mark.filterwarnings("ignore")


def text(tokens, mask):
    return {"tokens": np.array([tokens]), "mask": np.array([mask])}


ROWS = [{"x": noise(0, 1, WIDTH)}, {"x": noise(1, 200, WIDTH)}]
PLAIN = text([7, 3, 11, 5, 8], [1, 1, 1, 1, 1])
PADDED = [PLAIN, text([7, 3, 0, 0, 0], [1, 1, 0, 0, 0])]
CASES = {
    "baked_length": [{"frames": noise(0, 1, 6, WIDTH)}, {"frames": noise(1, 1, 20, WIDTH)}],
    "baked_patches": [{"frames": noise(0, 1, 24, WIDTH)}],
    "mask_dropped": PADDED,
    "first_rows_mask": PADDED,
    "segments_dropped": [{"tokens": PLAIN["tokens"], "segments": 0 * PLAIN["tokens"]}],
    "dropout_live": [{"x": np.zeros((1, WIDTH), np.float32)}, {"x": noise(1, 3, WIDTH)}],
    "batchnorm_train": [{"x": noise(0, 1, 2, 10)}],
    "int8_calibration": [{"x": np.abs(noise(0, 4, WIDTH)) / 3}, {"x": 2 * noise(1, 32, WIDTH)}],
    "fp16_mask": [*PADDED, text([0, 0, 7, 3, 11], [0, 0, 1, 1, 1])],
    "fp16_variance": [
        {"x": noise(0, 2, WIDTH)},
        {"x": noise(1, 2, WIDTH) + 600 * np.eye(1, WIDTH, dtype="f")},
    ],
    "ok_padding_garbage": PADDED,
}
OUTPUTS = {
    "ok_near_tie": {"output": {"argmax": True}},
    "ok_padding_garbage": {"output": {"mask": "mask"}},
}


def trace(name, example, path):
    torch.manual_seed(0)  # as the workflow does before it calls a source
    module = (
        faults.Encoder(zero_padding=False)
        if name == "ok_padding_garbage"
        else getattr(faults, name)()
    )
    training = name in ("dropout_live", "batchnorm_train")
    axes = {0: "batch"} if "x" in example else {0: "batch", 1: "time"}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module.train(training),
            tuple(map(torch.tensor, example.values())),
            path,
            dynamo=False,
            input_names=list(example),
            output_names=["high", "low"] if name == "outputs_swapped" else ["y"],
            dynamic_axes=dict.fromkeys(example, axes),
            training=torch.onnx.TrainingMode.PRESERVE,
            do_constant_folding=False,
        )
    if name == "sidecar_missing":
        onnx.save(onnx.load(path), path, save_as_external_data=True, location="lost.data")
        path.with_name("lost.data").unlink()
    if name == "int8_calibration":
        from onnxruntime import quantization

        class Calibration(quantization.CalibrationDataReader):
            examples = iter([example])

            def get_next(self):
                return next(self.examples, None)

        quantization.quantize_static(path, path, Calibration(), op_types_to_quantize=["Gemm"])


def run(project, name, artifacts=None, only_first=False):
    shutil.copy(faults.__file__, project.folder)
    cases = CASES.get(name, ROWS)
    for index, case in enumerate(cases[:1] if only_first else cases):
        project.case(f"cases/{index}.npz", **case)
    if artifacts is None:
        trace(name, cases[0], project.folder / "port.onnx")
        artifacts = {
            "port": {"path": "port.onnx", "precision": "int8" if "int8" in name else "fp32"}
        }
    model = {
        "source": f"faults.py:{name}",
        "cases": "cases",
        "artifacts": artifacts,
        "outputs": OUTPUTS.get(name, {}),
    }
    project.configure({"m": model}, backends=["onnxruntime", "coreml-emulated"])
    return project.compute().summary["rows"]


@pytest.mark.parametrize(
    ("name", "only_first", "verdict", "reason"),
    [
        ("baked_length", False, "fail", "case 1"),
        ("baked_length", True, "fail", "probe time="),
        ("mask_dropped", False, "fail", "case 1"),
        ("mask_dropped", True, "fail", "probe right padding"),
        ("baked_patches", False, "fail", "probe time=48"),
        ("first_rows_mask", False, "fail", "probe ragged batch"),
        ("segments_dropped", False, "fail", "probe other segments"),
        ("dropout_live", False, "fail", "ropout"),
        ("dropout_live", True, "fail", "ropout"),
        ("batchnorm_train", False, "fail", "training mode"),
        ("outputs_swapped", False, "fail", "swapped"),
        ("sidecar_missing", False, "error", "lost.data"),
        ("int8_calibration", False, "fail", "SNR"),
    ],
)
def test_a_fault_is_caught(project, name, only_first, verdict, reason):
    (row,) = run(project, name, only_first=only_first)
    assert row["verdict"] == verdict
    assert reason in " ".join(row["reasons"])


@pytest.mark.parametrize("only_first", [False, True])
@pytest.mark.parametrize("name", ["ok_large_outputs", "ok_near_tie", "ok_padding_garbage"])
def test_a_sound_port_passes_without_a_warning(project, name, only_first):
    (row,) = run(project, name, only_first=only_first)
    assert (row["verdict"], row["reasons"], row["warnings"]) == ("pass", [], [])
    assert row["fidelity"] == "exact"


def test_live_dropout_is_no_fault_where_the_source_has_it_too(project):
    (row,) = run(project, "ok_dropout_in_source")
    assert row["verdict"] == "pass"
    assert "training mode" in " ".join(row["warnings"])


@pytest.mark.parametrize(("name", "culprit"), [("fp16_mask", "block"), ("fp16_variance", "norm")])
def test_an_fp16_fault_is_traced_to_its_module(project, name, culprit):
    full, half = run(
        project, name, {p: {"format": "coreml", "precision": p} for p in ("fp32", "fp16")}
    )
    assert (full["verdict"], half["verdict"]) == ("pass", "fail")
    assert (full["fidelity"], half["fidelity"]) == ("exact", None)
    assert f"{half['culprit']}.".startswith(f"{culprit}.")
