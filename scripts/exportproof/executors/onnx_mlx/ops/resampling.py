"""Resizing, and sampling on a grid."""

import itertools
import math
from dataclasses import dataclass
from functools import reduce
from typing import Any, Literal

import mlx.core as mx
import numpy as np

from exportproof.arrays import Array
from exportproof.executors.onnx_mlx.ops.table import Flag, op, rounds_once
from exportproof.executors.onnx_mlx.refusals import Unsupported
from exportproof.executors.onnx_mlx.tensors import (
    Tensor,
    axis_of,
    from_numpy,
    is_float,
    numbers,
    type_name,
)

Transformation = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
]
Rounding = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]


@dataclass(frozen=True)
class AxisStretch:
    """One axis of a Resize. Where each output reads from is shape arithmetic, done on the host."""

    old: int
    new: int
    scale: float
    wanted: float  # the new length before it was rounded
    region: tuple[float, float]

    def sources(self, transformation: Transformation) -> Array:
        x, (start, end) = np.arange(self.new, dtype=np.float64), self.region
        if transformation == "asymmetric":
            return x / self.scale
        if transformation == "align_corners":
            return x * (self.old - 1) / (self.new - 1) if self.new > 1 else x
        if transformation == "tf_crop_and_resize":
            share = x / (self.new - 1) if self.new > 1 else x + 0.5
            return (start + share * (end - start)) * (self.old - 1)
        if transformation == "pytorch_half_pixel" and self.new == 1:
            return x
        centres = (x + 0.5) / self.scale - 0.5
        if transformation == "half_pixel_symmetric":
            return centres + self.old / 2 * (1 - self.new / self.wanted)
        return centres


