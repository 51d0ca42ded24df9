"""FP16 is really FP16: it rounds, overflows and underflows."""

import numpy as np
import pytest

from exportproof.errors import UnavailableError
from exportproof.executors.onnx_mlx import MlxExecutor
from tests.executors.onnx_mlx.graphs import parse, single


@pytest.fixture(params=["an FP16 graph", "dtype float16"])
def in_fp16(request, branches):
    """Run nodes from x to y in FP16, each of the two ways of asking for it."""
    is_graph = request.param == "an FP16 graph"
    name, dtype = ("float16", np.float16) if is_graph else ("float", np.float32)

    def run(body, x, **weights):
        weights = {key: np.array(value, dtype) for key, value in weights.items()}
        model = parse(f"g ({name}[] x) => ({name}[] y) {{ {body} }}", **weights)
        y = MlxExecutor(model, "float32" if is_graph else "float16").run({"x": np.array(x, dtype)})
        assert y["y"].dtype == dtype
        return y["y"].tolist()

    return run


def test_each_node_rounds(in_fp16):
    assert in_fp16("s = Add(x, w) y = Sub(s, x)", [2048, 1024], w=[1, 1]) == [0, 1]


def test_an_inner_value_overflows_and_underflows(in_fp16):
    assert in_fp16("s = Mul(x, x) y = Div(s, x)", [300, 1e-4, 2]) == [np.inf, 0, 2]


def test_a_product_overflows_before_its_bias_is_added(in_fp16):
    assert in_fp16("p = MatMul(x, w) y = Add(p, b)", [[300]], w=[[300]], b=[-60000]) == [[np.inf]]


def test_attention_scores_overflow(in_fp16):
    body = "s = MatMul(x, x) p = Softmax<axis = -1>(s) y = MatMul(p, x)"
    assert np.isnan(in_fp16(body, np.full((1, 1, 2, 2), 300))).all()


@pytest.mark.parametrize("body", ["y = MatMul(x, w)", "y = ReduceSum(x)"])
def test_sums_inside_a_node_are_taken_in_fp32(in_fp16, body):
    assert in_fp16(body, np.ones((1, 4096)), w=np.ones((4096, 1))) == [[4096]]


def test_dtype_float16_does_not_round_sizes_or_scales():
    model = parse(
        """g (float[n] x) => (float[m] y, float[k] z) {
            size = Shape(x)
            real = Cast<to = 1>(size)
            doubled = Add(real, real)
            sizes = Cast<to = 7>(doubled)
            y = Resize(x, , , sizes)
            z = Resize(x, , scales)
        }""",
        scales=np.float32([1.1]),
    )
    outputs = MlxExecutor(model, "float16").run({"x": np.zeros(48_001, np.float32)})
    assert (outputs["y"].size, outputs["z"].size) == (96_002, 52_801)


def test_dtype_float16_keeps_a_mask_of_finfo_min_finite_but_lets_weights_overflow():
    weights = np.float32([np.finfo(np.float32).min, 1e5])
    model = parse("g (float[2] x) => (float[2] y) { y = Mul(x, w) }", w=weights)
    y = MlxExecutor(model, "float16").run({"x": np.float32([1, 1])})["y"]
    assert y.tolist() == [-65504, np.inf]


def test_dtype_float16_refuses_integer_products():
    model, _ = single("MatMulInteger", [np.uint8([[1]]), np.uint8([[1]])])
    with pytest.raises(UnavailableError, match="MatMulInteger with dtype float16"):
        MlxExecutor(model, "float16")
