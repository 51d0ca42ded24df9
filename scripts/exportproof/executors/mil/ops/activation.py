"""Activation functions."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from exportproof.executors.mil.kernels import fp16_op, op


def per_channel(values: Tensor, x: Tensor) -> Tensor:
    """One value a channel, shaped to broadcast against `x`, whose channels are its axis 1."""
    return values.reshape(-1, *[1] * (x.ndim - 2))


@op
def clamped_relu(x: Tensor, alpha: float, beta: float) -> Tensor:
    return F.leaky_relu(x, alpha).clamp(max=beta)


@op
def elu(x: Tensor, alpha: float) -> Tensor:
    return F.elu(x, alpha)


@op  # on some Intel processors, torch's FP16 kernel is not FP32 rounded once
def gelu(
    x: Tensor, mode: Literal["exact", "tanh_approximation", "sigmoid_approximation"] = "exact"
) -> Tensor:
    if mode == "sigmoid_approximation":
        return x * (1.702 * x).sigmoid()
    return F.gelu(x, approximate="none" if mode == "exact" else "tanh")


@op
def leaky_relu(x: Tensor, alpha: float) -> Tensor:
    return F.leaky_relu(x, alpha)


@op
def linear_activation(x: Tensor, alpha: float, beta: float = 0.0) -> Tensor:
    return alpha * x + beta


@op
def prelu(x: Tensor, alpha: Tensor) -> Tensor:
    return torch.where(x >= 0, x, x * per_channel(alpha, x))


@fp16_op
def relu(x: Tensor) -> Tensor:
    return x.relu()


@op
def relu6(x: Tensor) -> Tensor:
    return x.clamp(0, 6)


@op
def scaled_tanh(x: Tensor, alpha: float = 1.0, beta: float = 1.0) -> Tensor:
    return alpha * (beta * x).tanh()


@op
def sigmoid(x: Tensor) -> Tensor:
    return x.sigmoid()


@op
def sigmoid_hard(x: Tensor, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return (alpha * x + beta).clamp(0, 1)


@op
def silu(x: Tensor) -> Tensor:
    return F.silu(x)


@op
def softmax(x: Tensor, axis: int = -1) -> Tensor:
    return x.softmax(axis)


@op
def softplus(x: Tensor) -> Tensor:
    return F.softplus(x)


@op
def softplus_parametric(x: Tensor, alpha: Tensor, beta: Tensor) -> Tensor:
    return per_channel(alpha, x) * F.softplus(per_channel(beta, x) * x)


@op
def softsign(x: Tensor) -> Tensor:
    return F.softsign(x)


@op
def thresholded_relu(x: Tensor, alpha: float = 1.0) -> Tensor:
    return x.masked_fill(x < alpha, 0)
