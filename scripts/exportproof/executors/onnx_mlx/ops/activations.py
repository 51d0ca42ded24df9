"""Activation functions, and the softmax family."""

import math
from collections.abc import Callable
from typing import Literal

import mlx.core as mx

from exportproof.executors.onnx_mlx.ops.reductions import total
from exportproof.executors.onnx_mlx.ops.table import op, rounds_once
from exportproof.executors.onnx_mlx.tensors import Tensor, axis_of


@op("Relu")
def relu(X: Tensor) -> Tensor:
    return mx.maximum(X, 0)


@op("LeakyRelu")
def leaky_relu(X: Tensor, *, alpha: float = 0.01) -> Tensor:
    return mx.where(X < 0, X * alpha, X)


@op("PRelu", since=7)
def prelu(X: Tensor, slope: Tensor) -> Tensor:
    return mx.where(X < 0, X * slope, X)


@op("ThresholdedRelu")
def thresholded_relu(X: Tensor, *, alpha: float = 1.0) -> Tensor:
    return mx.where(mx.greater(X, alpha), X, 0)


@op("Elu")
@rounds_once
def elu(X: Tensor, *, alpha: float = 1.0) -> Tensor:
    return mx.where(X < 0, alpha * mx.expm1(X), X)


@op("Celu")
@rounds_once
def celu(X: Tensor, *, alpha: float = 1.0) -> Tensor:
    return mx.where(X < 0, alpha * mx.expm1(X / alpha), X)


@op("Selu", since=6)
@rounds_once
def selu(
    X: Tensor, *, alpha: float = 1.6732632423543772, gamma: float = 1.05070098735548
) -> Tensor:
    return gamma * elu(X, alpha=alpha)


@op("Sigmoid")
@rounds_once
def sigmoid(X: Tensor) -> Tensor:
    return mx.sigmoid(X)


@op("HardSigmoid")
@rounds_once
def hard_sigmoid(X: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return mx.clip(alpha * X + beta, 0, 1)


@op("HardSwish")
@rounds_once
def hard_swish(X: Tensor) -> Tensor:
    return X * hard_sigmoid(X, alpha=1 / 6)


@op("Swish")
@rounds_once
def swish(X: Tensor, *, alpha: float = 1.0) -> Tensor:
    return X * mx.sigmoid(alpha * X)


@op("Softplus")
@rounds_once
def softplus(X: Tensor) -> Tensor:
    return mx.logaddexp(X, 0)


@op("Softsign")
@rounds_once
def softsign(input: Tensor) -> Tensor:
    return input / (1 + mx.abs(input))


@op("Mish")
@rounds_once
def mish(X: Tensor) -> Tensor:
    return X * mx.tanh(softplus(X))


@op("Gelu")
@rounds_once
def gelu(X: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    if approximate == "tanh":
        return 0.5 * X * (1 + mx.tanh(math.sqrt(2 / math.pi) * (X + 0.044715 * X * X * X)))
    return 0.5 * X * (1 + mx.erf(X / math.sqrt(2)))


@op("SwiGLU")
@rounds_once
def swiglu(A: Tensor, B: Tensor, *, alpha: float = 1.0) -> Tensor:
    return swish(A, alpha=alpha) * B


@op("GeGLU")
@rounds_once
def geglu(A: Tensor, B: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    return gelu(A, approximate=approximate) * B


@op("Shrink")
def shrink(input: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    shrunk = mx.where(input < -lambd, input + bias, mx.where(input > lambd, input - bias, 0))
    return shrunk.astype(input.dtype)


def _along(
    function: Callable[[Tensor, int], Tensor], input: Tensor, axis: int | None, opset: int
) -> Tensor:
    if input.size == 0:
        return input
    if opset >= 13:
        return function(input, axis_of(-1 if axis is None else axis, input.ndim))
    # Older opsets treat every axis from this one on as a single axis.
    first = axis_of(1 if axis is None else axis, input.ndim)
    return function(mx.flatten(input, first), first).reshape(input.shape)


@op("Softmax")
def softmax(input: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
    return _along(lambda x, axis: mx.softmax(x, axis, precise=True), input, axis, opset)


@op("LogSoftmax")
@rounds_once
def log_softmax(input: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
    def along(x: Tensor, axis: int) -> Tensor:
        shifted = x - x.max(axis, keepdims=True)
        # The peak's own term is 1. Left out of the sum, it cannot absorb the small ones.
        is_peak = shifted == 0
        ties = is_peak.sum(axis, keepdims=True) - 1
        return shifted - mx.log1p(total(mx.where(is_peak, 0, mx.exp(shifted)), [axis]) + ties)

    return _along(along, input, axis, opset)


@op("Hardmax")
def hardmax(input: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
    def along(x: Tensor, axis: int) -> Tensor:
        places = mx.arange(x.shape[axis]).reshape(-1, *[1] * (x.ndim - axis - 1))
        return (places == mx.argmax(x, axis, keepdims=True)).astype(x.dtype)

    return _along(along, input, axis, opset)
