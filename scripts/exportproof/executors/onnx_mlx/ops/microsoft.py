"""onnxruntime's own norms, activations and block-quantised weights."""

import math
from typing import Any, Literal

import mlx.core as mx

from exportproof.executors.onnx_mlx.ops.activations import gelu, swish
from exportproof.executors.onnx_mlx.ops.indexing import checked
from exportproof.executors.onnx_mlx.ops.linear import matmul
from exportproof.executors.onnx_mlx.ops.normalisation import Float32, rms_normalization
from exportproof.executors.onnx_mlx.ops.table import extension, rounds_once
from exportproof.executors.onnx_mlx.refusals import Unsupported
from exportproof.executors.onnx_mlx.tensors import Tensor, axis_of, is_float, on_cpu, widen

Bits = Literal[2, 4, 8]


@extension("com.microsoft.Gelu")
def plain_gelu(X: Tensor) -> Tensor:
    return gelu(X)


@extension("com.microsoft.BiasGelu")
@rounds_once
def bias_gelu(A: Tensor, B: Tensor) -> Tensor:
    return gelu(A + B)


@extension("com.microsoft.FastGelu")
@rounds_once
def fast_gelu(X: Tensor, bias: Tensor | None = None) -> Tensor:
    return gelu(X if bias is None else X + bias, approximate="tanh")


@extension("com.microsoft.QuickGelu")
def quick_gelu(X: Tensor, *, alpha: float = 1.702) -> Tensor:
    return swish(X, alpha=alpha)


@extension("SimplifiedLayerNormalization", own_type=("scale",))
def simplified_layer_normalization(
    X: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: Float32 = 1
) -> Tensor:
    return rms_normalization(widen(X), scale, axis=axis, epsilon=epsilon)


@extension("com.microsoft.SkipLayerNormalization", outputs=(0, 3))
@rounds_once
def skip_layer_normalization(
    input: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor | None, ...]:
    summed = input + skip if bias is None else input + skip + bias
    return mx.fast.layer_norm(summed, gamma, beta, epsilon), None, None, summed


@extension("com.microsoft.SkipSimplifiedLayerNormalization", outputs=(0, 3))
@rounds_once
def skip_simplified_layer_normalization(
    input: Tensor,
    skip: Tensor,
    gamma: Tensor,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor | None, ...]:
    summed = input + skip if bias is None else input + skip + bias
    return mx.fast.rms_norm(summed, gamma, epsilon), None, None, summed


def _unpacked(packed: Tensor, bits: int) -> Tensor:
    """The levels in each byte along the last axis, low bits first."""
    if packed.dtype != mx.uint8:
        raise ValueError("its packed weights are not uint8")
    shifts = mx.arange(0, 8, bits, dtype=mx.uint8)
    return mx.flatten((packed[..., None] >> shifts) & (2**bits - 1), -2)


def _dequantised(levels: Tensor, scales: Tensor, zeros: Tensor, block_size: int) -> Tensor:
    """In FP32, with blocks along the last axis. The last block may be short."""
    size, blocks = levels.shape[-1], math.ceil(levels.shape[-1] / block_size)
    if scales.shape != (*levels.shape[:-1], blocks):
        raise ValueError(f"scales of {scales.shape} do not fit weights of {levels.shape}")
    if short := -size % block_size:
        levels = mx.pad(levels, [*[(0, 0)] * (levels.ndim - 1), (0, short)])
    centred = levels.reshape(*scales.shape, block_size) - zeros.astype(mx.float32)[..., None]
    return mx.flatten(centred * widen(scales)[..., None], -2)[..., :size]


@extension(
    "com.microsoft.MatMulNBits",
    own_type=("B", "zero_points", "g_idx"),
    exact=("scales", "zero_points"),
    without=("g_idx",),
)
def matmul_n_bits(
    A: Tensor,
    B: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    g_idx: None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: Literal[0, 1, 2, 3, 4] = 0,  # the least that will do; A is never rounded here
    bits: Bits = 4,
    weight_prepacked: Literal[0] = 0,
    memo: dict[str, Any],
) -> Tensor:
    # On a CPU, MLX's quantised product is 30 times slower than BLAS on a prompt, and twice on a
    # token. So the matrix is unpacked once, and kept for as long as its parts stay the same.
    parts = (B, scales, zero_points)
    if "parts" not in memo or any(a is not b for a, b in zip(parts, memo["parts"], strict=True)):
        if B.size == 0:
            raise Unsupported("empty weights")
        scales = scales.reshape(N, -1)
        zeros = mx.array(2 ** (bits - 1)) if zero_points is None else zero_points.reshape(N, -1)
        if zero_points is not None and not is_float(zero_points):
            zeros = _unpacked(zeros, bits)[:, : scales.shape[1]]
        matrix = _dequantised(_unpacked(B.reshape(N, -1), bits), scales, zeros, block_size)[:, :K]
        memo.update(parts=parts, matrix=matrix.astype(mx.float32 if on_cpu() else A.dtype).T)
        mx.eval(memo["matrix"])
    Y = matmul(widen(A) if on_cpu() else A, memo["matrix"])
    return (Y if bias is None else Y + bias).astype(A.dtype)


@extension(
    "com.microsoft.GatherBlockQuantized",
    own_type=("indices", "scales"),
    nibbles=("data", "zero_points"),
)
def gather_block_quantized(
    data: Tensor,
    indices: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    *,
    bits: Bits = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    if (axis_of(gather_axis, data.ndim), axis_of(quantize_axis, data.ndim)) != (0, data.ndim - 1):
        raise Unsupported("axes other than the first to gather and the last in blocks")
    if data.ndim < 2 or block_size < 1:
        raise Unsupported("a vector, or block_size=0")
    size, is_packed = data.shape[0], data.dtype == mx.uint8
    is_inside = (indices >= -size) & (indices < size)  # the others give zeros
    rows = checked(mx.where(is_inside, indices, 0), size)
    levels, scales = mx.take(data, rows, 0), mx.take(scales, rows, 0)
    zeros = mx.array(2 ** (bits - 1) if is_packed else 0)
    if zero_points is not None:
        zeros = mx.take(zero_points, rows, 0)
        zeros = _unpacked(zeros, bits)[..., : scales.shape[-1]] if is_packed else zeros
    values = _dequantised(
        _unpacked(levels, bits) if is_packed else levels, scales, zeros, block_size
    )
    is_inside = is_inside.reshape(*indices.shape, *[1] * (data.ndim - 1))
    return mx.where(is_inside, values, 0).astype(scales.dtype)
