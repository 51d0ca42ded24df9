"""Normalisation layers. Their statistics are taken in FP32, as ONNX's stash_type asks."""

from collections.abc import Sequence
from typing import Literal

import mlx.core as mx

from exportproof.executors.onnx_mlx.ops.reductions import average, total
from exportproof.executors.onnx_mlx.ops.table import Flag, op, rounds_once
from exportproof.executors.onnx_mlx.ops.windows import per_channel
from exportproof.executors.onnx_mlx.refusals import Unsupported
from exportproof.executors.onnx_mlx.tensors import Tensor, axis_of, widen

Float32 = Literal[1]  # ONNX's number for the type


def _moments(X: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    mean = average(X, axes)
    return mean, average(mx.square(X - mean), axes)


def _standardise(X: Tensor, first_axis: int, epsilon: float) -> Tensor:
    """Zero mean and unit variance over the axes from `first_axis` on."""
    rows = mx.flatten(X, first_axis)
    # The fused kernel is written for FP32 and less, and on the CPU sums long rows poorly.
    if X.dtype != mx.float64 and rows.shape[-1] <= 4096:
        return mx.fast.layer_norm(rows, None, None, epsilon).reshape(X.shape)
    centred = rows - average(rows, [-1])
    return (centred * mx.rsqrt(average(centred * centred, [-1]) + epsilon)).reshape(X.shape)


@op("LayerNormalization")
def layer_normalization(
    X: Tensor,
    Scale: Tensor,
    B: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: Float32 = 1,
    output_count: int,
) -> Tensor | tuple[Tensor, Tensor, Tensor]:
    axis = axis_of(axis, X.ndim)
    is_vector = all(w is None or w.shape == X.shape[axis:] == X.shape[-1:] for w in (Scale, B))
    if is_vector and X.dtype != mx.float64:
        Y = mx.fast.layer_norm(X, Scale, B, epsilon)
    else:
        Y = _standardise(widen(X), axis, epsilon).astype(X.dtype) * Scale
        Y = Y if B is None else Y + B
    if output_count == 1:
        return Y
    mean, variance = _moments(X.astype(mx.float32), range(axis, X.ndim))
    return Y, mean, mx.rsqrt(variance + epsilon)


@op("RMSNormalization")
def rms_normalization(
    X: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: Float32 = 1
) -> Tensor:
    rows = mx.flatten(X, axis_of(axis, X.ndim))
    return (mx.fast.rms_norm(rows, None, epsilon).reshape(X.shape) * scale).astype(scale.dtype)


@op("InstanceNormalization")
@rounds_once
def instance_normalization(
    input: Tensor, scale: Tensor, B: Tensor, *, epsilon: float = 1e-5
) -> Tensor:
    rank = input.ndim
    return _standardise(input, 2, epsilon) * per_channel(scale, rank) + per_channel(B, rank)


@op("GroupNormalization")
@rounds_once
def group_normalization(
    X: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    epsilon: float = 1e-5,
    num_groups: int,
    stash_type: Float32 = 1,
    opset: int,
) -> Tensor:
    if opset < 21:  # one value a group, not a channel
        scale, bias = (mx.repeat(w, X.shape[1] // num_groups) for w in (scale, bias))
    Y = _standardise(mx.unflatten(X, 1, (num_groups, -1)), 2, epsilon).reshape(X.shape)
    return Y * per_channel(scale, X.ndim) + per_channel(bias, X.ndim)


@op("BatchNormalization", since=7)
@rounds_once
def batch_normalization(
    X: Tensor,
    scale: Tensor,
    B: Tensor,
    input_mean: Tensor,
    input_var: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: Literal[1] = 1,
    training_mode: Flag = 0,
    output_count: int,
) -> tuple[Tensor, ...]:
    if output_count > 1 and not training_mode:
        raise Unsupported("the training outputs of opsets before 14")
    mean, variance, running = input_mean, input_var, []
    if training_mode:  # run as written, so that the port fails its gates as it should
        mean, variance = (m.reshape(-1) for m in _moments(X, [0, *range(2, X.ndim)]))
        for old, new in ((input_mean, mean), (input_var, variance)):
            running.append((old * momentum + new * (1 - momentum)).astype(old.dtype))
    factor = per_channel(scale * mx.rsqrt(widen(variance) + epsilon), X.ndim)
    Y = (X - per_channel(mean, X.ndim)) * factor + per_channel(B, X.ndim)
    return Y.astype(X.dtype), *running


@op("LpNormalization")
@rounds_once
def lp_normalization(input: Tensor, *, axis: int = -1, p: Literal[1, 2] = 2) -> Tensor:
    axes = [axis_of(axis, input.ndim)]
    norm = total(mx.abs(input), axes) if p == 1 else mx.sqrt(total(input * input, axes))
    return mx.where(norm == 0, 0, input / norm)


@op("LRN")
@rounds_once
def lrn(
    X: Tensor, *, size: int, alpha: float = 0.0001, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    squares = mx.pad(X * X, [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (X.ndim - 2)])
    nearby = mx.stack([squares[:, i : i + X.shape[1]] for i in range(size)]).sum(0)
    return X / (bias + alpha / size * nearby) ** beta
