"""Matrix products."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from exportproof.executors.mil.kernels import fp16_op, op
from exportproof.executors.mil.values import widen

# Weights are widened in pieces of this many values. To widen a vocabulary's at once takes ten
# times as long as its product with one token.
PIECE = 2**20


@fp16_op
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    x = widen(x)
    dtype = torch.promote_types(x.dtype, widen(weight[:0]).dtype)  # integers may mix with floats
    rows = len(weight) if weight.dtype == dtype else math.ceil(PIECE / weight.shape[1])
    x, pieces = x.to(dtype), weight.split(rows)
    biases = [None] * len(pieces) if bias is None else bias.to(dtype).split(rows)
    results = [F.linear(x, piece.to(dtype), b) for piece, b in zip(pieces, biases, strict=True)]
    return results[0] if len(results) == 1 else torch.cat(results, -1)


@op
def matmul(x: Tensor, y: Tensor, transpose_x: bool = False, transpose_y: bool = False) -> Tensor:
    dtype = torch.promote_types(x.dtype, y.dtype)
    x, y = x.to(dtype), y.to(dtype)
    return (x.mT if transpose_x and x.ndim > 1 else x) @ (y.mT if transpose_y and y.ndim > 1 else y)


@op
def einsum(values: list[Tensor], equation: str) -> Tensor:
    return torch.einsum(equation, *values)


@op
def scaled_dot_product_attention(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None = None
) -> Tensor:
    # Written out, since torch's own op answers a fully masked row with zeros. The spec's formula
    # gives NaN there, and a mask that overflowed to -inf in FP16 must show.
    scores = (query / math.sqrt(query.shape[-1])) @ key.mT
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        scores = torch.where(attn_mask, scores, -math.inf)
    elif attn_mask is not None:
        scores = scores + attn_mask
    return scores.softmax(-1) @ value
