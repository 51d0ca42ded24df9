"""Reductions, running sums and sorting."""

from collections.abc import Sequence
from typing import TypeAlias

import torch
from torch import Tensor

from exportproof.executors.mil.kernels import op

Axes: TypeAlias = Sequence[int] | None


def _dims(x: Tensor, axes: Axes) -> list[int]:
    return list(range(x.ndim) if axes is None else axes)


@op
def reduce_sum(x: Tensor, axes: Axes = None, keep_dims: bool = False) -> Tensor:
    return x.sum(_dims(x, axes), keep_dims)


@op
def reduce_sum_square(x: Tensor, axes: Axes = None, keep_dims: bool = False) -> Tensor:
    return reduce_sum(x.square(), axes, keep_dims)


@op
def reduce_l1_norm(x: Tensor, axes: Axes = None, keep_dims: bool = False) -> Tensor:
    return reduce_sum(x.abs(), axes, keep_dims)


@op
def reduce_l2_norm(x: Tensor, axes: Axes = None, keep_dims: bool = False) -> Tensor:
    return reduce_sum_square(x, axes, keep_dims).sqrt()


@op
def reduce_log_sum(x: Tensor, axes: Axes = None, keep_dims: bool = False) -> Tensor:
    return reduce_sum(x, axes, keep_dims).log()


@op
def reduce_log_sum_exp(x: Tensor, axes: Axes = None, keep_dims: bool = False) -> Tensor:
    return x.logsumexp(_dims(x, axes), keep_dims)


@op
def reduce_max(x: Tensor, axes: Axes = None, keep_dims: bool = False) -> Tensor:
    return x.amax(_dims(x, axes), keep_dims)


@op
def reduce_min(x: Tensor, axes: Axes = None, keep_dims: bool = False) -> Tensor:
    return x.amin(_dims(x, axes), keep_dims)


@op
def reduce_mean(x: Tensor, axes: Axes = None, keep_dims: bool = False) -> Tensor:
    return (x if x.is_floating_point() else x.double()).mean(_dims(x, axes), keep_dims)


@op
def reduce_prod(x: Tensor, axes: Axes = None, keep_dims: bool = False) -> Tensor:
    dims = _dims(x, axes)
    for dim in dims:
        x = x.prod(dim, keepdim=True)
    return x if keep_dims else x.squeeze(dims)


@op
def reduce_argmax(
    x: Tensor, axis: int = -1, keep_dims: bool = False, output_dtype: str = "int32"
) -> Tensor:
    return x.argmax(axis, keep_dims)


@op
def reduce_argmin(
    x: Tensor, axis: int = -1, keep_dims: bool = False, output_dtype: str = "int32"
) -> Tensor:
    return x.argmin(axis, keep_dims)


@op
def cumsum(x: Tensor, axis: int = 0, exclusive: bool = False, reverse: bool = False) -> Tensor:
    if reverse:
        return cumsum(x.flip(axis), axis, exclusive).flip(axis)
    if exclusive:
        x = x.roll(1, axis).index_fill(axis, torch.tensor(0), 0)
    return x.cumsum(axis)


@op
def argsort(x: Tensor, axis: int = -1, ascending: bool = False) -> Tensor:
    return x.argsort(dim=axis, descending=not ascending, stable=True)


@op
def topk(
    x: Tensor,
    k: int = 1,
    axis: int = -1,
    ascending: bool = False,
    sort: bool = True,
    return_indices: bool = True,
    output_indices_dtype: str = "int32",
) -> tuple[Tensor, ...]:
    # Without `sort` any order is right, the sorted one too.
    indices = argsort(x, axis, ascending).narrow(axis, 0, k)
    values = x.gather(axis, indices)
    return (values, indices) if return_indices else (values,)
