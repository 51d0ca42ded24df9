from contextlib import nullcontext

import pytest

from tests.executors.onnx_mlx.graphs import gpu_branches


@pytest.fixture(params=[nullcontext, gpu_branches], ids=["default", "gpu-branches"])
def branches(request):
    """Run the test twice: as this machine would, and along the code written for a GPU."""
    with request.param():
        yield
