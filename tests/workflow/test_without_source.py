"""Models that are only artifacts: seeded inputs, a sibling or a stored file as the reference."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from tests.workflow.tiny import noise

WEIGHT = noise(0, 16, 16)


def write_graph(project, name, weight=WEIGHT, rows=2, external=False):
    def tensor(name):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, [rows, 16])

    node = helper.make_node("MatMul", ["x", "w"], ["y"])
    graph = helper.make_graph(
        [node], "g", [tensor("x")], [tensor("y")], [numpy_helper.from_array(weight, "w")]
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    (project.folder / name).parent.mkdir(exist_ok=True)
    onnx.save(
        model,
        project.folder / name,
        save_as_external_data=external,
        location="w.data",
        size_threshold=0,
    )


def compute(project, **model):
    project.configure({"m": model}, backends=["onnxruntime"])
    return project.compute()


def test_a_graph_alone_is_unchecked_and_that_will_do(project):
    write_graph(project, "a.onnx")
    outcome = compute(project, artifacts={"a": {"path": "a.onnx"}})
    assert (outcome.status, outcome.verdicts) == (0, {"m/a/onnxruntime": "unchecked"})


def test_a_graph_alone_must_still_be_finite(project):
    write_graph(project, "a.onnx", WEIGHT * np.nan)
    assert compute(project, artifacts={"a": {"path": "a.onnx"}}).verdicts == {
        "m/a/onnxruntime": "fail"
    }


def test_a_dynamic_axis_is_never_guessed(project):
    write_graph(project, "a.onnx", rows="frames")
    row = compute(project, artifacts={"a": {"path": "a.onnx"}}).row("m/a/onnxruntime")
    assert row["verdict"] == "error"
    assert "frames" in row["reasons"][0]
    assert compute(project, artifacts={"a": {"path": "a.onnx"}}, axes={"frames": 5}).status == 0


def test_a_folders_variants_are_compared_with_their_plain_siblings(project):
    for name, weight in {
        "a": WEIGHT,
        "a_quant": WEIGHT * 1.01,
        "b": WEIGHT,
        "b_quant": WEIGHT.T.copy(),
    }.items():
        write_graph(project, f"graphs/{name}.onnx", weight)
    assert list(compute(project, artifacts="graphs").verdicts.values()) == [
        "unchecked",
        "pass",
        "unchecked",
        "fail",
    ]


@pytest.mark.parametrize(("gain", "verdict"), [(1, "pass"), (1.1, "fail")])
def test_a_stored_reference_decides(project, gain, verdict):
    write_graph(project, "a.onnx")
    project.case("stored.npz", x=noise(1, 2, 16), y=noise(1, 2, 16) @ WEIGHT * gain)
    outcome = compute(project, artifacts={"a": {"path": "a.onnx"}}, reference="stored.npz")
    assert outcome.verdicts == {"m/a/onnxruntime": verdict}


def test_a_change_to_external_data_alone_is_noticed(project):
    write_graph(project, "a.onnx", external=True)
    project.case("stored.npz", x=noise(1, 2, 16), y=noise(1, 2, 16) @ WEIGHT)
    model = {"artifacts": {"a": {"path": "a.onnx"}}, "reference": "stored.npz"}
    assert compute(project, **model).status == 0
    (project.folder / "w.data").write_bytes((WEIGHT * 2).tobytes())
    assert compute(project, **model).verdicts == {"m/a/onnxruntime": "fail"}
