"""Slices, gathers and scatters."""

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

import torch
from torch import Tensor

from exportproof.errors import ExportproofError
from exportproof.executors.mil.kernels import moving_op, op

Mask: TypeAlias = Sequence[bool] | None
ScatterMode: TypeAlias = Literal["update", "add", "sub", "mul", "div", "max", "min"]


@moving_op
def slice_by_index(
    x: Tensor,
    begin: Sequence[int],
    end: Sequence[int],
    stride: Sequence[int] | None = None,
    begin_mask: Mask = None,
    end_mask: Mask = None,
    squeeze_mask: Mask = None,
) -> Tensor:
    for axis in reversed(range(x.ndim)):
        start = None if begin_mask and begin_mask[axis] else begin[axis]
        if squeeze_mask and squeeze_mask[axis]:
            x = x.select(axis, start or 0)
            continue
        stop = None if end_mask and end_mask[axis] else end[axis]
        wanted = slice(start, stop, stride[axis] if stride else 1)
        if wanted.step > 0:
            x = x[(slice(None),) * axis + (wanted,)]
        else:  # torch has no negative strides
            positions = list(range(x.shape[axis])[wanted])
            x = _take(x, axis, torch.tensor(positions, dtype=torch.long))
    return x


@moving_op
def slice_by_size(x: Tensor, begin: Sequence[int], size: Sequence[int]) -> Tensor:
    for axis, (start, length) in enumerate(zip(begin, size, strict=True)):
        start += x.shape[axis] if start < 0 else 0
        x = x.narrow(axis, start, x.shape[axis] - start if length == -1 else length)
    return x


@moving_op
def slice_update(
    x: Tensor,
    update: Tensor,
    begin: Sequence[int],
    end: Sequence[int],
    stride: Sequence[int] | None = None,
    begin_mask: Mask = None,
    end_mask: Mask = None,
    squeeze_mask: Mask = None,
) -> Tensor:
    copy = x.clone(memory_format=torch.contiguous_format)
    return update_in_place(copy, update, begin, end, stride, begin_mask, end_mask, squeeze_mask)


def update_in_place(
    x: Tensor,
    update: Tensor,
    begin: Sequence[int],
    end: Sequence[int],
    stride: Sequence[int] | None = None,
    begin_mask: Mask = None,
    end_mask: Mask = None,
    squeeze_mask: Mask = None,
) -> Tensor:
    """`slice_update`, into the memory of a contiguous `x`."""
    where = (begin, end, stride, begin_mask, end_mask, squeeze_mask)
    part = slice_by_index(x, *where)
    if part.squeeze().shape != update.squeeze().shape:
        raise ExportproofError(
            f"it writes {list(update.shape)} into a slice of {list(part.shape)}, from "
            f"{list(begin)} of {list(x.shape)}."
        )
    update = update.reshape(part.shape).to(x.dtype)
    if min(stride or [1]) > 0:
        part.copy_(update)
    else:  # a backward slice is no view
        x.view(-1)[slice_by_index(torch.arange(x.numel()).reshape(x.shape), *where)] = update
    return x


def _take(x: Tensor, axis: int, indices: Tensor) -> Tensor:
    return x[(slice(None),) * axis + (indices,)] if axis else _rows(x, indices)


def _rows(x: Tensor, indices: Tensor) -> Tensor:
    if x.dtype == torch.uint16:  # torch cannot index_select it
        x = x.int()
    return x.index_select(0, indices.flatten()).reshape(indices.shape + x.shape[1:])


def _checked(indices: Tensor, size: int, validate_indices: bool | None) -> Tensor:
    """Indices from 0. Core ML's result is undefined for one out of range, so that is an error.

    Negative indices count from the end until iOS17, the opset that added `validate_indices`.
    """
    indices = indices.long()
    low = -size if validate_indices is None else 0
    outside = (indices < low) | (indices >= size)
    if outside.any():
        raise ExportproofError(
            f"index {int(indices[outside][0])} is outside {low} to {size - 1}, "
            "where Core ML's result is undefined."
        )
    return torch.where(indices < 0, indices + size, indices)


