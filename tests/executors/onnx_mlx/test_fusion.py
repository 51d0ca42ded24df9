"""Fusion changes the speed and never the answer, least of all that of a faulty graph."""

import math
from unittest import mock

import mlx.core as mx
import numpy as np
import pytest

from exportproof.executors.onnx_mlx import MlxExecutor, kernels
from tests.executors.onnx_mlx.graphs import parse

X = np.random.default_rng(0).standard_normal((1, 2, 4, 4), np.float32)
SCALARS = {"root": 2**0.5, "inverse": 0.5**0.5, "one": 1, "half": 0.5, "near": 1.41, "zero": 0}
GATE = "d = Div(x, root) e = Erf(d) g = Add(e, one)"
GUARD = "n = IsNaN(p) c = Where(n, zero, p) y = MatMul(c, x)"


def fused_calls(kernel, body, **weights):
    """How often the kernel ran. The answer must be the one that node by node gives."""
    weights |= {name: np.float32(value) for name, value in SCALARS.items()}
    model = parse(f"g (float[1, 2, 4, 4] x) => (float[] y) {{ {body} }}", **weights)
    with mock.patch.object(kernels, kernel, wraps=getattr(kernels, kernel)) as spy:
        executor = MlxExecutor(model)
        plain = executor.run({"x": X}, lambda node, outputs: None)["y"]
        assert spy.call_count == 0
        np.testing.assert_allclose(executor.run({"x": X})["y"], plain, 1e-5, 1e-6, strict=True)
    assert sum(executor.nodes_run().values()) == len(model.graph.node)
    return spy.call_count


@pytest.mark.parametrize(
    ("body", "calls"),
    [
        ("y = Gelu(x)", 1),
        (f"{GATE} m = Mul(x, g) y = Mul(m, half)", 1),
        (f"{GATE} m = Mul(half, g) y = Mul(x, m)", 1),
        ("d = Mul(inverse, x) e = Erf(d) g = Add(one, e) m = Mul(x, half) y = Mul(m, g)", 1),
        ('y = Gelu<approximate = "tanh">(x)', 0),
        ("d = Div(x, near) e = Erf(d) g = Add(e, one) m = Mul(x, g) y = Mul(m, half)", 0),
        ("d = Div(root, x) e = Erf(d) g = Add(e, one) m = Mul(x, g) y = Mul(m, half)", 0),
        (f"{GATE} o = Abs(x) m = Mul(o, g) y = Mul(m, half)", 0),
        (f"{GATE} m = Mul(x, g) h = Mul(m, half) y = Add(h, e)", 0),
    ],
)
def test_only_a_true_gelu_is_fused(body, calls, branches):
    assert fused_calls("gelu", body) == calls


def test_gelu_kernel_is_as_exact_as_fp32_allows():
    x = np.float32([*np.linspace(-8, 8, kernels.CHUNK + 5), -1e30, 1e30, np.inf, np.nan])
    exact = [0.5 * v * math.erfc(-v / math.sqrt(2)) for v in x.tolist()]
    np.testing.assert_allclose(np.array(kernels.gelu(mx.array(x))), exact, rtol=4e-7, atol=1.5e-6)


def test_decay_is_as_exact_as_fp32_allows_and_a_masked_key_weighs_nothing():
    x = np.linspace(-87, 0, 100_001, dtype=np.float32)
    error = np.abs(np.array(kernels.decay(mx.array(x))) / np.exp(x.astype(float)) - 1)
    assert (error < 3e-7 + 1e-7 * np.abs(x)).all()  # x itself is only that exact
    edges = mx.array(np.float32([0, -100, np.finfo(np.float32).min, -np.inf, np.nan]))
    np.testing.assert_array_equal(np.array(kernels.decay(edges)), [1, 0, 0, 0, np.nan])


@pytest.mark.parametrize(("bias", "calls"), [(X[0, 0, 0], 1), (X[0, 0], 0)])
def test_product_and_bias_are_fused(bias, calls):
    assert fused_calls("linear", "p = MatMul(x, w) y = Add(b, p)", w=X[0, 1], b=bias) == calls


@pytest.mark.parametrize("ending", [GUARD, "y = MatMul(p, x)"], ids=["guarded", "bare"])
@pytest.mark.parametrize(
    "mask",
    [
        [0, 0, -np.inf, -np.inf],
        [[0], [-np.inf], [0], [0]],
        [[0], [np.finfo(np.float32).min], [0], [0]],
        [[0], [np.nan], [0], [0]],
        np.zeros((3, 1, 1, 1)),
    ],
    ids=["padding", "blind row", "finite blind row", "NaN", "wider than the scores"],
)
def test_fused_attention_keeps_the_graphs_answer_for_any_mask(mask, ending, branches):
    body = f"s = MatMul(x, x) t = Div(s, root) m = Add(t, mask) p = Softmax<axis = -1>(m) {ending}"
    assert fused_calls("attention", body, mask=np.float32(mask)) == 1


def test_softmax_over_the_wrong_axis_is_not_mended():
    assert fused_calls("attention", f"s = MatMul(x, x) p = Softmax<axis = 2>(s) {GUARD}") == 0
