import numpy as np
import onnx
import pytest
import torch
from onnx.reference import ReferenceEvaluator
from torch import nn

from exportproof.errors import ExportproofError
from exportproof.formats.onnx import saving
from exportproof.formats.onnx.inspection import companions
from exportproof.formats.onnx.provenance import source_module
from exportproof.signature import Axis
from tests.formats.modules import (
    BATCH_TIME,
    Function,
    Tagger,
    export,
    exportable,
    inspect,
    of_function,
    reference,
    run,
    tagger,
    tokens,
)


def modules_of(path, op_type):
    return [source_module(n) for n in onnx.load(path).graph.node if n.op_type == op_type]


def test_int8_nodes_keep_their_modules_and_their_weights_cannot_saturate(tmp_path):
    path = export("onnx", tagger(), tmp_path, "int8")
    onnx.checker.check_model(path, full_check=True)
    assert modules_of(path, "MatMulInteger") == ["layers.0.mix", "layers.1.mix", "head"]
    assert modules_of(path, "Tanh") == ["layers.0", "layers.1"]
    assert modules_of(path, "Div") == [""]
    graph = onnx.load(path).graph
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "MatMulInteger":
            assert 2 * 255 * int(np.abs(stored[node.input[1]]).max()) < 2**15
    assert not any(array.dtype == np.float32 and array.size >= 160 for array in stored.values())


class Shortcut(Tagger):
    def forward(self, ids, mask, idle):
        scores = super().forward(ids, mask)["scores"]
        return scores if mask.all() else -scores


def test_a_branch_on_data_falls_back_to_a_trace_and_says_so(tmp_path):
    inputs = tokens() | {"idle": np.zeros((2, 6), np.float32)}
    model = exportable(Shortcut(), inputs, BATCH_TIME)
    path = export("onnx", model, tmp_path)
    found = inspect(path)
    assert [i.name for i in found.inputs] == ["ids", "mask", "idle"]
    assert [str(i) for i in found.inputs] == [str(i) for i in model.signature]
    assert "traced with TorchScript" in found.notes[0]
    assert modules_of(path, "Tanh") == ["layers.0", "layers.1"]
    expected = reference(model.module, inputs)["output"]
    np.testing.assert_allclose(run(path, inputs)["output"], expected, atol=1e-5)


def test_a_model_that_neither_exporter_takes_gives_both_causes(tmp_path):
    model = of_function(lambda x: torch.linalg.eigvalsh(x), x=np.eye(2, dtype=np.float32))
    with pytest.raises(ExportproofError, match=r"dynamo: .*eig.* TorchScript: .*eig"):
        export("onnx", model, tmp_path)


@pytest.mark.parametrize(
    "layer", [nn.Linear(3, 2), Function(lambda input: input.sum(1) / int(input.shape[1]))]
)
def test_an_axis_that_the_exporter_fixes_is_declared_fixed(layer, tmp_path):
    model = exportable(layer, {"input": np.ones((2, 3), np.float32)}, (Axis("rows"), Axis("width")))
    found = inspect(export("onnx", model, tmp_path))
    assert found.inputs[0].shape == (Axis("rows"), 3)
    assert found.inputs[0].frozen == (1,)


def test_fp16_leaves_in_fp32_what_must_be_and_what_only_counts_positions(tmp_path):
    def function(x):
        positions = torch.arange(x.shape[-1]).float()  # FP16 cannot count past 2,048
        return nn.functional.interpolate(x + positions.sin(), scale_factor=2.0)

    model = of_function(function, (1, 1, Axis("time")), x=np.ones((1, 1, 4), np.float32))
    path = export("onnx", model, tmp_path, "fp16")
    onnx.checker.check_model(path, full_check=True)  # Resize's scales have to be FP32
    inputs = {"x": np.ones((1, 1, 3000), np.float32)}
    expected = reference(model.module, inputs)["output"]
    np.testing.assert_allclose(run(path, inputs)["output"], expected, atol=2e-3)


def test_fp16_takes_a_norms_statistics_and_the_angles_of_given_positions_in_fp32(tmp_path):
    def function(x, positions):
        angles = positions[..., None].float() * torch.tensor([1.0, 0.3])
        return x * torch.rsqrt(x.float().pow(2).mean(-1, keepdim=True) + 1e-5) * angles.cos()

    inputs = {"x": np.float32([[20_000, -900], [1, 2]]), "positions": np.array([2049, 7001])}
    model = of_function(function, **inputs)
    literal = ReferenceEvaluator(str(export("onnx", model, tmp_path, "fp16")))  # it rounds each op
    expected = reference(model.module, inputs)["output"]
    np.testing.assert_allclose(literal.run(None, inputs)[0], expected, atol=3e-3)


def test_weights_beyond_the_limit_go_to_one_file_beside_the_model(tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "INLINE_LIMIT", 1000)
    model = tagger()
    path = export("onnx", model, tmp_path)
    assert companions(path) == ["model.onnx.data"]
    assert inspect(path).findings == ()
    expected = reference(model.module, model.example)["scores"]
    np.testing.assert_allclose(run(path, model.example)["scores"], expected, atol=1e-5)
