import numpy as np
import pytest

from exportproof.executors.mil import MilExecutor
from exportproof.formats.coreml.export import export
from exportproof.records.artifacts import ExportOptions
from tests.executors.onnx_mlx.checkpoints import CHECKPOINTS, load
from tests.formats.modules import as_declared, exportable, reference


@pytest.mark.real_model
@pytest.mark.parametrize("name", CHECKPOINTS)
def test_real_weights_match_torch_in_fp32(name, tmp_path):
    model = exportable(*load(name))
    executor = MilExecutor.load(export(model, ExportOptions(), tmp_path))
    outputs = executor.run(as_declared(model.example, executor.interface.signature))
    for output, expected in reference(model.module, model.example).items():
        error, scale = np.abs(outputs[output] - expected).max(), np.abs(expected).max()
        print(f"{name} {output}: off by {error:.1e}, where values reach {scale:.3g}")
        assert outputs[output].shape == expected.shape
        assert error <= 2e-4 * scale
