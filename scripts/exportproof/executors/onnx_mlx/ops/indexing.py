"""Gathers and scatters. MLX does not check an index, so each one is checked here."""

from collections.abc import Sequence
from typing import Literal

import mlx.core as mx
import numpy as np

from exportproof.executors.onnx_mlx.ops.reductions import INT64
from exportproof.executors.onnx_mlx.ops.table import op
from exportproof.executors.onnx_mlx.refusals import Unsupported
from exportproof.executors.onnx_mlx.tensors import Tensor, axis_of, number, to_numpy

Reduction = Literal["none", "add", "mul", "max", "min"]


def checked(indices: Tensor, size: int) -> Tensor:
    """Indices into an axis of `size`, counted from its start."""
    values = to_numpy(indices)
    low, high = (int(values.min()), int(values.max())) if values.size else (0, -1)
    if low < -size or high >= size:
        worst = high if high >= size else low
        raise IndexError(f"index {worst} is out of range for an axis of {size}")
    return mx.where(indices < 0, indices + size, indices) if low < 0 else indices


def _positions(shape: Sequence[int], axis: int) -> Tensor:
    """0, 1, 2, … along one axis of `shape`, ready to broadcast over the others."""
    return mx.arange(shape[axis]).reshape([n if i == axis else 1 for i, n in enumerate(shape)])


def _element_index(data: Tensor, indices: Tensor, axis: int) -> tuple[Tensor, ...]:
    axis = axis_of(axis, data.ndim)
    sizes = enumerate(zip(indices.shape, data.shape, strict=True))
    if any(wanted > size for i, (wanted, size) in sizes if i != axis):
        raise IndexError(f"indices of shape {indices.shape} reach outside {data.shape}")
    return tuple(
        checked(indices, data.shape[i]) if i == axis else _positions(indices.shape, i)
        for i in range(data.ndim)
    )


def _tuple_index(data: Tensor, indices: Tensor, batch_dims: int = 0) -> tuple[Tensor, ...]:
    if indices.shape[-1] == 0:
        raise Unsupported("index tuples of length 0")
    outer = indices.shape[:-1]
    if any(outer[i] not in (1, data.shape[i]) and data.shape[i] != 1 for i in range(batch_dims)):
        raise IndexError(f"indices of shape {indices.shape} and {data.shape} differ in batch")
    batch = (*data.shape[:batch_dims], *outer[batch_dims:])
    return (
        *(_positions(batch, i) for i in range(batch_dims)),
        *(checked(indices[..., i], data.shape[batch_dims + i]) for i in range(indices.shape[-1])),
    )


def _scatter(data: Tensor, index: tuple[Tensor, ...], updates: Tensor, how: Reduction) -> Tensor:
    if updates.size == 0:
        return data
    if how == "none":
        result = mx.array(data)  # assignment rebinds the object, which others still read
        result[index] = updates
        return result
    at = data.at[index]
    return {"add": at.add, "mul": at.multiply, "max": at.maximum, "min": at.minimum}[how](updates)


@op("Gather")
def gather(data: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = axis_of(axis, data.ndim)
    return mx.take(data, checked(indices, data.shape[axis]), axis)


@op("GatherElements")
def gather_elements(data: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return data[_element_index(data, indices, axis)]


@op("GatherND")
def gather_nd(data: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    return data[_tuple_index(data, indices, batch_dims)]


@op("Scatter", cpu_for=INT64)
@op("ScatterElements", cpu_for=INT64)
def scatter_elements(
    data: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: Reduction = "none"
) -> Tensor:
    return _scatter(data, _element_index(data, indices, axis), updates, reduction)


@op("ScatterND", cpu_for=INT64)
def scatter_nd(
    data: Tensor, indices: Tensor, updates: Tensor, *, reduction: Reduction = "none"
) -> Tensor:
    return _scatter(data, _tuple_index(data, indices), updates, reduction)


@op("OneHot", since=11, exact=("indices", "depth"))
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    count, axis = int(number(depth)), axis_of(axis, indices.ndim + 1)
    places = mx.expand_dims(indices.astype(mx.int64), axis)
    classes = mx.arange(count).reshape(-1, *[1] * (indices.ndim - axis))
    return mx.where((places == classes) | (places + count == classes), values[1], values[0])


# The next two have a size that depends on the data, which an MLX graph cannot express: the
# places are listed on the host.
@op("NonZero")
def non_zero(X: Tensor) -> Tensor:
    return mx.array(np.ascontiguousarray(np.argwhere(to_numpy(X != 0)).T), mx.int64)


@op("Compress")
def compress(input: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    if axis is None:
        input, axis = mx.flatten(input), 0
    return gather(input, non_zero(condition)[0], axis=axis)


@op("ReverseSequence")
def reverse_sequence(
    input: Tensor,
    sequence_lens: Tensor,
    *,
    batch_axis: Literal[0, 1] = 1,
    time_axis: Literal[0, 1] = 0,
) -> Tensor:
    steps = _positions(input.shape, time_axis)
    lengths = sequence_lens.reshape(_positions(input.shape, batch_axis).shape)
    source = mx.where(steps < lengths, lengths - 1 - steps, steps)
    return mx.take_along_axis(input, checked(source, input.shape[time_axis]), time_axis)
