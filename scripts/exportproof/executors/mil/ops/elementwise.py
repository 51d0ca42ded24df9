"""Arithmetic, comparisons and logic, element by element."""

import torch
from torch import Tensor

from exportproof.executors.mil.kernels import fp16_op, moving_op, op


@op
def abs_(x: Tensor) -> Tensor:
    return x.abs()


@op
def acos(x: Tensor) -> Tensor:
    return x.acos()


@op
def asin(x: Tensor) -> Tensor:
    return x.asin()


@op
def atan(x: Tensor) -> Tensor:
    return x.atan()


@op
def atanh(x: Tensor) -> Tensor:
    return x.atanh()


@op
def ceil(x: Tensor) -> Tensor:
    return x.ceil()


@op
def cos(x: Tensor) -> Tensor:
    return x.cos()


@op
def cosh(x: Tensor) -> Tensor:
    return x.cosh()


@op
def erf(x: Tensor) -> Tensor:
    return x.erf()


@op
def exp(x: Tensor) -> Tensor:
    return x.exp()


@op
def exp2(x: Tensor) -> Tensor:
    return x.exp2()


@op
def floor(x: Tensor) -> Tensor:
    return x.floor()


@op
def logical_not(x: Tensor) -> Tensor:
    return x.logical_not()


@op
def round_(x: Tensor) -> Tensor:
    return x.round()


@op
def sin(x: Tensor) -> Tensor:
    return x.sin()


@op
def sinh(x: Tensor) -> Tensor:
    return x.sinh()


@op
def sqrt(x: Tensor) -> Tensor:
    return x.sqrt()


@fp16_op
def square(x: Tensor) -> Tensor:
    return x * x


@op
def tan(x: Tensor) -> Tensor:
    return x.tan()


@op
def tanh(x: Tensor) -> Tensor:
    return x.tanh()


@op
def sign(x: Tensor) -> Tensor:
    return torch.where(x.isnan(), x, x.sign())  # torch would turn a NaN into 0, and so hide it


@op
def inverse(x: Tensor, epsilon: float = 1e-4) -> Tensor:
    return (x + epsilon).reciprocal()


@op
def log(x: Tensor, epsilon: float = 1e-45) -> Tensor:
    return (x + epsilon).log()


@op
def rsqrt(x: Tensor, epsilon: float = 1e-12) -> Tensor:
    return (x + epsilon).rsqrt()


@op
def clip(x: Tensor, alpha: float, beta: float) -> Tensor:
    return x.clamp(alpha, beta)


@op
def threshold(x: Tensor, alpha: float) -> Tensor:
    return x.clamp(min=alpha)


@moving_op
def cast(x: Tensor, dtype: str) -> Tensor:
    return x  # rounding to the declared type, which follows every op, is the cast


@op
def select(cond: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return torch.where(cond, a, b)


@fp16_op
def add(x: Tensor, y: Tensor) -> Tensor:
    return x + y


@fp16_op
def sub(x: Tensor, y: Tensor) -> Tensor:
    return x - y


@fp16_op
def mul(x: Tensor, y: Tensor) -> Tensor:
    return x * y


@fp16_op
def real_div(x: Tensor, y: Tensor) -> Tensor:
    return x / y if x.is_floating_point() else x.div(y, rounding_mode="trunc")


@op
def floor_div(x: Tensor, y: Tensor) -> Tensor:
    return (x / y).floor() if x.is_floating_point() else x.div(y, rounding_mode="floor")


@op
def mod(x: Tensor, y: Tensor) -> Tensor:
    return x.remainder(y)


@op
def pow_(x: Tensor, y: Tensor) -> Tensor:
    return x.pow(y)


@op
def maximum(x: Tensor, y: Tensor) -> Tensor:
    return x.maximum(y)


@op
def minimum(x: Tensor, y: Tensor) -> Tensor:
    return x.minimum(y)


@op
def equal(x: Tensor, y: Tensor) -> Tensor:
    return x == y


@op
def not_equal(x: Tensor, y: Tensor) -> Tensor:
    return x != y


@op
def greater(x: Tensor, y: Tensor) -> Tensor:
    return x > y


@op
def greater_equal(x: Tensor, y: Tensor) -> Tensor:
    return x >= y


@op
def less(x: Tensor, y: Tensor) -> Tensor:
    return x < y


@op
def less_equal(x: Tensor, y: Tensor) -> Tensor:
    return x <= y


@op
def logical_and(x: Tensor, y: Tensor) -> Tensor:
    return x & y


@op
def logical_or(x: Tensor, y: Tensor) -> Tensor:
    return x | y


@op
def logical_xor(x: Tensor, y: Tensor) -> Tensor:
    return x ^ y
