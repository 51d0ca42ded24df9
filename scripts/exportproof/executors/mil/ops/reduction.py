"""Reductions, running sums and sorting."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import torch
from torch import Tensor

from exportproof.executors.mil.kernels import op, register

Reducer: TypeAlias = Callable[[Tensor, list[int], bool], Tensor]  # x, its axes, and keep_dims


def _mean(x: Tensor, axes: list[int], keep: bool) -> Tensor:
    return (x if x.is_floating_point() else x.double()).mean(axes, keep)


def _product(x: Tensor, axes: list[int], keep: bool) -> Tensor:
    for axis in axes:
        x = x.prod(axis, keepdim=True)
    return x if keep else x.squeeze(axes)


REDUCERS: dict[str, Reducer] = {
    "reduce_l1_norm": lambda x, axes, keep: x.abs().sum(axes, keep),
    "reduce_l2_norm": lambda x, axes, keep: x.square().sum(axes, keep).sqrt(),
    "reduce_log_sum": lambda x, axes, keep: x.sum(axes, keep).log(),
    "reduce_log_sum_exp": torch.logsumexp,
    "reduce_max": torch.amax,
    "reduce_mean": _mean,
    "reduce_min": torch.amin,
    "reduce_prod": _product,
    "reduce_sum": torch.sum,
    "reduce_sum_square": lambda x, axes, keep: x.square().sum(axes, keep),
}


def _reduction(reducer: Reducer) -> Callable[..., Tensor]:
    def reduce(x: Tensor, axes: Sequence[int] | None = None, keep_dims: bool = False) -> Tensor:
        return reducer(x, list(range(x.ndim) if axes is None else axes), keep_dims)

    return reduce


for _name, _reducer in REDUCERS.items():
    register(_name, _reduction(_reducer))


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
