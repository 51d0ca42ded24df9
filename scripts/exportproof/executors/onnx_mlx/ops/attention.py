"""Attention and rotary embeddings, as single ops."""

from typing import Literal

import mlx.core as mx

from exportproof.executors.onnx_mlx.ops.indexing import gather
from exportproof.executors.onnx_mlx.ops.linear import matmul
from exportproof.executors.onnx_mlx.ops.reductions import total
from exportproof.executors.onnx_mlx.ops.table import Flag, op, rounds_once
from exportproof.executors.onnx_mlx.tensors import Tensor, widen


def split_heads(x: Tensor, heads: int) -> Tensor:
    if x.ndim == 4:
        return x
    if heads < 1:
        raise ValueError("a 3D input needs its number of heads")
    return mx.unflatten(x, 2, (heads, -1)).swapaxes(1, 2)


def _additive(mask: Tensor, dtype: mx.Dtype) -> Tensor:
    return (mx.where(mask, 0.0, -mx.inf) if mask.dtype == mx.bool_ else mask).astype(dtype)


def leaves_a_key(mask: Tensor) -> Tensor:
    """Whether every query sees some key. Fused kernels differ on one that sees none."""
    return (mask.max(-1) > -1e30).all()


def _softmax(x: Tensor) -> Tensor:
    """Softmax with each stage in the type of x, which is what softmax_precision chooses."""
    powers = mx.exp(x - x.max(-1, keepdims=True))
    return powers / total(widen(powers), [-1]).astype(x.dtype)


@op("Attention")
def attention(
    Q: Tensor,
    K: Tensor,
    V: Tensor,
    attn_mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    nonpad_kv_seqlen: Tensor | None = None,
    *,
    is_causal: Flag = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: Literal[0, 1, 2, 3] = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: mx.Dtype | None = None,
    output_count: int,
) -> tuple[Tensor, ...]:
    q, k, v = split_heads(Q, q_num_heads), *(split_heads(x, kv_num_heads) for x in (K, V))
    offset: Tensor | int = 0  # the number of keys before the first query
    if past_key is not None and past_value is not None:
        k, v = mx.concatenate([past_key, k], 2), mx.concatenate([past_value, v], 2)
        offset = past_key.shape[2]
    keys = mx.arange(k.shape[2])
    allowed = mx.ones((1, k.shape[2]), mx.bool_)
    if nonpad_kv_seqlen is not None:
        lengths = nonpad_kv_seqlen.reshape(-1, 1, 1, 1)
        allowed, offset = keys < lengths, lengths - q.shape[2]
    ahead = keys - (mx.arange(q.shape[2])[:, None] + offset)
    if is_causal or right_window_size >= 0:
        allowed = allowed & (ahead <= (0 if is_causal else right_window_size))
    if left_window_size >= 0:
        allowed = allowed & (ahead >= -left_window_size)
    bias = _additive(allowed, Q.dtype)
    if attn_mask is not None:
        short = [(0, 0)] * (attn_mask.ndim - 1) + [(0, k.shape[2] - attn_mask.shape[-1])]
        bias = bias + mx.pad(_additive(attn_mask, Q.dtype), short, constant_values=-mx.inf)
    scale = q.shape[-1] ** -0.5 if scale is None else scale

    # The fused kernel keeps scores in FP32, which would hide an FP16 graph's overflow.
    is_plain = output_count < 4 and not softcap and softmax_precision is None
    if is_plain and Q.dtype == V.dtype == mx.float32 and leaves_a_key(bias).item():
        y, shown = mx.fast.scaled_dot_product_attention(q, k, v, scale=scale, mask=bias), []
    else:
        all_k, all_v = (mx.repeat(x, q.shape[1] // k.shape[1], 1) for x in (k, v))
        root = mx.sqrt(mx.array(scale)).astype(Q.dtype)
        scores = matmul(q * root, (all_k * root).swapaxes(2, 3))
        capped = softcap * mx.tanh(scores / softcap) if softcap > 0 else scores
        biased = capped + bias
        weights = _softmax(biased.astype(softmax_precision or Q.dtype))
        is_blind = mx.isneginf(bias).all(-1, keepdims=True)  # such a query gives zeros, not NaN
        weights = mx.where(is_blind, 0, weights).astype(Q.dtype)
        y = matmul(weights, all_v)
        shown = [(scores, capped, biased, weights)[qk_matmul_output_mode]]
    return (mx.flatten(y.swapaxes(1, 2), 2) if Q.ndim == 3 else y), k, v, *shown


@op("RotaryEmbedding")
@rounds_once
def rotary_embedding(
    X: Tensor,
    cos_cache: Tensor,
    sin_cache: Tensor,
    position_ids: Tensor | None = None,
    *,
    interleaved: Flag = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    x = split_heads(X, num_heads)
    width = rotary_embedding_dim or x.shape[-1]
    cos, sin = (
        (cache if position_ids is None else gather(cache, position_ids))[:, None]
        for cache in (cos_cache, sin_cache)
    )
    if interleaved:
        real, imaginary = x[..., 0:width:2], x[..., 1:width:2]
    else:
        real, imaginary = x[..., : width // 2], x[..., width // 2 : width]
    turned = [real * cos - imaginary * sin, real * sin + imaginary * cos]
    pairs = mx.stack(turned, -1 if interleaved else -2)
    y = mx.concatenate([mx.flatten(pairs, -2), x[..., width:]], -1)
    return mx.flatten(y.swapaxes(1, 2), 2) if X.ndim == 3 else y
