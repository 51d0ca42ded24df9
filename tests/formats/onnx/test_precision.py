import numpy as np
import onnx
import pytest
from onnxruntime import quantization

from exportproof.formats.onnx.inspection import inspect
from tests.formats.onnx.texts import write

STORED = """<float[2, 2] w = {0.1, 0.2, 0.3, 0.4}, float16[2, 2] h = {1, 2, 3, 4}, float s = {0.5},
    int8[2, 2] q = {1, 2, 3, 4}, int8[2, 2] mask = {1, 0, 1, 1}, int8 z = {0},
    float16[2, 2] half_mask = {0, 0, 0, 64511}>"""
WIDEN, HALVE = "Cast <to = 1>", "Cast <to = 10>"


@pytest.mark.parametrize(
    ("body", "held"),
    [
        ("y = MatMul(x, w)", None),
        (f"m = {WIDEN} (mask) k = Mul(m, s) p = MatMul(x, w) y = Mul(p, k)", None),
        (f"m = {WIDEN} (half_mask) p = MatMul(x, w) y = Add(p, m)", None),
        (f"a = {HALVE} (x) b = {WIDEN} (a) y = MatMul(b, w)", None),
        ("p = DequantizeLinear(bytes, s) y = MatMul(p, w)", None),
        ("p = MatMul(x, w) y = QuantizeLinear(p, s)", None),
        ("i = Cast <to = 7> (q) y = Gather(w, i)", None),
        ("v = DequantizeLinear(q, s, z) y = MatMul(x, v)", "int8"),
        ("a = QuantizeLinear(x, s, z) b = DequantizeLinear(a, s, z) y = MatMul(b, w)", "int8"),
        ("a = QuantizeLinear <output_dtype = 22> (w, s) y = DequantizeLinear(a, s)", "int4"),
        (f"r = Gather(q, bytes) f = {WIDEN} (r) y = Mul(f, s)", "int8"),
        ("y = local.MatMulNBits <bits = 4> (x, q, s)", "int4"),
        ("y = local.MatMulNBits <bits = 8> (x, q, s)", "int8"),
        (f"v = {WIDEN} (h) y = MatMul(x, v)", "fp16"),
        (f"a = {HALVE} (x) b = {HALVE} (w) p = MatMul(a, b) y = {WIDEN} (p)", "fp16"),
        (f"a = {HALVE} (x) p = Softmax(a) y = {WIDEN} (p)", "fp16"),
    ],
)
def test_weights_and_arithmetic_set_the_precision_and_masks_and_casts_do_not(tmp_path, body, held):
    graph = f"g (float[2, 2] x, uint8[2, 2] bytes) => (float[] y) {STORED} {{ {body} }}"
    assert inspect(write(tmp_path, graph)).precision == held


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.feeds = iter([{"x": np.eye(2, dtype=np.float32)}])

    def get_next(self):
        return next(self.feeds, None)


@pytest.mark.parametrize("style", ["dynamic", "QDQ", "QOperator"])
def test_onnxruntimes_quantised_files_are_int8(tmp_path, style):
    graph = "g (float[2, 2] x) => (float[2, 2] y) <float[2, 2] w = {1, 2, 3, 4}> {y = MatMul(x, w)}"
    plain, small = onnx.load(write(tmp_path, graph)), tmp_path / "small.onnx"
    del plain.opset_import[1]
    if style == "dynamic":
        quantization.quantize_dynamic(plain, small)
    else:
        quantization.quantize_static(plain, small, Calibration(), quantization.QuantFormat[style])
    assert inspect(small).precision == "int8"