def _flat_indices(indices: Tensor, sizes: Sequence[int], validate_indices: bool | None) -> Tensor:
    """Coordinates on the last axis, as positions in the flattened `sizes`."""
    flat = torch.zeros(indices.shape[:-1], dtype=torch.long)
    for coordinate, size in zip(indices.unbind(-1), sizes, strict=True):
        flat = flat * size + _checked(coordinate, size, validate_indices)
    return flat


def _gather_batched(x: Tensor, indices: Tensor, axis: int, batch_dims: int) -> Tensor:
    if batch_dims == 0:
        return _take(x, axis, indices)
    return torch.stack(
        [
            _gather_batched(item, chosen, axis - 1, batch_dims - 1)
            for item, chosen in zip(x, indices, strict=True)
        ]
    )


@moving_op
def gather(
    x: Tensor,
    indices: Tensor,
    axis: int = 0,
    batch_dims: int = 0,
    validate_indices: bool | None = None,
) -> Tensor:
    indices = _checked(indices, x.shape[axis], validate_indices)
    return _gather_batched(x, indices, axis % x.ndim, batch_dims)


@op
def gather_along_axis(
    x: Tensor, indices: Tensor, axis: int = 0, validate_indices: bool | None = None
) -> Tensor:
    return x.gather(axis, _checked(indices, x.shape[axis], validate_indices))


@moving_op
def gather_nd(
    x: Tensor, indices: Tensor, batch_dims: int = 0, validate_indices: bool | None = None
) -> Tensor:
    end = batch_dims + indices.shape[-1]
    flat = _flat_indices(indices, x.shape[batch_dims:end], validate_indices)
    return _gather_batched(x.flatten(batch_dims, end - 1), flat, batch_dims, batch_dims)


def _scatter(
    data: Tensor, axis: int, indices: Tensor, updates: Tensor, mode: ScatterMode
) -> Tensor:
    if mode == "update":
        return data.scatter(axis, indices, updates)
    if mode == "div":
        return data / torch.ones_like(data).scatter_reduce(axis, indices, updates, "prod")
    reduce = {"add": "sum", "sub": "sum", "mul": "prod", "max": "amax", "min": "amin"}[mode]
    return data.scatter_reduce(axis, indices, -updates if mode == "sub" else updates, reduce)


def _scatter_rows(data: Tensor, rows: Tensor, updates: Tensor, mode: ScatterMode) -> Tensor:
    updates = updates.reshape(rows.numel(), math.prod(data.shape[1:]))
    indices = rows.reshape(-1, 1).expand_as(updates)
    return _scatter(data.reshape(len(data), -1), 0, indices, updates, mode).reshape(data.shape)


@op
def scatter(
    data: Tensor,
    indices: Tensor,
    updates: Tensor,
    axis: int = 0,
    mode: ScatterMode = "add",
    validate_indices: bool | None = None,
) -> Tensor:
    axis %= data.ndim
    rows = _checked(indices, data.shape[axis], validate_indices)
    updates = updates.reshape(*data.shape[:axis], rows.numel(), *data.shape[axis + 1 :])
    result = _scatter_rows(data.movedim(axis, 0), rows, updates.movedim(axis, 0), mode)
    return result.movedim(0, axis)


@op
def scatter_along_axis(
    data: Tensor,
    indices: Tensor,
    updates: Tensor,
    axis: int = 0,
    mode: ScatterMode = "add",
    validate_indices: bool | None = None,
) -> Tensor:
    indices = _checked(indices, data.shape[axis], validate_indices)
    return _scatter(data, axis, indices, updates, mode)


@op
def scatter_nd(
    data: Tensor,
    indices: Tensor,
    updates: Tensor,
    mode: ScatterMode = "add",
    validate_indices: bool | None = None,
) -> Tensor:
    depth = indices.shape[-1]
    rows = _flat_indices(indices, data.shape[:depth], validate_indices)
    return _scatter_rows(data.flatten(0, depth - 1), rows, updates, mode).reshape(data.shape)
