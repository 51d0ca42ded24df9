"""Real weights, exported by the product, give the source's answers on MLX."""

import numpy as np
import pytest

from exportproof.executors.onnx_mlx import MlxExecutor
from tests.executors.onnx_mlx import checkpoints

pytestmark = pytest.mark.real_model


@pytest.mark.parametrize("name", checkpoints.CHECKPOINTS)
def test_fp32_export_matches_its_source(name, tmp_path):
    module, inputs = checkpoints.load(name)
    actual = MlxExecutor(checkpoints.exported(module, inputs, tmp_path)).run(inputs)
    for output, expected in checkpoints.reference(module, inputs).items():
        np.testing.assert_allclose(actual[output], expected, rtol=5e-3, atol=5e-3, strict=True)
        # An absolute limit alone is blind to small outputs.
        assert np.linalg.norm(actual[output] - expected) <= 1e-4 * np.linalg.norm(expected)


@pytest.mark.parametrize("name", ["distilbert", "wav2vec2"])
def test_dynamic_export_matches_at_another_length(name, tmp_path):
    module, inputs = checkpoints.load(name)
    executor = MlxExecutor(checkpoints.exported(module, inputs, tmp_path, dynamic=True))
    shorter = {key: array[:, : array.shape[1] // 3] for key, array in inputs.items()}
    expected = checkpoints.reference(module, shorter)["logits"]
    np.testing.assert_allclose(executor.run(shorter)["logits"], expected, 5e-3, 5e-3, strict=True)
