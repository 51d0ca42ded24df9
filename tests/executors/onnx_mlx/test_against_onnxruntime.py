"""Random settings of the intricate ops, which ONNX's own few cases do not reach."""

import numpy as np
import onnxruntime
import pytest

from exportproof.executors.onnx_mlx import MlxExecutor
from tests.executors.onnx_mlx.graphs import single

DRAWS = 40


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def int(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def ints(self, low, high, count):
        return [self.int(low, high) for _ in range(count)]

    def one(self, *choices):
        return choices[self.int(0, len(choices) - 1)]

    def floats(self, *shape):
        return self.rng.standard_normal(shape, np.float32)

    def levels(self, dtype, *shape):
        return self.rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, True)

    def window(self, rank):
        return {
            "strides": self.ints(1, 3, rank),
            "dilations": self.ints(1, 2, rank),
            "pads": self.ints(0, 1, 2 * rank),
        }


def conv(d):
    rank, group = d.int(1, 3), d.int(1, 3)
    x, w = d.floats(2, 2 * group, *d.ints(5, 8, rank)), d.floats(3 * group, 2, *d.ints(1, 3, rank))
    same = {"auto_pad": d.one("SAME_UPPER", "SAME_LOWER"), "strides": d.ints(1, 2, rank)}
    return single("Conv", [x, w, d.floats(3 * group)], group=group, **d.one(d.window(rank), same))


def conv_transpose(d):
    rank, group = d.int(1, 3), d.int(1, 3)
    x, w = d.floats(2, 2 * group, *d.ints(3, 5, rank)), d.floats(2 * group, 3, *d.ints(3, 5, rank))
    window = d.window(rank)
    window["output_padding"] = [d.int(0, stride - 1) for stride in window["strides"]]
    same = {"auto_pad": d.one("SAME_UPPER", "SAME_LOWER"), "strides": d.ints(1, 3, rank)}
    return single("ConvTranspose", [x, w, d.floats(3 * group)], group=group, **d.one(window, same))


def max_pool(d):
    rank = d.int(1, 3)
    settings = {"kernel_shape": d.ints(2, 3, rank), "ceil_mode": d.int(0, 1), **d.window(rank)}
    x = d.floats(2, 2, *d.ints(5, 9, rank))
    return single("MaxPool", [x], outputs=2, storage_order=d.int(0, 1), **settings)


def average_pool(d):
    rank = d.int(1, 3)
    settings = {"kernel_shape": d.ints(2, 3, rank), "ceil_mode": d.int(0, 1), **d.window(rank)}
    if d.int(0, 1):
        settings |= {"count_include_pad": 1, "dilations": [1] * rank}
    return single("AveragePool", [d.floats(2, 2, *d.ints(5, 9, rank))], **settings)


