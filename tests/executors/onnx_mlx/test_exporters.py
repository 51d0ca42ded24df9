"""What torch's two exporters write runs on MLX, and gives torch's own answers."""

import numpy as np
import pytest
import torch

from exportproof.executors.onnx_mlx import MlxExecutor
from tests.executors.onnx_mlx.families import FAMILIES, Recurrent

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])
@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_export_matches_torch_fused_and_node_by_node(family, dynamo, tmp_path):
    torch.manual_seed(0)
    module, path, axis = family().eval(), tmp_path / "model.onnx", FAMILIES[family]
    if not dynamo:
        sizes, free = (12, 18), {"dynamic_axes": {"x": {axis: "size"}}}
    elif family is Recurrent:  # whose length this exporter fixes
        sizes, free = (12,), {}
    else:
        sizes, free = (12, 18), {"dynamic_shapes": [{axis: torch.export.Dim.AUTO}]}
    names = {"input_names": ["x"], "output_names": ["y"]}
    torch.onnx.export(
        module, (module.case(12),), path, dynamo=dynamo, verbose=False, **names, **free
    )
    executor = MlxExecutor(path)
    for size in sizes:
        x = module.case(size)
        expected = module(x).detach().numpy()
        for observe in (None, lambda node, outputs: None):
            actual = executor.run({"x": x.numpy()}, observe)["y"]
            np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5, strict=True)
