import coremltools as ct
import numpy as np
import pytest
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import get_new_symbol

from exportproof.errors import ExportproofError, UnavailableError
from exportproof.executors.mil import MilExecutor
from tests.executors.mil.programs import run
from tests.formats import modules

X = np.ones((1, 2, 3), np.float32)


@pytest.mark.parametrize(
    ("body", "sound", "rejected", "message"),
    [
        (
            lambda x, kind: mb.linear(x=mb.cast(x=x, dtype=kind), weight=X[0]),
            "fp32",
            "int32",
            "a linear of integers",
        ),
        (lambda x, axis: mb.squeeze(x=x, axes=[axis]), 0, -2, "an axis of size 2"),
        (
            lambda x, size: mb.resize(x=x, shape=[0, size, 4], resized_dims=np.uint32(2)),
            2,
            0,
            "a size given as 0",
        ),
    ],
)
def test_what_apples_tests_expect_to_fail_is_an_error(body, sound, rejected, message):
    np.testing.assert_array_less(0, run(lambda x: body(x, sound), x=X))
    with pytest.raises(ExportproofError, match=f"Core ML op .*{message}") as caught:
        run(lambda x: body(x, rejected), x=X)
    assert not isinstance(caught.value, UnavailableError)  # which would not fail the run


def test_a_squeeze_of_a_free_axis_is_rejected_when_its_size_is_known():
    @mb.program([mb.TensorSpec((1, get_new_symbol(), 3))], opset_version=ct.target.iOS17)
    def program(x):
        return mb.squeeze(x=x, axes=[1])

    with pytest.raises(ExportproofError, match="an axis of size 2"):
        MilExecutor(program).run({"x": X})


def test_our_own_export_of_an_integer_product_and_an_idle_squeeze_runs(tmp_path):
    def function(n):
        return {"product": n @ n.new_tensor([[1, 2], [3, 4]]), "same": n.squeeze(1) + 1}

    inputs = {"n": np.array([[1, 1]])}
    path = modules.export("coreml", modules.of_function(function, **inputs), tmp_path)
    outputs = {name: array.tolist() for name, array in modules.run(path, inputs).items()}
    assert outputs == {"product": [[4, 6]], "same": [[2, 2]]}