def resize(d):
    scales = np.float32([1, 1, d.one(0.5, 0.75, 1.5, 2), d.one(0.6, 1.2, 2, 3)])
    target = d.one([scales], [None, np.int64([1, 2, *d.ints(2, 16, 2)])])
    transformations = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
    return single(
        "Resize",
        [d.floats(1, 2, 8, 16), None, *target],
        mode=d.one("nearest", "linear", "cubic"),
        coordinate_transformation_mode=d.one(*transformations),
        nearest_mode=d.one("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
    )


def grid_sample(d):
    return single(
        "GridSample",
        [d.floats(2, 2, 4, 5), d.floats(2, 3, 3, 2)],
        mode=d.one("nearest", "linear", "cubic"),
        padding_mode=d.one("zeros", "border", "reflection"),
        align_corners=d.int(0, 1),
    )


def slices(d):
    starts, ends = (
        np.int64([d.one(d.int(-8, 8), d.int(-8, 8), 2**62, -(2**63)) for _ in range(2)])
        for _ in range(2)
    )
    steps = np.int64([d.one(1, 2, 3, -1, -2, 2**40) for _ in range(2)])
    return single("Slice", [d.floats(5, 2, 6), starts, ends, np.int64([0, -1]), steps])


def pad(d):
    mode = d.one("constant", "reflect", "edge")
    return single("Pad", [d.floats(6, 7), np.int64(d.ints(-1, 3, 4))], mode=mode)


def gather(d):
    shape = d.one((), (0,), (3,), (2, 2))
    return single("Gather", [d.floats(4, 4, 4), d.rng.integers(-4, 4, shape)], axis=d.int(-3, 2))


def integer_division(d):
    a, b = d.rng.integers(-(2**50), 2**50, 20), d.rng.integers(1, 9, 20) * d.one(1, -1)
    return d.one(single("Div", [a, b]), single("Mod", [a, b]), single("Mod", [a, b], fmod=1))


def top_k(d):
    x = d.rng.integers(-3, 3, (4, 6)).astype(d.one(np.float32, np.int64))
    return single("TopK", [x, np.int64([3])], outputs=2, axis=d.int(-1, 1), largest=d.int(0, 1))


def old_softmax(d):
    op_type = d.one("Softmax", "LogSoftmax", "Hardmax")
    return single(op_type, [d.floats(2, 3, 4)], opset=11, axis=d.int(-2, 2))


def recurrent(d):
    op_type, gates, outputs = d.one(("RNN", 1, 2), ("GRU", 3, 2), ("LSTM", 4, 3))
    direction, sides = d.one(("forward", 1), ("reverse", 1), ("bidirectional", 2))
    weights = [d.floats(sides, 3 * gates, 2), d.floats(sides, 3 * gates, 3)]
    inputs = [d.floats(5, 4, 2), *weights, d.floats(sides, 6 * gates), np.int32(d.ints(1, 5, 4))]
    inputs.append(d.floats(sides, 4, 3))
    settings = d.one({}, {"clip": 0.7})
    if op_type == "LSTM":
        inputs += [d.floats(sides, 4, 3), d.one(None, d.floats(sides, 9))]
    if op_type == "GRU":
        settings["linear_before_reset"] = d.int(0, 1)
    return single(op_type, inputs, outputs, direction=direction, hidden_size=3, **settings)


def matmul_integer(d):
    # Unsigned on both sides: onnxruntime's signed kernel saturates on AVX2.
    depth = d.one(3, 256, 1500)
    a, b = d.levels(np.uint8, 2, 3, depth), d.levels(np.uint8, depth, 4)
    zeros = d.one([], [d.levels(np.uint8), d.levels(np.uint8, 4)])
    return single("MatMulInteger", [a | 128, b | 128, *zeros])


def conv_integer(d):
    x, w = d.levels(np.uint8, 1, 80, 6, 6), d.levels(np.uint8, 4, 40, 3, 3)
    zeros = [d.levels(np.uint8), d.levels(np.uint8)]
    return single("ConvInteger", [x, w, *zeros], group=2, **d.window(2))


def dynamic_quantisation(d):
    x = d.floats(50) * d.one(0, 1, 100) + d.one(0, -9, 9)
    return single("DynamicQuantizeLinear", [x], outputs=3)


CASES = (conv, conv_transpose, max_pool, average_pool, resize, grid_sample, slices, pad, gather)
CASES += (integer_division, top_k, old_softmax, recurrent)
CASES += (matmul_integer, conv_integer, dynamic_quantisation)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
def test_op_agrees_with_onnxruntime(case, branches):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    for seed in range(DRAWS):
        model, inputs = case(Draw(seed))
        expected = onnxruntime.InferenceSession(model.SerializeToString(), options).run(
            None, inputs
        )
        place = f"seed {seed}: {model.graph.node[0]}"
        for actual, wanted in zip(MlxExecutor(model).run(inputs).values(), expected, strict=True):
            if wanted.dtype.kind == "f":
                np.testing.assert_allclose(actual, wanted, 1e-4, 3e-5, err_msg=place, strict=True)
            else:
                np.testing.assert_array_equal(actual, wanted, err_msg=place, strict=True)
