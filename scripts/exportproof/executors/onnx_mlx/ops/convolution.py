"""Convolutions. ONNX puts channels first, and MLX last."""

import math
from collections.abc import Callable

import mlx.core as mx

from exportproof.executors.onnx_mlx.ops.linear import matmul
from exportproof.executors.onnx_mlx.ops.shapes import with_margins
from exportproof.executors.onnx_mlx.ops.table import op, rounds_once
from exportproof.executors.onnx_mlx.ops.windows import AutoPad, Window, per_channel, share
from exportproof.executors.onnx_mlx.tensors import Tensor, numbers, on_cpu


def convolve_by_kernel(X: Tensor, W: Tensor, window: Window, group: int) -> Tensor:
    # Metal chooses its depthwise kernel by the low padding alone, and checks no bounds in it.
    even = [min(pair) for pair in window.pads]
    rest = [(low - both, high - both) for (low, high), both in zip(window.pads, even, strict=True)]
    X = with_margins(X, [(0, 0), (0, 0), *rest]) if any(map(any, rest)) else X
    channels_last = mx.conv_general(
        mx.moveaxis(X, 1, -1),
        mx.moveaxis(W, 1, -1),
        stride=window.strides,
        padding=even,
        kernel_dilation=window.dilations,
        groups=group,
    )
    return mx.moveaxis(channels_last, -1, 1)


def convolve_by_product(
    X: Tensor,
    W: Tensor,
    window: Window,
    group: int,
    product: Callable[[Tensor, Tensor], Tensor] = matmul,
) -> Tensor:
    batch, counts = X.shape[0], window.counts(X.shape[2:])
    depth = math.prod(W.shape[1:])
    columns = window.patches(X).reshape(batch, group, depth, math.prod(counts))
    return product(W.reshape(group, -1, depth), columns).reshape(batch, W.shape[0], *counts)


@op("Conv")
def conv(
    X: Tensor,
    W: Tensor,
    B: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: list[int] | None = None,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Tensor:
    if X.shape[1] != W.shape[1] * group or tuple(kernel_shape or W.shape[2:]) != W.shape[2:]:
        raise ValueError(f"weights of {W.shape} in {group} groups do not suit {X.shape}")
    window = Window.over(X.shape[2:], W.shape[2:], auto_pad, dilations, pads, strides)
    window.counts(X.shape[2:])
    # On the CPU, MLX's kernel is up to five times slower than one product, which also needs no
    # change of layout. On the GPU it has no groups in 3D.
    has_kernel = not on_cpu() and (X.ndim <= 4 or (X.ndim == 5 and group == 1))
    by_kernel = has_kernel and not _may_get_winograd(W, window)
    Y = (convolve_by_kernel if by_kernel else convolve_by_product)(X, W, window, group)
    return Y if B is None else Y + per_channel(B, Y.ndim)


def _may_get_winograd(W: Tensor, window: Window) -> bool:
    """Metal's way with large 3×3 kernels has 37 times the error in FP16 (MLX's PR 4242)."""
    out_channels, in_channels, *kernel = W.shape
    is_dense = {*window.strides[-2:], *window.dilations[-2:]} == {1}
    is_large = in_channels % 32 == out_channels % 32 == 0 and in_channels + out_channels >= 256
    return kernel[-2:] == [3, 3] and is_dense and is_large


@op("ConvTranspose")
@rounds_once
def conv_transpose(
    X: Tensor,
    W: Tensor,
    B: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: list[int] | None = None,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    output_padding: list[int] | None = None,
    output_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Tensor:
    # A product and an overlap-add. MLX's own kernel convolves a zero-stuffed input, which is
    # `stride` times the work, and on the GPU takes groups only in some cases.
    (batch, channels, *sizes), kernel = X.shape, W.shape[2:]
    if channels != W.shape[0] or tuple(kernel_shape or kernel) != kernel:
        raise ValueError(f"weights of {W.shape} do not suit {X.shape}")
    explicit = pads if auto_pad == "NOTSET" else None
    window = Window.over(sizes, kernel, "NOTSET", dilations, explicit, strides)
    weights = W.reshape(group, channels // group, -1).swapaxes(1, 2)
    columns = weights @ X.reshape(batch, group, channels // group, math.prod(sizes))
    Y = window.overlap_add(columns.reshape(batch, group * W.shape[1], *kernel, *sizes))
    if auto_pad.startswith("SAME") and not output_shape:
        output_shape = [size * stride for size, stride in zip(sizes, window.strides, strict=True)]
    extras, margins = output_padding or [0] * len(sizes), []
    for axis, ((low, high), extra) in enumerate(zip(window.pads, extras, strict=True)):
        if output_shape:
            excess = Y.shape[2 + axis] + extra - output_shape[axis - len(sizes)]
            low, high = share(excess, auto_pad) if excess > 0 else (0, excess)
        margins.append((-low, extra - high))
    Y = with_margins(Y, [(0, 0), (0, 0), *margins])
    return Y if B is None else Y + per_channel(B, Y.ndim)


@op("Col2Im")
@rounds_once
def col2im(
    input: Tensor,
    image_shape: Tensor,
    block_shape: Tensor,
    *,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Tensor:
    sizes = numbers(image_shape)
    window = Window.over(sizes, numbers(block_shape), "NOTSET", dilations, pads, strides)
    blocks = mx.unflatten(mx.unflatten(input, 2, window.counts(sizes)), 1, (-1, *window.kernel))
    image = window.overlap_add(blocks)
    axes = zip(window.pads, sizes, image.shape[2:], strict=True)
    margins = [(-low, low + size - covered) for (low, _), size, covered in axes]
    return with_margins(image, [(0, 0), (0, 0), *margins])
