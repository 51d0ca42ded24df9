"""A GGUF file's tensors against the source's: their names, their shapes and their values."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from exportproof.arrays import Array
from exportproof.errors import ExportproofError
from exportproof.formats.findings import listing
from exportproof.formats.gguf.reading import PLAIN, GgufFile
from exportproof.records.artifacts import Finding

# Of the largest weight in its row. Q8_0 moves a weight by 0.44% of that at most, BF16 by 0.39%.
ROUNDING = 0.01
SMALLEST = 1e-5  # below this, a block's FP16 scale underflows
BOUNDED = (*PLAIN, "BF16", "Q8_0")


def state_of(module: nn.Module) -> dict[str, Tensor]:
    return {name: t for name, t in module.state_dict().items() if isinstance(t, Tensor)}


def names_by_tensor(state: Mapping[str, Tensor]) -> list[list[str]]:
    """Each tensor's names. Tied weights have several, of which a file needs only one."""
    groups: dict[object, list[str]] = {}
    for name, tensor in state.items():
        place = (tensor.data_ptr(), tensor.shape, tensor.stride()) if tensor.numel() else name
        groups.setdefault(place, []).append(name)
    return list(groups.values())


def load_file_into(module: nn.Module, path: Path) -> None:
    state, file = state_of(module), GgufFile(path)
    _require_fit(state, file)
    loaded: dict[str, Tensor] = {}
    for names in names_by_tensor(state):
        stored = next(name for name in names if name in file.shapes)
        loaded |= dict.fromkeys(names, torch.from_numpy(file.values(stored)))
    module.load_state_dict(module.state_dict() | loaded)


def differences(module: nn.Module, file: GgufFile) -> list[Finding]:
    """Damage that the cases may never touch, such as in one row of an embedding."""
    state = state_of(module)
    _require_fit(state, file)
    damaged = [
        name
        for name, kind in file.types.items()
        if kind in BOUNDED and not _is_rounding(state[name].numpy(), file.values(name))
    ]
    message = (
        f"The file's {listing(damaged)} is further from the source's than rounding can explain "
        f"({ROUNDING:.0%} of a row's largest weight). It is damaged, or of another checkpoint."
    )
    return [Finding("fail", message)] if damaged else []


def _is_rounding(source: Array, stored: Array) -> bool:
    if source.dtype.kind != "f" or source.size == 0:
        return np.array_equal(source, stored)
    source, stored = np.atleast_1d(source, stored)
    largest = np.abs(source, where=np.isfinite(source), out=np.zeros_like(source))
    limit = ROUNDING * largest.max(-1, keepdims=True) + SMALLEST
    return bool(np.isclose(stored, source, rtol=0, atol=limit, equal_nan=True).all())


def _require_fit(state: Mapping[str, Tensor], file: GgufFile) -> None:
    problems = {
        "lacks": [n[0] for n in names_by_tensor(state) if file.shapes.keys().isdisjoint(n)],
        "also holds": [name for name in file.shapes if name not in state],
        "has": [
            f"{name} as {list(shape)} and not {list(state[name].shape)}"
            for name, shape in file.shapes.items()
            if name in state and shape != tuple(state[name].shape)
        ],
    }
    if found := [f"{verb} {listing(names)}" for verb, names in problems.items() if names]:
        raise ExportproofError(
            f"The GGUF file does not fit the source: it {'; it '.join(found)}. Tensors are matched "
            "by their state-dict names, so a file with llama.cpp's own names cannot be used."
        )
