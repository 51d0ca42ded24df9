"""Quantised activations."""

from typing import Literal

import torch
from torch import Tensor

from exportproof.executors.mil.kernels import op


def _along(values: Tensor | None, input: Tensor, axis: int) -> Tensor:
    if values is None:
        return torch.tensor(0)
    return values.reshape(-1, *[1] * (input.ndim - 1 - axis % input.ndim))


@op
def quantize(
    input: Tensor,
    scale: Tensor,
    output_dtype: Literal["int8", "uint8"],
    zero_point: Tensor | None = None,
    axis: int = 0,
) -> Tensor:
    levels = (input / _along(scale, input, axis)).round() + _along(zero_point, input, axis)
    return levels.clamp(-128, 127) if output_dtype == "int8" else levels.clamp(0, 255)


@op
def dequantize(
    input: Tensor, scale: Tensor, zero_point: Tensor | None = None, axis: int = 0
) -> Tensor:
    return _along(scale, input, axis) * (input - _along(zero_point, input, axis))
