"""The table of ops.

An op is a plain function with the spec's argument names. Its annotations say how it takes them:
`Tensor` as a tensor, in FP32 or a wide integer type; `Literal[...]` as one of the strings that it
implements, in lower case; anything else as Python numbers or lists.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, TypeVar, get_args, get_origin, get_type_hints

import torch
from torch import Tensor

from exportproof.executors.mil.values import Value, widen

Function = TypeVar("Function", bound=Callable[..., Any])
Computation: TypeAlias = Callable[[Mapping[str, Value]], list[Value]]  # of one op, unrounded


@dataclass(frozen=True)
class Kernel:
    function: Callable[..., Any]
    parameters: frozenset[str]
    tensors: frozenset[str]
    choices: Mapping[str, tuple[str, ...]]
    floats: torch.dtype | None  # the narrowest that it computes in; None if it computes nothing

    def __call__(self, inputs: Mapping[str, Value]) -> list[Value]:
        result = self.function(**{name: self._take(name, value) for name, value in inputs.items()})
        return list(result) if isinstance(result, tuple) else [result]

    def _take(self, name: str, value: Value) -> Any:
        if name in self.tensors:
            return value if self.floats is None else widen(value, self.floats)
        return value.lower() if name in self.choices else _plain(value)

    def refusals(self, constants: Mapping[str, Value]) -> Iterator[str]:
        """The arguments that this op does not implement. One that is no constant is None."""
        for name, value in constants.items():
            if name not in self.parameters:
                yield name
            elif name in self.choices and str(value).lower() not in self.choices[name]:
                yield f"{name}={value!r}"


KERNELS: dict[str, Kernel] = {}


def op(function: Function) -> Function:
    """Register an op under the function's name."""
    return register(function.__name__, function)


def fp16_op(function: Function) -> Function:
    """Register an op that takes FP16 as stored, and yet computes in FP32 and rounds once.

    torch's element-wise kernels do so, which spares two FP32 copies of a large tensor.
    """
    return register(function.__name__, function, torch.float16)


def moving_op(function: Function) -> Function:
    """Register an op that only moves the elements of one tensor, which it takes as stored.

    Widening would change no result, and would copy a whole embedding table to read one row.
    """
    return register(function.__name__, function, None)


def register(
    op_type: str, function: Function, floats: torch.dtype | None = torch.float32
) -> Function:
    hints = get_type_hints(function)
    del hints["return"]
    KERNELS[op_type] = Kernel(
        function,
        parameters=frozenset(hints),
        tensors=frozenset(name for name, hint in hints.items() if _holds_tensors(hint)),
        choices={
            name: get_args(hint) for name, hint in hints.items() if get_origin(hint) is Literal
        },
        floats=floats,
    )
    return function


def _holds_tensors(hint: Any) -> bool:
    return hint is Tensor or any(map(_holds_tensors, get_args(hint)))


def _plain(value: Value) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return value.tolist() if isinstance(value, Tensor) else value
