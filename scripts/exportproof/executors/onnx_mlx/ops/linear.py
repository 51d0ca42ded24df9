"""Matrix products."""

import math

import mlx.core as mx

from exportproof.executors.onnx_mlx.ops.table import Flag, op, rounds_once
from exportproof.executors.onnx_mlx.refusals import Unsupported
from exportproof.executors.onnx_mlx.tensors import Tensor, is_float, on_cpu, type_name, widen


@op("MatMul")
def matmul(A: Tensor, B: Tensor) -> Tensor:
    if not is_float(A):
        raise Unsupported(f"type {type_name(A.dtype)}")
    if on_cpu():
        # MLX's FP16 kernels sum in FP32 and round once. So does this, but through BLAS.
        return (widen(A) @ widen(B)).astype(A.dtype)
    return A @ B


@op("Gemm", since=7)
def gemm(
    A: Tensor,
    B: Tensor,
    C: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: Flag = 0,
    transB: Flag = 0,
) -> Tensor:
    if not is_float(A):
        raise Unsupported(f"type {type_name(A.dtype)}")
    if transA and A.ndim > 1:
        A = A.swapaxes(-1, -2)
    rows, right = A.reshape(math.prod(A.shape[:-1]), A.shape[-1]), B.T if transB else B
    shape = (*A.shape[:-1], right.shape[1])
    if on_cpu():
        rows, right, C = widen(rows), widen(right), widen(C)
    if C is None or beta == 0:
        Y = alpha * (rows @ right)
    elif rows.size and C.ndim <= 1:
        Y = mx.addmm(C, rows, right, alpha, beta)
    else:
        Y = alpha * (rows @ right).reshape(shape) + beta * mx.broadcast_to(C, shape)
    return Y.reshape(shape).astype(A.dtype)


@op("Einsum")
@rounds_once
def einsum(*Inputs: Tensor, equation: str) -> Tensor:
    if not is_float(Inputs[0]):
        raise Unsupported(f"type {type_name(Inputs[0].dtype)}")
    return mx.einsum(equation.replace(" ", ""), *Inputs)
