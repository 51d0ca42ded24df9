"""Reductions, running totals and selection by rank."""

import math
from collections.abc import Callable, Sequence

import mlx.core as mx

from exportproof.executors.onnx_mlx.ops.elementwise import div
from exportproof.executors.onnx_mlx.ops.table import Flag, op, rounds_once
from exportproof.executors.onnx_mlx.tensors import (
    Ints,
    Tensor,
    axis_of,
    is_float,
    lowest,
    number,
    numbers,
    on_cpu,
)

Reducer = Callable[[Tensor, Sequence[int]], Tensor]  # keeps the reduced axes, with size 1
BLOCK = 256
INT64 = (mx.int64, mx.uint64)


def total(x: Tensor, axes: Sequence[int]) -> Tensor:
    """A sum that keeps its axes.

    MLX's CPU kernel adds one term at a time, so that three million times 0.1 is 3% short.
    Summing in blocks makes the error grow with the logarithm of the count instead.
    """
    if not (on_cpu() and is_float(x)):
        return x.sum(axes, keepdims=True)
    for axis in sorted((axis % x.ndim for axis in axes), reverse=True):
        while x.shape[axis] > 4 * BLOCK:
            blocks = x.shape[axis] // BLOCK
            body, *rest = mx.split(x, [blocks * BLOCK], axis)
            x = mx.concatenate(
                [mx.unflatten(body, axis, (blocks, BLOCK)).sum(axis + 1), *rest], axis
            )
        x = x.sum(axis, keepdims=True)
    return x


def average(x: Tensor, axes: Sequence[int]) -> Tensor:
    count = math.prod(x.shape[axis] for axis in axes)
    summed = total(x, axes)
    return div(summed, mx.array(count, summed.dtype))


def _empty(x: Tensor, axes: Sequence[int], identity: Tensor) -> Tensor:
    return mx.full([1 if i in axes else size for i, size in enumerate(x.shape)], identity, x.dtype)


def _largest(x: Tensor, axes: Sequence[int]) -> Tensor:
    return x.max(axes, keepdims=True) if x.size else _empty(x, axes, lowest(x.dtype))


def _smallest(x: Tensor, axes: Sequence[int]) -> Tensor:
    return x.min(axes, keepdims=True) if x.size else _empty(x, axes, _reverse(lowest(x.dtype)))


def _reverse(x: Tensor) -> Tensor:
    """Values in the opposite order. Negation would overflow the lowest integer."""
    return -x if is_float(x) else ~x


def _log_sum_exp(x: Tensor, axes: Sequence[int]) -> Tensor:
    peak = _largest(x, axes)
    peak = mx.where(mx.isinf(peak), 0, peak)
    return peak + mx.log(total(mx.exp(x - peak), axes))


REDUCERS: dict[str, Reducer] = {
    "ReduceL1": lambda x, axes: total(mx.abs(x), axes),
    "ReduceL2": lambda x, axes: mx.sqrt(total(x * x, axes)),
    "ReduceLogSum": lambda x, axes: mx.log(total(x, axes)),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": _largest,
    "ReduceMean": average,
    "ReduceMin": _smallest,
    "ReduceProd": lambda x, axes: x.prod(axes, keepdims=True),
    "ReduceSum": total,
    "ReduceSumSquare": lambda x, axes: total(x * x, axes),
}


def _reduction(reducer: Reducer) -> Callable[..., Tensor]:
    @rounds_once
    def reduce(
        data: Tensor,
        axes: Ints | None = None,
        *,
        keepdims: Flag = 1,
        noop_with_empty_axes: Flag = 0,
    ) -> Tensor:
        chosen = [] if axes is None else sorted({axis_of(a, data.ndim) for a in numbers(axes)})
        if not chosen and not noop_with_empty_axes:
            chosen = list(range(data.ndim))
        reduced = reducer(data, chosen).astype(data.dtype)
        return reduced if keepdims else reduced.squeeze(chosen)

    return reduce


for _name, _reducer in REDUCERS.items():
    op(_name)(_reduction(_reducer))


@op("ArgMax")
def arg_max(
    data: Tensor, *, axis: int = 0, keepdims: Flag = 1, select_last_index: Flag = 0
) -> Tensor:
    ordered = mx.flip(data, axis) if select_last_index else data
    index = mx.argmax(ordered, axis, keepdims=bool(keepdims)).astype(mx.int64)
    return data.shape[axis] - 1 - index if select_last_index else index


@op("ArgMin")
def arg_min(
    data: Tensor, *, axis: int = 0, keepdims: Flag = 1, select_last_index: Flag = 0
) -> Tensor:
    return arg_max(
        _reverse(data), axis=axis, keepdims=keepdims, select_last_index=select_last_index
    )


@op("CumSum", cpu_for=INT64)
@rounds_once
def cum_sum(x: Tensor, axis: Tensor, *, exclusive: Flag = 0, reverse: Flag = 0) -> Tensor:
    return mx.cumsum(x, number(axis), reverse=bool(reverse), inclusive=not exclusive)


@op("CumProd", cpu_for=INT64)
@rounds_once
def cum_prod(x: Tensor, axis: Tensor, *, exclusive: Flag = 0, reverse: Flag = 0) -> Tensor:
    return mx.cumprod(x, number(axis), reverse=bool(reverse), inclusive=not exclusive)


@op("TopK", since=10)
def top_k(
    X: Tensor, K: Tensor, *, axis: int = -1, largest: Flag = 1, sorted: Flag = 1
) -> tuple[Tensor, Tensor]:
    axis, count = axis_of(axis, X.ndim), number(K)
    if not 0 <= count <= X.shape[axis]:
        raise ValueError(f"K is {count}, but the axis has {X.shape[axis]} elements")
    # The sort is stable, which gives ties to the lower index, as ONNX asks.
    order = mx.argsort(_reverse(X) if largest else X, axis)
    indices = order[(slice(None),) * axis + (slice(count),)]
    return mx.take_along_axis(X, indices, axis), indices.astype(mx.int64)
