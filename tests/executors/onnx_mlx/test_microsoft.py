"""onnxruntime's own ops, at random settings, against onnxruntime."""

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from exportproof.errors import ExportproofError, UnavailableError
from exportproof.executors.onnx_mlx import MlxExecutor
from tests.executors.onnx_mlx.graphs import single
from tests.executors.onnx_mlx.test_against_onnxruntime import Draw

DRAWS = 40


def node(op_type, arrays, outputs=1, stored=(), unnamed=(), domain="com.microsoft", **attributes):
    model, inputs = single(op_type, arrays, outputs, **attributes)
    graph = model.graph
    graph.node[0].domain = domain
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    for index in sorted(unnamed, reverse=True):
        graph.node[0].output[index] = ""
        del graph.output[index]
    for value in list(graph.input):
        if int(value.name[1:]) in stored:
            graph.initializer.append(numpy_helper.from_array(inputs.pop(value.name), value.name))
            graph.input.remove(value)
    return model, inputs


def maybe(d, array):
    return d.one(None, array)


def activation(d):
    x, bias = 3 * d.floats(2, 3, 8), d.floats(8)
    return d.one(
        node("Gelu", [x]),
        node("BiasGelu", [x, bias]),
        node("FastGelu", [x, maybe(d, bias)]),
        node("QuickGelu", [x], **d.one({}, {"alpha": 1.0})),
    )


def norm(d):
    x, skip = d.floats(2, 3, 8), d.floats(d.one(1, 2), 3, 8)
    gamma, beta, bias = d.floats(8), maybe(d, d.floats(8)), maybe(d, d.floats(8))
    epsilon = d.one({}, {"epsilon": 0.1})
    form = d.one({}, {"outputs": 4, "unnamed": (1, 2)}) | epsilon
    return d.one(
        node("SkipLayerNormalization", [x, skip, gamma, beta, bias], **form),
        node("SkipSimplifiedLayerNormalization", [x, skip, gamma, bias], **form),
        node("SimplifiedLayerNormalization", [x, gamma], domain="", **epsilon),
        node("SimplifiedLayerNormalization", [x, d.floats(3, 8)], domain="", axis=1),
    )


