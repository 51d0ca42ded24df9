"""Pools over sliding windows, and over whole maps."""

import math
from dataclasses import replace

import mlx.core as mx

from exportproof.executors.onnx_mlx.ops.reductions import average, total
from exportproof.executors.onnx_mlx.ops.table import Flag, op, rounds_once
from exportproof.executors.onnx_mlx.ops.windows import AutoPad, Window
from exportproof.executors.onnx_mlx.refusals import Unsupported
from exportproof.executors.onnx_mlx.tensors import Tensor, lowest


def _overhang(window: Window, sizes: tuple[int, ...], ceil_mode: int) -> list[int]:
    """The padding that ceil_mode adds at the end of each axis, for one last, partial window."""
    extras = []
    for size, (low, high), span, stride in zip(
        sizes, window.pads, window.spans, window.strides, strict=True
    ):
        last_start = math.ceil((low + size + high - span) / stride) * stride
        # A window that would start in the padding at the end is dropped.
        is_kept = ceil_mode and last_start < low + size
        extras.append(last_start + span - (low + size + high) if is_kept else 0)
    return extras


def _with_overhang(window: Window, sizes: tuple[int, ...], ceil_mode: int) -> Window:
    extras = zip(window.pads, _overhang(window, sizes, ceil_mode), strict=True)
    return replace(window, pads=[(low, high + extra) for (low, high), extra in extras])


def _kernel_axes(X: Tensor) -> list[int]:
    return list(range(2, X.ndim))


@op("MaxPool")
def max_pool(
    X: Tensor,
    *,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    dilations: list[int] | None = None,
    kernel_shape: list[int],
    pads: list[int] | None = None,
    storage_order: Flag = 0,
    strides: list[int] | None = None,
    output_count: int,
) -> Tensor | tuple[Tensor, Tensor]:
    sizes = X.shape[2:]
    window = Window.over(sizes, kernel_shape, auto_pad, dilations, pads, strides)
    window = _with_overhang(window, sizes, ceil_mode)
    patches = window.patches(X, lowest(X.dtype))
    Y = patches.max(_kernel_axes(X))
    if output_count == 1:
        return Y
    places = mx.arange(X.size).reshape(*X.shape[:2], *(sizes[::-1] if storage_order else sizes))
    if storage_order:
        places = places.transpose(0, 1, *reversed(_kernel_axes(X)))
    values, sources = (mx.flatten(p, 2, X.ndim - 1) for p in (patches, window.patches(places, -1)))
    is_winner = ((values == mx.expand_dims(Y, 2)) | mx.isnan(values)) & (sources >= 0)
    first = mx.argmax(is_winner.astype(mx.int32), 2, keepdims=True)
    return Y, mx.take_along_axis(sources, first, 2).squeeze(2).astype(mx.int64)


@op("AveragePool")
@rounds_once
def average_pool(
    X: Tensor,
    *,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    count_include_pad: Flag = 0,
    dilations: list[int] | None = None,
    kernel_shape: list[int],
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Tensor:
    sizes = X.shape[2:]
    window = Window.over(sizes, kernel_shape, auto_pad, dilations, pads, strides)
    sums = _with_overhang(window, sizes, ceil_mode).patches(X).sum(_kernel_axes(X))
    # As in torch and onnxruntime, the overhang never counts. ONNX's own test of a dilated window
    # counts it, and torch has no such window to settle the matter.
    overhang = _overhang(window, sizes, ceil_mode)
    if count_include_pad and any(overhang) and max(window.dilations) > 1:
        raise Unsupported("dilations, ceil_mode and count_include_pad together")
    counted = mx.pad(
        mx.ones((1, 1, *sizes), X.dtype),
        [(0, 0), (0, 0), *window.pads],
        constant_values=count_include_pad,
    )
    rest = replace(window, pads=[(0, extra) for extra in overhang])
    return sums / rest.patches(counted).sum(_kernel_axes(X))


@op("LpPool", since=2)
@rounds_once
def lp_pool(
    X: Tensor,
    *,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    dilations: list[int] | None = None,
    kernel_shape: list[int],
    p: int = 2,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Tensor:
    window = Window.over(X.shape[2:], kernel_shape, auto_pad, dilations, pads, strides)
    patches = _with_overhang(window, X.shape[2:], ceil_mode).patches(mx.abs(X) ** p)
    return patches.sum(_kernel_axes(X)) ** (1 / p)


@op("GlobalAveragePool")
@rounds_once
def global_average_pool(X: Tensor) -> Tensor:
    return average(X, _kernel_axes(X))


@op("GlobalMaxPool")
def global_max_pool(X: Tensor) -> Tensor:
    return X.max(_kernel_axes(X), keepdims=True)


@op("GlobalLpPool", since=2)
@rounds_once
def global_lp_pool(X: Tensor, *, p: int = 2) -> Tensor:
    return total(mx.abs(X) ** p, _kernel_axes(X)) ** (1 / p)
