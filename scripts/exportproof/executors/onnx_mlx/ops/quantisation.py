"""Linear quantisation, and exact integer products."""

from functools import reduce

import mlx.core as mx

from exportproof.executors.onnx_mlx.ops.convolution import convolve_by_product
from exportproof.executors.onnx_mlx.ops.table import op
from exportproof.executors.onnx_mlx.ops.windows import AutoPad, Window, per_channel
from exportproof.executors.onnx_mlx.tensors import Tensor, axis_of, widen

# MLX multiplies only floats. FP32 holds every integer up to 2**24, so a sum of this many
# products of two 8-bit differences is exact, in whatever order it is added.
EXACT_TERMS = 256


def _spread(values: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """A scale or zero point, per tensor, per axis or per block, ready to broadcast over x."""
    if values.size == 1:
        return values.reshape(())
    axis = axis_of(axis, x.ndim)
    if not block_size:
        return values.reshape(x.shape[axis], *[1] * (x.ndim - axis - 1))
    return mx.repeat(values, block_size, axis)[(slice(None),) * axis + (slice(x.shape[axis]),)]


def _saturate(levels: Tensor, dtype: mx.Dtype) -> Tensor:
    return mx.clip(levels, mx.iinfo(dtype).min, mx.iinfo(dtype).max).astype(dtype)


@op("QuantizeLinear", exact=("y_scale",))
def quantize_linear(
    x: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: mx.Dtype | None = None,
    precision: mx.Dtype | None = None,
    saturate: int = 1,  # concerns only the 8-bit floats
) -> Tensor:
    working = precision or y_scale.dtype
    ratio = x.astype(working) / _spread(y_scale, x, axis, block_size).astype(working)
    levels = mx.round(widen(ratio))
    if y_zero_point is None:
        return _saturate(levels, output_dtype or mx.uint8)
    return _saturate(levels + _spread(y_zero_point, x, axis, block_size), y_zero_point.dtype)


@op("DequantizeLinear", exact=("x_scale",), nibbles=("x", "x_zero_point"))
def dequantize_linear(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: mx.Dtype | None = None,
) -> Tensor:
    zero = None if x_zero_point is None else _spread(x_zero_point, x, axis, block_size)
    scaled = _centred(x, zero) * widen(_spread(x_scale, x, axis, block_size))
    return scaled.astype(output_dtype or x_scale.dtype)


@op("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    low, high = mx.minimum(x.min(), 0), mx.maximum(x.max(), 0)
    scale = mx.where(high == low, 1, (high - low) / 255)
    zero_point = _saturate(mx.round(-low / scale), mx.uint8)
    return quantize_linear(x, scale, zero_point), scale, zero_point


def _centred(x: Tensor, zero_point: Tensor | None) -> Tensor:
    levels = x.astype(mx.float32)
    return levels if zero_point is None else levels - zero_point.astype(mx.float32)


def _exact_product(A: Tensor, B: Tensor) -> Tensor:
    cuts = list(range(EXACT_TERMS, A.shape[-1], EXACT_TERMS))
    parts = zip(mx.split(A, cuts, -1), mx.split(B, cuts, max(B.ndim - 2, 0)), strict=True)
    return reduce(mx.add, [(a @ b).astype(mx.int32) for a, b in parts])


@op("MatMulInteger")
def matmul_integer(
    A: Tensor, B: Tensor, a_zero_point: Tensor | None = None, b_zero_point: Tensor | None = None
) -> Tensor:
    if a_zero_point is not None and a_zero_point.ndim == 1 and A.ndim > 1:
        a_zero_point = a_zero_point[:, None]  # one a row
    return _exact_product(_centred(A, a_zero_point), _centred(B, b_zero_point))


@op("ConvInteger")
def conv_integer(
    x: Tensor,
    w: Tensor,
    x_zero_point: Tensor | None = None,
    w_zero_point: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: list[int] | None = None,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Tensor:
    window = Window.over(
        x.shape[2:], kernel_shape or w.shape[2:], auto_pad, dilations, pads, strides
    )
    weights = _centred(w, None if w_zero_point is None else per_channel(w_zero_point, w.ndim + 1))
    return convolve_by_product(_centred(x, x_zero_point), weights, window, group, _exact_product)
