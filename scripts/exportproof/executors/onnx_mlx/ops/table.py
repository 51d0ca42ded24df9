"""The table of ops. A function's signature is its whole declaration.

Inputs come by position and attributes by name, both spelled as in the ONNX specification. An
attribute that the signature lacks is refused, and so is a value outside a `Literal`. One that
is annotated `mx.Dtype` arrives as that. An op that names one of `FACTS` is given it.
Several outputs are returned as a tuple; a list is an ONNX sequence.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, wraps
from typing import Any, Literal, TypeVar, cast, get_args, get_origin

import mlx.core as mx

from exportproof.executors.onnx_mlx.refusals import Unsupported
from exportproof.executors.onnx_mlx.tensors import HALVES, Tensor, dtype_of, widen

Function = TypeVar("Function", bound=Callable[..., Any])
Flag = Literal[0, 1]

# An op whose definition changed after this opset is refused until someone has read the change.
NEWEST_OPSET = 29
FACTS = ("opset", "output_count", "memo")  # the last is a dict that a node keeps between calls


@dataclass(frozen=True)
class Op:
    function: Callable[..., Any]
    since: int = 1  # the oldest version of the op that it implements
    exact: tuple[str, ...] = ()  # inputs that are settings, which dtype float16 must not round
    cpu_for: tuple[mx.Dtype, ...] = ()  # types of its first input for which Metal has no kernel
    nibbles: tuple[str, ...] = ()  # inputs that may be 4-bit weights, which arrive as int8
    # For an op that ONNX does not define:
    outputs: tuple[int, ...] | None = None  # those that it implements
    own_type: tuple[str, ...] = ()  # inputs that need not have the type that the rest share
    without: tuple[str, ...] = ()  # inputs that it does not implement, besides any after its last

    @cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function).parameters

    @cached_property
    def input_names(self) -> tuple[str, ...]:
        return tuple(name for name, p in self.parameters.items() if p.kind is not p.KEYWORD_ONLY)

    def accept(self, name: str, value: Any) -> Any:
        """An attribute's value as the function takes it."""
        if name not in self.parameters:
            raise Unsupported(f"attribute {name}")
        annotation = self.parameters[name].annotation
        choices = _choices(annotation)
        if choices and not choices.issuperset(value if isinstance(value, list) else [value]):
            raise Unsupported(f"{name}={value}")
        if annotation == mx.Dtype | None:
            return dtype_of(value) if value else None
        return dtype_of(value) if annotation is mx.Dtype else value

    def data_inputs(self, count: int) -> tuple[int, ...]:
        settings = {i for i, name in enumerate(self.parameters) if name in self.exact}
        return tuple(position for position in range(count) if position not in settings)


def _choices(annotation: Any) -> set[Any]:
    if get_origin(annotation) is Literal:
        return set(get_args(annotation))
    return {choice for part in get_args(annotation) for choice in _choices(part)}


OPS: dict[str, Op] = {}


def op(name: str, **traits: Any) -> Callable[[Function], Function]:
    """Enter a function in the table. The keywords are the fields of `Op`."""

    def enter(function: Function) -> Function:
        OPS[name] = Op(function, **traits)
        return function

    return enter


def extension(
    name: str, outputs: tuple[int, ...] = (0,), **traits: Any
) -> Callable[[Function], Function]:
    """Enter an op that ONNX does not define, under its name with any domain before it."""
    return op(name, outputs=outputs, **traits)


def rounds_once(function: Function) -> Function:
    """For an op made of several MLX calls: work in FP32, and round the result to FP16.

    That is what a single FP16 kernel does. Rounding between our own calls would blame the port
    for errors that are not in its graph.
    """

    @wraps(function)
    def widened(*inputs: Any, **attributes: Any) -> Any:
        dtype = inputs[0].dtype
        if dtype not in HALVES:
            return function(*inputs, **attributes)

        def rounded(result: Tensor | None) -> Tensor | None:
            if result is None or result.dtype != mx.float32:
                return result
            return result.astype(dtype)

        results = function(*map(widen, inputs), **attributes)
        return tuple(map(rounded, results)) if isinstance(results, tuple) else rounded(results)

    return cast(Function, widened)
