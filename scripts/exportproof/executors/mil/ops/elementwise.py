"""Arithmetic, comparisons and logic, element by element."""

from collections.abc import Callable

import torch
from torch import Tensor

from exportproof.executors.mil.kernels import fp16_op, moving_op, op, register

UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    "abs": torch.abs,
    "acos": torch.acos,
    "asin": torch.asin,
    "atan": torch.atan,
    "atanh": torch.atanh,
    "ceil": torch.ceil,
    "cos": torch.cos,
    "cosh": torch.cosh,
    "erf": torch.erf,
    "exp": torch.exp,
    "exp2": torch.exp2,
    "floor": torch.floor,
    "logical_not": torch.logical_not,
    "round": torch.round,
    "sin": torch.sin,
    "sinh": torch.sinh,
    "sqrt": torch.sqrt,
    "tan": torch.tan,
    "tanh": torch.tanh,
}
BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "equal": torch.eq,
    "greater": torch.gt,
    "greater_equal": torch.ge,
    "less": torch.lt,
    "less_equal": torch.le,
    "logical_and": torch.bitwise_and,
    "logical_or": torch.bitwise_or,
    "logical_xor": torch.bitwise_xor,
    "maximum": torch.maximum,
    "minimum": torch.minimum,
    "mod": torch.remainder,
    "not_equal": torch.ne,
    "pow": torch.pow,
}


def _unary(kernel: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
    def unary(x: Tensor) -> Tensor:
        return kernel(x)

    return unary


def _binary(kernel: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    def binary(x: Tensor, y: Tensor) -> Tensor:
        return kernel(x, y)

    return binary


for _name, _one in UNARY.items():
    register(_name, _unary(_one))
for _name, _two in BINARY.items():
    register(_name, _binary(_two))


@fp16_op
def square(x: Tensor) -> Tensor:
    return x * x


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
