"""Ops that make a tensor from sizes, or read its sizes."""

from collections.abc import Sequence

import torch
from torch import Tensor

from exportproof.executors.mil.kernels import moving_op, op


@moving_op
def shape(x: Tensor) -> Tensor:
    return torch.tensor(x.shape, dtype=torch.int32)


@op
def fill(shape: Sequence[int], value: Tensor) -> Tensor:
    return value.expand([int(size) for size in shape])


@op
def fill_like(ref_tensor: Tensor, value: Tensor) -> Tensor:
    return value.expand(ref_tensor.shape)


@op
def range_1d(end: float, start: float, step: float) -> Tensor:
    if (end - start) * step < 0:
        return torch.empty(0)
    return torch.arange(start, end, step)


@op
def one_hot(
    indices: Tensor, one_hot_vector_size: int, on_value: Tensor, off_value: Tensor, axis: int = -1
) -> Tensor:
    hot = indices.unsqueeze(-1) == torch.arange(one_hot_vector_size)
    return torch.where(hot, on_value, off_value).movedim(-1, axis)


@op
def non_zero(x: Tensor) -> Tensor:
    return x.nonzero()


@op
def band_part(x: Tensor, lower: int = -1, upper: int = -1) -> Tensor:
    if lower >= 0:
        x = x.triu(-lower)
    return x.tril(upper) if upper >= 0 else x
