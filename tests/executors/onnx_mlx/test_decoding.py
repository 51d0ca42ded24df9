import mlx.core as mx
import numpy as np

from exportproof.executors.onnx_mlx import MlxExecutor, executor
from tests.executors.onnx_mlx.graphs import parse
from tests.executors.onnx_mlx.test_microsoft import on_onnxruntime

# As Optimum merges two decoders: both read the outer weights, and one gives an empty stand-in.
MERGED = """g (float[1, 2, q, 64] x, float[1, 2, p, 64] past, bool[1] use_cache_branch)
    => (float[1, 2, q, 64] y, float[1, 2, t, 64] present, float[a, b, c, d] cross) {
    y, present, cross = If(use_cache_branch) <
        else_branch = first () => (float[] y1, float[] k1, float[] c1) {
            k1 = MatMul(x, w)  y1 = Relu(k1)  c1 = Neg(k1)
        },
        then_branch = later () => (float[] y2, float[] k2, float[] c2) {
            new = MatMul(x, w)
            k2 = Concat <axis = 2> (past, new)
            shape = Shape(k2)
            count = Gather(shape, two)
            size = Cast <to = 1> (count)
            turned = Transpose <perm = [0, 1, 3, 2]> (k2)
            scores = MatMul(x, turned)
            weights = Softmax <axis = -1> (scores)
            mixed = MatMul(weights, k2)
            y2 = Div(mixed, size)
            c2 = Constant <value = float[0, 2, 1, 64] {}> ()
        }
    >
}"""


def merged():
    w = np.random.default_rng(0).standard_normal((64, 64), np.float32) / 16
    return parse(MERGED.replace("float[] ", ""), w=w, two=np.array(2))


def step(past, tokens, cached=True):
    x = np.random.default_rng(past.size).standard_normal((1, 2, tokens, 64), np.float32)
    return {"x": x, "past": past, "use_cache_branch": np.array([cached])}


def test_a_merged_decoder_follows_onnxruntime_from_an_empty_past_twice(branches):
    model = merged()
    port = MlxExecutor(model)
    for starts_cached in (False, True):
        past = np.zeros((1, 2, 0, 64), np.float32)
        for number, tokens in enumerate([3, 1, 1, 2]):
            inputs = step(past, tokens, starts_cached or number > 0)
            outputs = port.run(inputs)
            for actual, wanted in zip(outputs.values(), on_onnxruntime(model, inputs), strict=True):
                np.testing.assert_allclose(actual, wanted, atol=1e-5, strict=True)
            past = outputs["present"]


def test_a_growing_past_leaves_no_memory_behind(monkeypatch):
    monkeypatch.setattr(executor, "STALE_BYTES", 2**20)
    port, held = MlxExecutor(merged()), []
    for length in range(64, 2048, 32):
        port.run(step(np.zeros((1, 2, length, 64), np.float32), 1))
        held.append(mx.get_active_memory() + mx.get_cache_memory())
    assert max(held) - held[0] < 6 * 2**20  # all the pasts together come to 32 MB
