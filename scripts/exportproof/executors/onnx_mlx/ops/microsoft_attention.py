"""onnxruntime's own attention and rotary ops, in terms of ONNX's."""

from typing import Literal

import mlx.core as mx

from exportproof.executors.onnx_mlx.ops.attention import attention, rotary_embedding, split_heads
from exportproof.executors.onnx_mlx.ops.shapes import cut
from exportproof.executors.onnx_mlx.ops.table import Flag, extension, rounds_once
from exportproof.executors.onnx_mlx.refusals import Unsupported
from exportproof.executors.onnx_mlx.tensors import Tensor, number, numbers


def _attend(q: Tensor, k: Tensor, v: Tensor, bias: Tensor, scale: float, softcap: float) -> Tensor:
    """From [batch, heads, tokens, size] to [batch, tokens, heads × size]. A scale of 0 is none."""
    y = attention(q, k, v, bias, scale=scale or None, softcap=softcap, output_count=1)[0]
    return mx.flatten(y.swapaxes(1, 2), 2)


@extension("com.microsoft.RotaryEmbedding", own_type=("position_ids",))
def rotary(
    input: Tensor,
    position_ids: Tensor,
    cos_cache: Tensor,
    sin_cache: Tensor,
    *,
    interleaved: Flag = 0,
    is_packed_batching: Literal[0] = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: Literal[1] = 1,
) -> Tensor:
    if position_ids.ndim < 2:  # that of the first token
        position_ids = position_ids.reshape(1, 1) + mx.arange(input.shape[-2])
    if position_ids.shape[1] != input.shape[-2]:
        raise ValueError(f"it has {position_ids.shape[1]} positions for {input.shape[-2]} tokens")
    if position_ids.size and min(numbers(position_ids)) < 0:
        raise IndexError("a position is negative")
    return rotary_embedding(
        input,
        cos_cache,
        sin_cache,
        position_ids,
        interleaved=interleaved,
        num_heads=num_heads or input.shape[-1] // (2 * cos_cache.shape[1]),
        rotary_embedding_dim=rotary_embedding_dim,
    )


@extension("com.microsoft.MultiHeadAttention", own_type=("key_padding_mask",), outputs=(0, 1, 2))
@rounds_once
def multi_head_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    key_padding_mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: Flag = 0,
) -> tuple[Tensor, Tensor, Tensor]:
    if key is None or value is None:
        raise Unsupported("packed keys and values")
    if bias is not None:
        width = query.shape[-1]
        query = query + bias[:width]
        if key.ndim == 3:  # keys that are already in heads have had their bias
            key, value = key + bias[width : 2 * width], value + bias[2 * width :]
    q, k, v = (split_heads(x, num_heads) for x in (query, key, value))
    past = 0
    if past_key is not None and past_value is not None:
        past = past_key.shape[2]
        k, v = mx.concatenate([past_key, k], 2), mx.concatenate([past_value, v], 2)
    keys = mx.arange(k.shape[2])
    added = mx.zeros((1, k.shape[2]), q.dtype)
    if key_padding_mask is not None:
        added = mx.where(_unpadded(key_padding_mask, q.shape[0], keys), added, mask_filter_value)
    if unidirectional and q.shape[2] > 1:
        added = mx.where(keys <= past + mx.arange(q.shape[2])[:, None], added, -mx.inf)
    if attention_bias is not None:
        added = added + attention_bias
    return _attend(q, k, v, added, scale, 0.0), k, v


def _unpadded(mask: Tensor, batch: int, keys: Tensor) -> Tensor:
    if mask.shape == (batch,):
        return keys < mask.reshape(-1, 1, 1, 1)
    if mask.ndim not in (2, 3) or mask.shape[-1] != keys.size:
        raise Unsupported(f"a key_padding_mask of shape {list(mask.shape)}")
    return mask.reshape(batch, 1, -1, keys.size) > 0


@extension(
    "com.microsoft.GroupQueryAttention",
    own_type=("seqlens_k", "total_sequence_length", "position_ids"),
    outputs=(0, 1, 2),
)
@rounds_once
def group_query_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    seqlens_k: Tensor,
    total_sequence_length: Tensor,
    cos_cache: Tensor | None = None,
    sin_cache: Tensor | None = None,
    position_ids: Tensor | None = None,
    attention_bias: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: Literal[1] = 1,
    do_rotary: Flag = 0,
    k_quant_type: Literal["NONE"] = "NONE",
    local_window_size: int = -1,
    qk_output: Literal[0] = 0,
    rotary_interleaved: Flag = 0,
    scale: float = 0.0,
    sliding_window_cache: Literal[0] = 0,
    smooth_softmax: Literal[-1, 0] = -1,
    softcap: float = 0.0,
    v_quant_type: Literal["NONE"] = "NONE",
) -> tuple[Tensor, Tensor, Tensor]:
    heads = [num_heads, kv_num_heads, kv_num_heads]
    if key is None or value is None:
        q, k, v = cut(split_heads(query, sum(heads)), heads, 1)
    else:
        q, k, v = map(split_heads, (query, key, value), heads)
    tokens, total = q.shape[2], number(total_sequence_length)
    if k.shape[2] != tokens or local_window_size == 0:
        raise Unsupported("more or fewer keys than queries, or local_window_size=0")
    ends = [last + 1 for last in numbers(seqlens_k)]
    # A first prompt is padded on the right. After that, each row goes on from its own end.
    pasts = [0 if tokens == total else end - tokens for end in ends]
    held = 0 if past_key is None else past_key.shape[2]
    if len(ends) != q.shape[0] or min(pasts) < 0 or max(pasts) > held or max(ends) > total:
        raise ValueError(
            f"lengths of {ends}, at most {total}, do not fit {held} past and {tokens} new tokens"
        )
    places = mx.array(pasts)[:, None] + mx.arange(tokens)
    if do_rotary:
        if cos_cache is None or sin_cache is None:
            raise ValueError("do_rotary needs cos_cache and sin_cache")
        positions = places if position_ids is None else position_ids
        if position_ids is not None and tokens == total:  # a first prompt reads only one
            positions = position_ids.reshape(-1)[:1]
        width = 2 * cos_cache.shape[1]
        q, k = (
            rotary(
                x,
                positions,
                cos_cache,
                sin_cache,
                interleaved=rotary_interleaved,
                rotary_embedding_dim=width,
            )
            for x in (q, k)
        )
    k, v = (_appended(*pair, pasts, max(total, held)) for pair in ((past_key, k), (past_value, v)))
    behind = mx.minimum(places, mx.array(ends)[:, None] - 1)[:, None, :, None] - mx.arange(total)
    allowed = behind >= 0
    if local_window_size > 0:
        allowed = allowed & (behind < local_window_size)
    bias = mx.where(allowed, 0.0 if attention_bias is None else attention_bias, -mx.inf)
    return _attend(q, k[:, :, :total], v[:, :, :total], bias, scale, softcap), k, v


def _appended(past: Tensor | None, new: Tensor, lengths: list[int], size: int) -> Tensor:
    """Each row's own past, then its new tokens, then zeros up to `size`."""
    rows = []
    for row, length in enumerate(lengths):
        before = [] if past is None else [past[row, :, :length]]
        after = mx.zeros((new.shape[1], size - length - new.shape[2], new.shape[3]), new.dtype)
        rows.append(mx.concatenate([*before, new[row], after], 1))
    return mx.stack(rows)
