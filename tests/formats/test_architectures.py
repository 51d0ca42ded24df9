"""The model families that people bring export, and give their source's answers in FP32."""

import numpy as np
import pytest

from exportproof.signature import Axis
from tests.formats import architectures as families
from tests.formats.architectures import FAMILIES, family, noise, text
from tests.formats.modules import BATCH_TIME, export, inspect, reference, run


def assert_agrees(path, model, inputs):
    expected = reference(model.module, inputs)["output"]
    found = run(path, inputs)["output"]
    assert found.shape == expected.shape
    assert np.abs(found - expected).max() < 1e-5 * np.abs(expected).max()


@pytest.mark.parametrize("build", FAMILIES)
def test_a_family_converts_to_core_ml(build, tmp_path):
    model = family(build)
    path = export("coreml", model, tmp_path)
    assert_agrees(path, model, model.example)
    assert inspect(path).findings == ()


@pytest.mark.parametrize("name", ["onnx", "coreml"])
def test_attention_with_a_position_bias_takes_other_sizes(name, tmp_path):
    model = family(families.t5_encoder, BATCH_TIME)
    path = export(name, model, tmp_path)
    assert_agrees(path, model, text(length=19, rows=3))
    assert inspect(path).notes == ()  # so the dynamo exporter made it


def test_group_norm_takes_other_batch_sizes_in_core_ml(tmp_path):
    model = family(families.wav2vec2, (Axis("batch", 1, 4), Axis("time", 100, 1000)))
    assert_agrees(export("coreml", model, tmp_path), model, {"input_values": noise(3, 777)})
