"""Normalisation layers."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor

from exportproof.executors.mil.kernels import op
from exportproof.executors.mil.ops.activation import per_channel


@op
def batch_norm(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    epsilon: float = 1e-5,
) -> Tensor:
    # F.batch_norm refuses an epsilon of 0, which is what a small one becomes in FP16.
    centred = x - per_channel(mean, x)
    return _scale_channels(centred * per_channel((variance + epsilon).rsqrt(), x), gamma, beta)


@op
def instance_norm(
    x: Tensor, gamma: Tensor | None = None, beta: Tensor | None = None, epsilon: float = 1e-5
) -> Tensor:
    return _scale_channels(F.layer_norm(x, x.shape[2:], eps=epsilon), gamma, beta)


def _scale_channels(x: Tensor, gamma: Tensor | None, beta: Tensor | None) -> Tensor:
    """Scale and shift each channel in place: `x` is the caller's own temporary."""
    if gamma is not None:
        x *= per_channel(gamma, x)
    if beta is not None:
        x += per_channel(beta, x)
    return x


@op
def layer_norm(
    x: Tensor,
    axes: Sequence[int] | None = None,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    epsilon: float = 1e-5,
) -> Tensor:
    source = list(range(x.ndim)) if axes is None else sorted(axis % x.ndim for axis in axes)
    last = list(range(x.ndim - len(source), x.ndim))
    moved = x.movedim(source, last)
    shape = moved.shape[last[0] :]
    weight, bias = (None if part is None else part.reshape(shape) for part in (gamma, beta))
    return F.layer_norm(moved, shape, weight, bias, epsilon).movedim(last, source)


@op
def l2_norm(x: Tensor, epsilon: float = 1e-6) -> Tensor:
    return x * (x.square().sum((-3, -2, -1), keepdim=True) + epsilon).rsqrt()


@op
def local_response_norm(
    x: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    if x.ndim == 3:
        # The spec puts the channels on axis 1. The outputs that Apple's tests expect of Core ML
        # show that it reads three axes as one image, [channels, height, width].
        return local_response_norm(x[None], size, alpha, beta, k)[0]
    return F.local_response_norm(x, size, alpha, beta, k)
