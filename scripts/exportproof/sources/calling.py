"""Call a torch module with named arrays, and name what it returns."""

import dataclasses
from collections.abc import Mapping

import torch
from torch import Tensor

from exportproof.arrays import Array, Arrays


def named_outputs(result: object) -> dict[str, Tensor]:
    """Every tensor in a module's result. A bare one is `output`; a tuple's are `output_0`, …"""
    return {name: part for name, part in named_parts(result).items() if isinstance(part, Tensor)}


def named_parts(result: object, name: str = "") -> dict[str, object]:
    """A result's tensors by name, and all else in it, such as a number or a key-value cache."""
    if isinstance(result, tuple) and hasattr(result, "_asdict"):
        result = result._asdict()
    elif dataclasses.is_dataclass(result) and not isinstance(result, Mapping):
        result = {field.name: getattr(result, field.name) for field in dataclasses.fields(result)}
    if isinstance(result, Mapping):
        parts = {f"{name}_{key}" if name else str(key): part for key, part in result.items()}
    elif isinstance(result, tuple | list):
        parts = {f"{name or 'output'}_{index}": part for index, part in enumerate(result)}
    else:
        return {} if result is None else {name or "output": result}
    return {n: t for key, part in parts.items() for n, t in named_parts(part, key).items()}


def to_tensors(
    arrays: Arrays, dtype: torch.dtype = torch.float32, device: str = "cpu"
) -> dict[str, Tensor]:
    """The arrays as tensors, with floats in `dtype`. Copies, as a module may write to them."""
    return {
        name: torch.tensor(array, dtype=dtype if array.dtype.kind == "f" else None, device=device)
        for name, array in arrays.items()
    }


def to_arrays(tensors: Mapping[str, Tensor]) -> dict[str, Array]:
    """The tensors as arrays, with bfloat16 widened. Copies, as a module may reuse its buffers."""
    return {
        name: (t.float() if t.dtype == torch.bfloat16 else t).detach().cpu().numpy().copy()
        for name, t in tensors.items()
    }
