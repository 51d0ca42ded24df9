"""Arithmetic, comparisons, logic and casts."""

from collections.abc import Callable
from functools import reduce
from typing import Literal

import mlx.core as mx

from exportproof.executors.onnx_mlx.ops.table import Flag, op, rounds_once
from exportproof.executors.onnx_mlx.tensors import Tensor, is_float, on_cpu, widen

ONE_CALL: dict[str, Callable[..., Tensor]] = {
    "Abs": mx.abs,
    "Acos": mx.arccos,
    "Acosh": mx.arccosh,
    "Add": mx.add,
    "And": mx.logical_and,
    "Asin": mx.arcsin,
    "Asinh": mx.arcsinh,
    "Atan": mx.arctan,
    "Atanh": mx.arctanh,
    "BitwiseAnd": mx.bitwise_and,
    "BitwiseNot": mx.bitwise_invert,
    "BitwiseOr": mx.bitwise_or,
    "BitwiseXor": mx.bitwise_xor,
    "Ceil": mx.ceil,
    "Cos": mx.cos,
    "Cosh": mx.cosh,
    "Equal": mx.equal,
    "Erf": mx.erf,
    "Exp": mx.exp,
    "Expm1": mx.expm1,
    "Floor": mx.floor,
    "Greater": mx.greater,
    "GreaterOrEqual": mx.greater_equal,
    "IsNaN": mx.isnan,
    "Less": mx.less,
    "LessOrEqual": mx.less_equal,
    "Log": mx.log,
    "Log1p": mx.log1p,
    "Mul": mx.multiply,
    "Neg": mx.negative,
    "Not": mx.logical_not,
    "Or": mx.logical_or,
    "Reciprocal": mx.reciprocal,
    "Round": mx.round,
    "Sin": mx.sin,
    "Sinh": mx.sinh,
    "Sqrt": mx.sqrt,
    "Sub": mx.subtract,
    "Tan": mx.tan,
    "Tanh": mx.tanh,
    "Where": mx.where,
    "Xor": mx.not_equal,
}


def _without_attributes(kernel: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda *inputs: kernel(*inputs)


for _name, _kernel in ONE_CALL.items():
    op(_name)(_without_attributes(_kernel))


def _check_divisor(B: Tensor) -> None:
    # The CPU would trap, and the GPU return garbage.
    if mx.any(B == 0).item():
        raise ZeroDivisionError("integer division by zero")


@op("Div")
def div(A: Tensor, B: Tensor) -> Tensor:
    if is_float(A):
        return A / B
    _check_divisor(B)
    # ONNX truncates. This holds whether MLX's own division floors or truncates.
    quotient = A // B
    rest = A - quotient * B
    return quotient + ((rest != 0) & ((rest < 0) != (A < 0))).astype(A.dtype)


@op("Mod")
def mod(A: Tensor, B: Tensor, *, fmod: Flag = 0) -> Tensor:
    if not is_float(A):
        if fmod:
            return A - div(A, B) * B
        _check_divisor(B)
        return A % B
    if not fmod:
        return A % B
    rest = mx.abs(A) % mx.abs(B)
    return mx.where(A == 0, A * (rest + 1), mx.where(A < 0, -rest, rest))


@op("Pow")
def power(X: Tensor, Y: Tensor) -> Tensor:
    if is_float(X) and on_cpu() and Y.ndim == 0 and (whole := Y.item()) in (2, 3):
        wide = widen(X)  # norms and GELUs ask for these, and pow is 30 times slower than a product
        return (wide * wide if whole == 2 else wide * wide * wide).astype(X.dtype)
    if is_float(X) or is_float(Y):
        return mx.power(widen(X), widen(Y)).astype(X.dtype)
    exponent = Y.astype(mx.int64)
    magnitude = mx.power(X.astype(mx.int64), mx.abs(exponent))
    return mx.where((exponent < 0) & (mx.abs(X) != 1), 0, magnitude).astype(X.dtype)


@op("Sign")
def sign(input: Tensor) -> Tensor:
    return mx.where(mx.isnan(input), input, mx.sign(input))


@op("IsInf")
def is_inf(X: Tensor, *, detect_negative: Flag = 1, detect_positive: Flag = 1) -> Tensor:
    return (mx.isneginf(X) & bool(detect_negative)) | (mx.isposinf(X) & bool(detect_positive))


@op("BitShift")
def bit_shift(X: Tensor, Y: Tensor, *, direction: Literal["LEFT", "RIGHT"]) -> Tensor:
    # Hardware takes the count modulo the width; ONNX shifts every bit out.
    within = (Y >= 0) & mx.less(Y, 8 * X.itemsize)
    count = mx.where(within, Y, 0)
    if direction == "LEFT":
        return mx.where(within, X << count, 0)
    return mx.where(within, X >> count, -(X < 0).astype(X.dtype))


@op("Max")
def maximum(*data: Tensor) -> Tensor:
    return reduce(mx.maximum, data)


@op("Min")
def minimum(*data: Tensor) -> Tensor:
    return reduce(mx.minimum, data)


@op("Sum")
def add_all(*data: Tensor) -> Tensor:
    return reduce(mx.add, data)


@op("Mean")
@rounds_once
def mean(*data: Tensor) -> Tensor:
    return add_all(*data) / len(data)


@op("Clip")
def clip(
    input: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None
) -> Tensor:
    raised = input if min is None else mx.maximum(input, min)
    return raised if max is None else mx.minimum(raised, max)


# saturate and round_mode concern only the 8-bit floats, which are refused as types.
@op("Cast", since=6)
def cast(input: Tensor, *, to: mx.Dtype, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return input.astype(to)


@op("CastLike")
def cast_like(
    input: Tensor, target_type: Tensor, *, saturate: int = 1, round_mode: str = "up"
) -> Tensor:
    return input.astype(target_type.dtype)
