"""What fused runs of nodes become. All of them take FP32, and nothing less."""

import math
from collections.abc import Callable, Sequence
from functools import cache

import mlx.core as mx

from exportproof.executors.onnx_mlx.ops.activations import gelu as plain_gelu
from exportproof.executors.onnx_mlx.ops.attention import leaves_a_key
from exportproof.executors.onnx_mlx.ops.linear import matmul
from exportproof.executors.onnx_mlx.ops.reductions import total
from exportproof.executors.onnx_mlx.tensors import Tensor, on_cpu

# The normal curve's tail beyond x is TAIL(x) ** -32: a minimax fit up to LIMIT, good to 2e-7,
# in the form of Abramowitz and Stegun's 7.1.28. Beyond that the tail is under 1e-10.
TAIL = (2.03661915e-05, -8.22267813e-05, 0.00142200228, 0.0104820295, 0.0254797352, 1.02189716)
LIMIT = 6.5
# 2 ** x for x within ±1/2: a minimax fit, good to 1e-7.
POWER = (0.00132647272, 0.00967151281, 0.0555073374, 0.240222421, 0.693146978, 1)
ROUNDER = 1.5 * 2**23 + 127  # added to x, it leaves round(x) in the low bits, as an FP32 exponent
CHUNK = 2**19  # elements: few enough that a chunk's arrays stay in the cache


def gelu(x: Tensor) -> Tensor:
    if not on_cpu():
        return compiled_gelu()(x)
    # Without Accelerate, MLX's erf takes 45 ns an element, more than the products around it. These
    # 20 plain passes take about a fifth of that. mx.compile would need a C++ compiler, and seconds.
    return _in_chunks(_fitted_gelu, x)


def _in_chunks(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    if x.size < 1.5 * CHUNK:
        return function(x)
    flat = x.reshape(-1)
    results = []
    for chunk in mx.split(flat, list(range(CHUNK, flat.size - CHUNK // 2, CHUNK))):
        results.append(function(chunk))
        mx.eval(results[-1])  # or MLX would interleave the chunks
    return mx.concatenate(results).reshape(x.shape)


@cache
def compiled_gelu() -> Callable[[Tensor], Tensor]:
    return mx.compile(lambda x: plain_gelu(x), shapeless=True)


def _fitted_gelu(x: Tensor) -> Tensor:
    size = mx.minimum(mx.abs(x), LIMIT)
    power = _polynomial(TAIL, size)
    for _ in range(5):
        power = mx.square(power)  # in place, which `power * power` is not
    return mx.maximum(x, 0) - size / power


def decay(x: Tensor) -> Tensor:
    """exp(x) for x up to 0, in plain passes: without Accelerate, MLX's own takes twice as long."""
    exponent = mx.maximum(x * math.log2(math.e), -127)  # which gives exactly 0
    rounded = exponent + ROUNDER
    whole_power = (rounded.view(mx.uint32) << 23).view(mx.float32)
    return _polynomial(POWER, exponent - (rounded - ROUNDER)) * whole_power


def _polynomial(coefficients: Sequence[float], x: Tensor) -> Tensor:
    result = x * coefficients[0] + coefficients[1]
    for coefficient in coefficients[2:]:
        result = result * x + coefficient
    return result


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """x @ weight + bias, for a matrix of weights and a vector of biases."""
    if x.ndim < 2 or x.size == 0:
        return x @ weight + bias
    return mx.addmm(bias, x, weight)


def attention(
    q: Tensor,
    k_transposed: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    *,
    scale: float,
    clears_nan: bool,
) -> Tensor:
    """softmax(q @ k_transposed * scale + mask) @ v. `clears_nan` zeroes NaN weights."""
    if not on_cpu() and fits_attention_kernel(q, k_transposed, v, mask):
        k = k_transposed.swapaxes(2, 3)
        result = mx.fast.scaled_dot_product_attention(q, k, v, scale=scale, mask=mask)
        # Only NaN scores, or a row with every key masked, can make the two ways differ.
        is_plain = mx.isfinite(result).all()
        if mask is not None:
            is_plain = is_plain & leaves_a_key(mask)
        if is_plain.item():
            return result
    scores = matmul(q, k_transposed)
    scores = scores if scale == 1 else scores * scale
    scores = scores if mask is None else scores + mask
    if on_cpu() and scores.size:
        powers = _in_chunks(decay, scores - scores.max(-1, keepdims=True))
        sums = total(powers, [-1])
        weights, clears_nan = powers / sums, clears_nan and bool(mx.isnan(sums).any())
    else:
        weights = mx.softmax(scores, -1, precise=True)
    return matmul(mx.where(mx.isnan(weights), 0, weights) if clears_nan else weights, v)


def fits_attention_kernel(q: Tensor, k_transposed: Tensor, v: Tensor, mask: Tensor | None) -> bool:
    if not q.ndim == k_transposed.ndim == v.ndim == 4 or 0 in (q.size, v.size):
        return False
    scores = (*q.shape[:3], k_transposed.shape[3])
    mask_fits = mask is None or (
        mask.ndim > 0 and mx.broadcast_shapes(mask.shape, scores) == scores
    )
    return mask_fits and q.shape[:2] == k_transposed.shape[:2] == v.shape[:2]
