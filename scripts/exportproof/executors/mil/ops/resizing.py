"""Resizing along whole axes."""

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np
import torch
from torch import Tensor

from exportproof.errors import UnavailableError
from exportproof.executors.mil.kernels import moving_op, op
from exportproof.executors.mil.rejections import check_resize

Sampling: TypeAlias = Literal[
    "default", "strict_align_corners", "align_corners", "offset_corners", "unalign_corners"
]


def sample_points(span: float, count: int, mode: Sampling) -> Tensor:
    """Where `count` outputs read, among pixels whose centres run from 0 to `span`."""
    steps = torch.arange(count, dtype=torch.float64)
    if mode == "align_corners" and count == 1:
        return steps + span / 2
    if mode in ("align_corners", "strict_align_corners"):
        return steps * span / max(1, count - 1)
    if mode == "offset_corners":
        points = (steps + 0.5) * max(1, span) / count
    elif mode == "unalign_corners":
        points = (steps + 0.5) * (span + 1) / count - 0.5
    else:
        points = steps * (span + 1) / count
    return points.clamp(0, span)


def interpolate(x: Tensor, axis: int, points: Tensor) -> Tensor:
    """`x` at fractional positions along a negative `axis`."""
    below, above = x.index_select(axis, points.long()), x.index_select(axis, points.ceil().long())
    share = points.frac().to(x.dtype).reshape(-1, *[1] * (-axis - 1))
    return torch.where(share == 0, below, below * (1 - share) + above * share)


def _linear(x: Tensor, sizes: Sequence[int], mode: Sampling) -> Tensor:
    x = x if x.is_floating_point() else x.double()
    for axis, size in enumerate(sizes, -len(sizes)):
        x = interpolate(x, axis, sample_points(x.shape[axis] - 1, size, mode))
    return x


def _nearest(x: Tensor, sizes: Sequence[int], half_pixel: bool) -> Tensor:
    for axis, size in enumerate(sizes, -len(sizes)):
        x = x.index_select(
            axis, (2 * torch.arange(size) + half_pixel) * x.shape[axis] // (2 * size)
        )
    return x


def _scaled(x: Tensor, *factors: float) -> list[int]:
    # The product is taken in FP32, as it is for the shape that the program declares.
    pairs = zip(x.shape[-2:], factors, strict=True)
    return [math.floor(np.float32(factor) * size) for size, factor in pairs]


@moving_op
def upsample_nearest_neighbor(
    x: Tensor, scale_factor_height: float = 1, scale_factor_width: float = 1
) -> Tensor:
    return _nearest(x, _scaled(x, scale_factor_height, scale_factor_width), half_pixel=False)


@moving_op
def resize_nearest_neighbor(x: Tensor, target_size_height: int, target_size_width: int) -> Tensor:
    return _nearest(x, (target_size_height, target_size_width), half_pixel=True)


@op
def upsample_bilinear(
    x: Tensor,
    scale_factor_height: float = 1,
    scale_factor_width: float = 1,
    align_corners: bool = True,
    half_pixel_centers: bool = True,
) -> Tensor:
    sizes = _scaled(x, scale_factor_height, scale_factor_width)
    if align_corners:
        return _linear(x, sizes, "strict_align_corners")
    return _linear(x, sizes, "unalign_corners" if half_pixel_centers else "default")


@op
def resize_bilinear(
    x: Tensor,
    target_size_height: int = 1,
    target_size_width: int = 1,
    sampling_mode: Sampling = "default",
) -> Tensor:
    return _linear(x, (target_size_height, target_size_width), sampling_mode)


@op
def resize(
    x: Tensor,
    shape: Sequence[int],
    resized_dims: int,
    interpolation_mode: Literal["linear", "nearest_neighbor"] = "linear",
    sampling_mode: Sampling = "default",
) -> Tensor:
    sizes = shape[-resized_dims:]
    check_resize(sizes)
    if interpolation_mode == "linear":
        return _linear(x, sizes, sampling_mode)
    if sampling_mode != "default":
        raise UnavailableError(
            f"the emulator does not implement NEAREST_NEIGHBOR with {sampling_mode.upper()}, "
            "for which the spec does not say how to round."
        )
    return _nearest(x, sizes, half_pixel=True)


@moving_op
def crop(x: Tensor, crop_height: Sequence[int], crop_width: Sequence[int]) -> Tensor:
    (top, bottom), (left, right) = crop_height, crop_width
    return x[..., top : x.shape[-2] - bottom, left : x.shape[-1] - right]
