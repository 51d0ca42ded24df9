from contextlib import nullcontext

import pytest

from exportproof.backends import mlx_blas
from tests.executors.onnx_mlx.graphs import gpu_branches

mlx_blas.adopt()  # as in our workers


@pytest.fixture(params=[nullcontext, gpu_branches], ids=["default", "gpu-branches"])
def branches(request):
    """Run the test twice: as this machine would, and along the code written for a GPU."""
    with request.param():
        yield
