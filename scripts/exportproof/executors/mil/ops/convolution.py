"""Convolutions and pooling, over one to three spatial axes."""

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

import torch
import torch.nn.functional as F
from torch import Tensor

from exportproof.executors.mil.kernels import op

PadType: TypeAlias = Literal["valid", "custom", "same", "same_lower"]
Sizes: TypeAlias = Sequence[int] | None
Pairs: TypeAlias = list[tuple[int, int]]  # before and after, for each spatial axis


def _ones(x: Tensor, sizes: Sizes) -> list[int]:
    return [1] * (x.ndim - 2) if sizes is None else list(sizes)


def _spans(weight: Tensor, dilations: Sequence[int]) -> list[int]:
    return [(size - 1) * step + 1 for size, step in zip(weight.shape[2:], dilations, strict=True)]


def _halves(total: int, pad_type: PadType) -> tuple[int, int]:
    small, large = total // 2, total - total // 2
    return (large, small) if pad_type == "same_lower" else (small, large)


def _padding(
    x: Tensor, spans: Sequence[int], strides: Sequence[int], pad_type: PadType, pad: Sizes
) -> Pairs:
    if pad_type in ("same", "same_lower"):
        return [
            _halves(max(0, (math.ceil(size / stride) - 1) * stride + span - size), pad_type)
            for size, span, stride in zip(x.shape[2:], spans, strides, strict=True)
        ]
    if pad_type == "valid" or pad is None:
        return [(0, 0)] * len(spans)
    return list(zip(pad[::2], pad[1::2], strict=True))


def _padded(x: Tensor, pairs: Pairs, value: float = 0.0) -> Tensor:
    amounts = [amount for pair in reversed(pairs) for amount in pair]
    return F.pad(x, amounts, value=value) if any(amounts) else x


@op
def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    strides: Sizes = None,
    pad_type: PadType = "valid",
    pad: Sizes = None,
    dilations: Sizes = None,
    groups: int = 1,
) -> Tensor:
    strides, dilations = _ones(x, strides), _ones(x, dilations)
    pairs = _padding(x, _spans(weight, dilations), strides, pad_type, pad)
    both_sides = [max(0, min(pair)) for pair in pairs]
    rest = [(low - both, high - both) for (low, high), both in zip(pairs, both_sides, strict=True)]
    convolve = (F.conv1d, F.conv2d, F.conv3d)[x.ndim - 3]
    return convolve(_padded(x, rest), weight, bias, strides, both_sides, dilations, groups)


@op
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    pad: Sizes = None,
    output_shape: Sizes = None,
    pad_type: Literal["valid", "custom", "same"] = "valid",
    strides: Sizes = None,
    dilations: Sizes = None,
    groups: int = 1,
) -> Tensor:
    strides, dilations = _ones(x, strides), _ones(x, dilations)
    convolve = (F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d)[x.ndim - 3]
    full = convolve(x, weight, None, strides, 0, 0, groups, dilations)
    margins = []
    for axis, size in enumerate(full.shape[2:]):
        low, high = pad[2 * axis : 2 * axis + 2] if pad and pad_type == "custom" else (0, 0)
        wanted = x.shape[2 + axis] * strides[axis] if pad_type == "same" else size - low - high
        if output_shape is not None:
            wanted = output_shape[2 + axis]
        if pad_type == "same":
            low = max(0, size - wanted) // 2
        margins.append((-low, wanted + low - size))
    result = _padded(full, margins)
    return result if bias is None else result + bias.reshape(-1, *[1] * len(strides))


def _pool_padding(
    x: Tensor,
    kernel_sizes: Sequence[int],
    strides: Sequence[int],
    pad_type: PadType,
    pad: Sizes,
    ceil_mode: bool,
) -> tuple[Pairs, Pairs]:
    """The declared padding, and what `ceil_mode` adds after it to complete the last window."""
    pairs = _padding(x, kernel_sizes, strides, pad_type, pad)
    overhang = []
    for size, kernel, stride, (low, high) in zip(
        x.shape[2:], kernel_sizes, strides, pairs, strict=True
    ):
        last_start = math.ceil((size + low + high - kernel) / stride) * stride
        needed = ceil_mode and (last_start < size + low or low + high == 0)
        overhang.append((0, last_start + kernel - (size + low + high) if needed else 0))
    return pairs, overhang


def _window_sums(x: Tensor, kernel_sizes: Sequence[int], strides: Sequence[int]) -> Tensor:
    pool = (F.avg_pool1d, F.avg_pool2d, F.avg_pool3d)[x.ndim - 3]
    return pool(x, list(kernel_sizes), list(strides)) * math.prod(kernel_sizes)


@op
def avg_pool(
    x: Tensor,
    kernel_sizes: Sequence[int],
    pad_type: PadType,
    strides: Sizes = None,
    pad: Sizes = None,
    exclude_padding_from_average: bool = False,
    ceil_mode: bool = False,
) -> Tensor:
    strides = _ones(x, strides)
    pairs, overhang = _pool_padding(x, kernel_sizes, strides, pad_type, pad, ceil_mode)
    counted = _padded(torch.ones_like(x[:1, :1]), pairs, 0 if exclude_padding_from_average else 1)
    sums = _window_sums(_padded(_padded(x, pairs), overhang), kernel_sizes, strides)
    return sums / _window_sums(_padded(counted, overhang), kernel_sizes, strides)


@op
def l2_pool(
    x: Tensor,
    kernel_sizes: Sequence[int],
    pad_type: PadType,
    strides: Sizes = None,
    pad: Sizes = None,
    ceil_mode: bool = False,
) -> Tensor:
    strides = _ones(x, strides)
    pairs, overhang = _pool_padding(x, kernel_sizes, strides, pad_type, pad, ceil_mode)
    return _window_sums(_padded(_padded(x.square(), pairs), overhang), kernel_sizes, strides).sqrt()


@op
def max_pool(
    x: Tensor,
    kernel_sizes: Sequence[int],
    pad_type: PadType,
    strides: Sizes = None,
    pad: Sizes = None,
    ceil_mode: bool = False,
) -> Tensor:
    strides = _ones(x, strides)
    pairs, overhang = _pool_padding(x, kernel_sizes, strides, pad_type, pad, ceil_mode)
    pool = (F.max_pool1d, F.max_pool2d, F.max_pool3d)[x.ndim - 3]
    padded = _padded(_padded(x, pairs, -math.inf), overhang, -math.inf)
    return pool(padded, list(kernel_sizes), strides)
