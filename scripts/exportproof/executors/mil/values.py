"""What flows between ops, and the two conversions that make it behave like its declared type."""

import warnings
from typing import Any, TypeAlias

import numpy as np
import torch
from coremltools.converters.mil.mil import Var, types
from torch import Tensor

# A tensor (numbers such as `axis` too, with rank 0), a string, or a list of tensors.
Value: TypeAlias = Any

_DTYPES = {
    "fp16": torch.float16,
    "fp32": torch.float32,
    "bool": torch.bool,
    "int8": torch.int8,
    "uint8": torch.uint8,
    "int16": torch.int16,
    "uint16": torch.uint16,
    "int32": torch.int32,
    "uint32": torch.uint32,
    # Only compressed weights have these. They are unpacked to a byte each.
    "int4": torch.int8,
    **dict.fromkeys(("uint1", "uint2", "uint3", "uint4", "uint6"), torch.uint8),
}
_NARROW_INTEGERS = {torch.int8, torch.uint8, torch.int16, torch.uint16}


def type_name(var: Var) -> str:
    return str(types.builtin_to_string(var.dtype))


def declared_dtype(var: Var) -> torch.dtype | None:
    """The torch type of a variable, or None for a type that we cannot hold."""
    return _DTYPES.get(type_name(var))


def from_constant(constant: Any) -> Value:
    """A constant of the program. A tensor shares its memory, so weights are held once."""
    array = np.asarray(constant)
    if array.dtype.kind in "USO":
        return array.tolist()
    if any(stride < 0 for stride in array.strides):
        array = array.copy()
    with warnings.catch_warnings():
        # torch cannot mark a tensor read-only, but no op writes to its arguments.
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(array)


def widen(value: Value, floats: torch.dtype = torch.float32) -> Value:
    """The same numbers in the type that ops compute in."""
    if isinstance(value, list):
        return [widen(item, floats) for item in value]
    if not isinstance(value, Tensor):
        return value
    if value.is_floating_point():
        return value.to(torch.promote_types(value.dtype, floats))
    return value.int() if value.dtype in _NARROW_INTEGERS else value


def narrow(value: Value, dtype: torch.dtype | None) -> Value:
    """Round to a declared type. For FP16 that is IEEE 754: ties to even, overflow to infinity."""
    return value.to(dtype) if isinstance(value, Tensor) else value