def _cubic(distance: Any, a: float) -> tuple[Any, Any]:
    """Keys' kernel: its value at a distance below 1, and at one from 1 to 2."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    return near, a * (((distance - 5) * distance + 8) * distance - 4)


def _nearest(sources: Array, rounding: Rounding) -> Array:
    # Scales are stored in FP32, so 6 / 1.2 must be rounded to FP32 to be 5.
    x = sources.astype(np.float32).astype(np.float64)
    shifted = {"round_prefer_floor": x - 0.5, "round_prefer_ceil": x + 0.5}.get(rounding, x)
    return np.ceil(shifted) if rounding in ("ceil", "round_prefer_floor") else np.floor(shifted)


def _taps(sources: Array, mode: str, squeeze: float, a: float) -> tuple[Array, Array]:
    """The places and weights of each output: [tap, output]. Antialiasing widens the filter."""
    reach = math.ceil((1 if mode == "linear" else 2) / squeeze)
    places = np.floor(sources) + np.arange(1 - reach, reach + 1)[:, None]
    distance = np.abs(places - sources) * squeeze
    if mode == "linear":
        return places, np.maximum(1 - distance, 0)
    return places, np.select([distance < 1, distance < 2], _cubic(distance, a))


def _stretches(
    old: list[int], roi: list[float], scales: list[float], sizes: list[int], policy: str
) -> list[AxisStretch]:
    if bool(scales) == bool(sizes) or len(scales or sizes) != len(old):
        raise ValueError(f"it needs either scales or sizes, one for each of {len(old)} axes")
    regions = zip(roi[: len(old)], roi[len(old) :], strict=True) if roi else [(0, 1)] * len(old)
    if scales:
        wanted = [float(np.float32(n) * np.float32(s)) for n, s in zip(old, scales, strict=True)]
        sizes = [math.floor(length) for length in wanted]
    else:
        scales, wanted = [new / n for n, new in zip(old, sizes, strict=True)], [*sizes]
        if policy != "stretch":
            scales = [min(scales) if policy == "not_larger" else max(scales)] * len(old)
            wanted = [n * scales[0] for n in old]
            sizes = [math.floor(length + 0.5) for length in wanted]
    return [AxisStretch(*axis) for axis in zip(old, sizes, scales, wanted, regions, strict=True)]


@op("Resize", since=11, exact=("roi", "scales"))
@rounds_once
def resize(
    X: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    antialias: Flag = 0,
    axes: list[int] | None = None,
    coordinate_transformation_mode: Transformation = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: Flag = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    nearest_mode: Rounding = "round_prefer_floor",
) -> Tensor:
    if mode != "nearest" and not is_float(X):
        raise Unsupported(f"mode={mode} on type {type_name(X.dtype)}")
    chosen = [axis_of(axis, X.ndim) for axis in axes or range(X.ndim)]
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    region, factors, lengths = ([] if x is None else numbers(x) for x in (roi, scales, sizes))
    old, outside = [X.shape[axis] for axis in chosen], []
    stretches = _stretches(old, region if crops else [], factors, lengths, keep_aspect_ratio_policy)
    for axis, stretch in zip(chosen, stretches, strict=True):
        if stretch.scale == 1 and stretch.region == (0, 1):
            continue
        along = [stretch.new, *[1] * (X.ndim - axis - 1)]
        sources, last = stretch.sources(coordinate_transformation_mode), stretch.old - 1
        if crops:
            outside.append(from_numpy((sources < 0) | (sources > last)).reshape(along))
        if mode == "nearest":
            X = _take(X, _nearest(sources, nearest_mode), axis)
            continue
        squeeze = min(stretch.scale, 1) if antialias else 1
        places, weights = _taps(sources, mode, squeeze, cubic_coeff_a)
        if exclude_outside:
            weights = weights * ((places >= 0) & (places <= last))
        terms = [
            _take(X, place, axis) * mx.array(weight.reshape(along), X.dtype)
            for place, weight in zip(places, weights / weights.sum(0), strict=True)
        ]
        X = reduce(mx.add, terms)
    for mask in outside:
        X = mx.where(mask, mx.array(extrapolation_value).astype(X.dtype), X)
    return X


def _take(X: Tensor, places: Array, axis: int) -> Tensor:
    return mx.take(X, mx.array(places.clip(0, X.shape[axis] - 1).astype(np.int32)), axis)


@op("Upsample", since=9, exact=("scales",))
def upsample(
    X: Tensor, scales: Tensor, *, mode: Literal["nearest", "linear"] = "nearest"
) -> Tensor:
    return resize(
        X,
        None,
        scales,
        mode=mode,
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    )


def _reflect(x: Tensor, size: int, align_corners: int) -> Tensor:
    low, span = (0.0, size - 1) if align_corners else (-0.5, size)
    return low + span - mx.abs((x - low) % (2 * span) - span) if span else mx.zeros_like(x)


def _grid_taps(
    x: Tensor, size: int, mode: str, padding_mode: str, align_corners: int
) -> list[tuple[Tensor, Tensor]]:
    """The places and weights along one axis, for coordinates from -1 to 1."""

    def inside(place: Tensor) -> Tensor:
        mirrored = _reflect(place, size, align_corners) if padding_mode == "reflection" else place
        return mx.clip(mirrored, 0, size - 1)

    x = (x + 1) / 2 * (size - 1) if align_corners else ((x + 1) * size - 1) / 2
    if padding_mode != "zeros" and "cubic" not in mode:
        x = inside(x)
    base = mx.floor(x)
    t = x - base
    if mode == "nearest":
        taps = [(mx.round(x), mx.ones_like(x))]
    elif "linear" in mode:
        taps = [(base, 1 - t), (base + 1, t)]
    else:
        taps = [(base + i, _cubic(mx.abs(t - i), -0.75)[i in (-1, 2)]) for i in range(-1, 3)]
    if padding_mode == "zeros":
        taps = [(place, weight * ((place >= 0) & (place < size))) for place, weight in taps]
    # The second clip is for a NaN coordinate, which would become a wild index.
    return [(mx.clip(inside(p).astype(mx.int32), 0, size - 1), weight) for p, weight in taps]


@op("GridSample")
@rounds_once
def grid_sample(
    X: Tensor,
    grid: Tensor,
    *,
    align_corners: Flag = 0,
    mode: Literal["nearest", "linear", "bilinear", "cubic", "bicubic"] = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
) -> Tensor:
    if not is_float(X):
        raise Unsupported(f"type {type_name(X.dtype)}")
    if grid.shape[0] != X.shape[0] or grid.shape[-1] != X.ndim - 2:
        raise ValueError(f"a grid of {grid.shape} does not suit {X.shape}")
    per_axis = [
        _grid_taps(grid[..., -1 - axis], size, mode, padding_mode, align_corners)
        for axis, size in enumerate(X.shape[2:])
    ]
    pixels, batch = mx.moveaxis(X, 1, -1), mx.arange(X.shape[0]).reshape(-1, *[1] * (grid.ndim - 2))
    terms = []
    for corner in itertools.product(*per_axis):
        places, weights = zip(*corner, strict=True)
        terms.append(pixels[(batch, *places)] * reduce(mx.multiply, weights)[..., None])
    return mx.moveaxis(reduce(mx.add, terms), -1, 1).astype(X.dtype)


@op("AffineGrid")
@rounds_once
def affine_grid(theta: Tensor, size: Tensor, *, align_corners: Flag = 0) -> Tensor:
    sizes = numbers(size)[2:]
    edges = [1 if align_corners else 1 - 1 / n for n in sizes]
    lines = [mx.linspace(-edge, edge, n) for edge, n in zip(edges, sizes, strict=True)]
    points = mx.stack([*reversed(mx.meshgrid(*lines, indexing="ij")), mx.ones(sizes)], -1)
    return mx.unflatten(mx.flatten(points, 0, -2) @ theta.swapaxes(1, 2), 1, sizes)