def matmul_n_bits(d):
    bits, block, K, N = d.one(2, 4, 8), d.one(16, 32), d.one(7, 32, 70, 96), d.int(1, 9)
    blocks = -(-K // block)
    zeros = [None, d.levels(np.uint8, N, -(-blocks * bits // 8))]
    zeros += [8 + d.floats(N, blocks)] * (bits == 4)
    scales = d.floats(*d.one([N, blocks], [N * blocks])) / 2**bits
    x, weights = (
        d.floats(*d.one([], [3], [2, 1]), K),
        d.levels(np.uint8, N, blocks, block * bits // 8),
    )
    arrays = [x, weights, scales, d.one(*zeros), None, maybe(d, d.floats(N))]
    return node("MatMulNBits", arrays, stored=(1, 2, 3), K=K, N=N, bits=bits, block_size=block)


def gather_block_quantized(d):
    width, kind = d.one(32, 40, 48), d.one(np.uint8, ml_dtypes.int4, ml_dtypes.uint4)
    blocks, bits = -(-width // 16), d.one(4, 8) if kind is np.uint8 else 4
    sizes = [-(-n * bits // 8) if kind is np.uint8 else n for n in (width, blocks)]
    data, zeros = (d.levels(np.uint8, 5, size).astype(kind) for size in sizes)
    indices = d.rng.integers(-5, 5, d.one((3,), (2, 2)))
    arrays = [data, indices, d.floats(5, blocks), maybe(d, zeros)]
    return node("GatherBlockQuantized", arrays, stored=(0, 2, 3), bits=bits, block_size=16)


def rotary_embedding(d):
    width, x = d.one(0, 4), d.floats(*d.one([2, 3, 16], [2, 2, 3, 8]))
    positions = d.one(np.array([d.int(0, 5)]), d.rng.integers(0, 9, (2, 3)))
    caches = d.floats(2, 9, (width or 8) // 2)
    settings = {"rotary_embedding_dim": width, "num_heads": 2 if width else d.one(0, 2)}
    return node("RotaryEmbedding", [x, positions, *caches], interleaved=d.int(0, 1), **settings)


def multi_head_attention(d):
    tokens, is_cross, past = d.one(1, 3), d.one(False, False, True), d.one(None, 0, 2)
    if is_cross:
        past, total, keys = None, 5, d.floats(2, *d.one([2, 5, 16], [2, 2, 5, 8]))
    else:
        total, keys = tokens + (past or 0), d.floats(2, 2, tokens, 16)
    mask = d.rng.integers(0, 2, d.one((2, total), (2, tokens, total)), np.int32)
    mask[..., 0] = 1
    mask = d.one(None, mask, np.array(d.ints(1, total, 2), np.int32))
    added = maybe(d, d.floats(d.one(1, 2), d.one(1, 2), tokens, total))
    cache = [] if past is None else list(d.floats(2, 2, 2, past, 8))
    arrays = [d.floats(2, tokens, 16), *keys, maybe(d, d.floats(48)), mask, added, *cache]
    settings = d.one({}, {"scale": 0.5}) | d.one({}, {"mask_filter_value": -2.0})
    settings |= {"num_heads": 2, "unidirectional": 0 if is_cross else d.int(0, 1)}
    return node("MultiHeadAttention", arrays, 3 if cache else 1, **settings)


def group_query_attention(d, **changes):
    past, tokens = d.one((0, 5), (0, 1), (4, 1), (4, 3))
    batch, total = 1 if past and tokens > 1 else 2, past + tokens
    ends = np.array([total, total - d.int(0, total > 1)][:batch], np.int32)
    q, k, v = (d.floats(batch, tokens, heads * 32) for heads in (4, 2, 2))
    arrays = d.one([q, k, v], [np.concatenate([q, k, v], -1), None, None])
    arrays += [*d.floats(2, batch, 2, past + d.one(0, 0, 6), 32), ends - 1, np.int32(total)]
    settings = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": d.int(0, 1)}
    if settings["do_rotary"]:
        settings["rotary_interleaved"] = d.int(0, 1)
        positions = maybe(d, d.rng.integers(0, 12, (batch, tokens)))
        arrays += [*d.floats(2, 20, d.one(8, 16)), positions]
    else:
        arrays += [None] * 3
    arrays.append(maybe(d, d.floats(d.one(1, batch), d.one(1, 4), tokens, total)))
    for name, value in (("scale", 0.3), ("softcap", 1.5), ("local_window_size", 3)):
        settings |= d.one({}, {name: value})
    if tokens > 1 and ends.min() < total:  # onnxruntime's kernels differ on the window of padding
        settings.pop("local_window_size", None)
    return node("GroupQueryAttention", arrays, 3, **settings | changes)


def on_onnxruntime(model, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


CASES = (activation, norm, matmul_n_bits, gather_block_quantized, rotary_embedding)
CASES += (multi_head_attention, group_query_attention)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
def test_op_agrees_with_onnxruntime(case, branches):
    for seed in range(DRAWS):
        model, inputs = case(Draw(seed))
        outputs, place = MlxExecutor(model).run(inputs), f"seed {seed}: {model.graph.node[0]}"
        for actual, wanted in zip(outputs.values(), on_onnxruntime(model, inputs), strict=True):
            np.testing.assert_allclose(actual, wanted, 1e-4, 3e-5, err_msg=place, strict=True)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
def test_op_in_float16_stays_near_float32(case, branches):
    for seed in range(5):
        model, inputs = case(Draw(seed))
        full, half = (MlxExecutor(model, dtype).run(inputs) for dtype in ("float32", "float16"))
        for name, values in full.items():
            assert half[name].dtype == np.float16
            assert np.abs(half[name] - values).max() < 0.02 * np.abs(values).max()


def test_weights_that_are_inputs_are_unpacked_afresh():
    d = Draw(0)
    arrays = [d.floats(2, 16), d.levels(np.uint8, 3, 1, 8), d.floats(3)]
    model, inputs = node("MatMulNBits", arrays, K=16, N=3, block_size=16)
    executor = MlxExecutor(model)
    first = executor.run(inputs)["y0"]
    np.testing.assert_allclose(executor.run(inputs | {"x2": 2 * inputs["x2"]})["y0"], 2 * first)


def test_four_bit_tensors_are_read_from_external_data(tmp_path):
    data = np.arange(-7, 8).reshape(3, 5).astype(ml_dtypes.int4)
    model, _ = node("DequantizeLinear", [data, np.float32(2)], stored=(0, 1), domain="")
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    assert MlxExecutor(tmp_path / "m.onnx").run({})["y0"].ravel().tolist() == [*range(-14, 16, 2)]


X = np.ones((1, 2, 16), np.float32)
SIZES = {"K": 16, "N": 1, "block_size": 16}


@pytest.mark.parametrize(
    ("made", "named"),
    [
        (group_query_attention(Draw(0), smooth_softmax=1), "smooth_softmax=1"),
        (group_query_attention(Draw(0), kv_cache_bit_width=8), "attribute kv_cache_bit_width"),
        (node("MultiHeadAttention", [X, X, X, *[None] * 5, X], num_heads=1), "input 8"),
        (node("MatMulNBits", [X, X, X, None, X], **SIZES), "input 4"),
        (node("SkipLayerNormalization", [X, X, X], 2), "output 1"),
        (node("Gelu", [X.astype(ml_dtypes.int4)], stored=(0,)), "type int4"),
        (node("Attention", [X]), "com.microsoft.Attention"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(made, named):
    with pytest.raises(UnavailableError, match=named):
        MlxExecutor(made[0])


@pytest.mark.parametrize(
    ("made", "named"),
    [
        (node("FastGelu", [X, np.ones(16, np.float16)]), "mixes float16 and float32"),
        (node("MatMulNBits", [X, X, X], K=16, N=1), "lacks the attribute block_size"),
        (node("SkipLayerNormalization", [X, X]), "has 2 inputs"),
    ],
)
def test_a_node_that_onnxruntime_would_not_load_is_an_error(made, named):
    with pytest.raises(ExportproofError, match=named):
        MlxExecutor(made[0]).run(made[1])
