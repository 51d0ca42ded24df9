"""Ops that make a tensor from a few settings."""

import math

import mlx.core as mx

from exportproof.executors.onnx_mlx.ops.table import op
from exportproof.executors.onnx_mlx.tensors import Tensor, is_float, number, numbers, widen


@op("Constant")
def constant(
    *,
    value: Tensor | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
) -> Tensor:
    if value is not None:
        return value
    if (floats := value_floats if value_float is None else value_float) is not None:
        return mx.array(floats, mx.float32)
    return mx.array((value_ints or []) if value_int is None else value_int, mx.int64)


@op("ConstantOfShape")
def constant_of_shape(input: Tensor, *, value: Tensor | None = None) -> Tensor:
    return mx.broadcast_to(mx.array(0.0) if value is None else value.reshape(()), numbers(input))


@op("Range", exact=("start", "limit", "delta"))
def arange(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    if is_float(start):
        count = math.ceil(number((widen(limit) - widen(start)) / widen(delta)))
    else:
        count = -((number(start) - number(limit)) // number(delta))
    steps = mx.arange(max(count, 0))
    return (widen(start).reshape(()) + steps * widen(delta).reshape(())).astype(start.dtype)


@op("EyeLike")
def eye_like(input: Tensor, *, dtype: mx.Dtype | None = None, k: int = 0) -> Tensor:
    rows, columns = input.shape
    return (mx.arange(rows)[:, None] + k == mx.arange(columns)).astype(dtype or input.dtype)


def _key(seed: float | None) -> Tensor | None:
    return None if seed is None else mx.random.key(hash(seed) % 2**32)


@op("RandomNormal")
def random_normal(
    *,
    shape: list[int],
    dtype: mx.Dtype = mx.float32,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Tensor:
    return mx.random.normal(shape, loc=mean, scale=scale, key=_key(seed)).astype(dtype)


@op("RandomNormalLike")
def random_normal_like(
    input: Tensor,
    *,
    dtype: mx.Dtype | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Tensor:
    shape = list(input.shape)
    return random_normal(shape=shape, dtype=dtype or input.dtype, mean=mean, scale=scale, seed=seed)


@op("RandomUniform")
def random_uniform(
    *,
    shape: list[int],
    dtype: mx.Dtype = mx.float32,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Tensor:
    return mx.random.uniform(low, high, shape, key=_key(seed)).astype(dtype)


@op("RandomUniformLike")
def random_uniform_like(
    input: Tensor,
    *,
    dtype: mx.Dtype | None = None,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Tensor:
    shape = list(input.shape)
    return random_uniform(shape=shape, dtype=dtype or input.dtype, low=low, high=high, seed=seed)
