"""Example inputs in memory, as case files and the way to call a module with them."""

import copy
import inspect
from collections import UserDict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from exportproof.arrays import Array, save_arrays
from exportproof.errors import ExportproofError

POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


@dataclass(frozen=True)
class Slot:
    """Where a case's array goes in a call."""

    name: str


@dataclass(frozen=True)
class Form:
    """The arguments of a call, with a slot for each tensor. Whatever else they hold is constant."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def is_plain(self) -> bool:
        """Whether each argument is one tensor."""
        return all(isinstance(value, Slot) for value in (*self.args, *self.kwargs.values()))

    def call(self, function: Any, tensors: Mapping[str, Any]) -> object:
        args, kwargs = self(function, (), tensors)
        return function(*args, **kwargs)

    def __call__(self, _: object, args: Any, tensors: Mapping[str, Any]) -> tuple[Any, Any]:
        """As a forward pre-hook, it turns a call by the arrays' names into the user's own."""
        if args:
            return args, tensors

        def fill(_: str, leaf: Any) -> Any:
            return tensors[leaf.name] if isinstance(leaf, Slot) else leaf

        return _mapped(self.args, "", fill), _mapped(self.kwargs, "", fill)


class Examples:
    def __init__(self, cases: Any, module: Any):
        """A tuple holds positional arguments and a mapping named ones. A list holds cases."""
        listed = cases if isinstance(cases, list) else [cases]
        if not listed:
            raise ExportproofError("`cases` is empty. Give at least one, or None for seeded ones.")
        self._module, self._has_constants = module, False
        (self.form, first), *others = map(self._split, listed)
        for number, (form, _) in enumerate(others, 2):
            if form != self.form:
                raise ExportproofError(
                    f"Case {number} has other arguments than the first. Only the values and shapes "
                    "of tensors may differ from case to case."
                )
        if module is None and self._has_constants:
            raise ExportproofError("Unless the source is in memory, every input must be a tensor.")
        self._arrays = [first, *(arrays for _, arrays in others)]

    def save(self, folder: Path) -> Path:
        folder.mkdir()
        digits = len(str(len(self._arrays)))
        for number, arrays in enumerate(self._arrays, 1):
            save_arrays(folder / f"example-{number:0{digits}}.npz", arrays)
        return folder

    def _split(self, case: Any) -> tuple[Form, dict[str, Array]]:
        arrays: dict[str, Array] = {}

        def take(name: str, leaf: Any) -> Any:
            if not _is_tensor(leaf):
                self._has_constants |= leaf is not None
                return leaf
            if name in arrays:
                raise ExportproofError(f'Two inputs would both be called "{name}". Rename one.')
            arrays[name] = _array(leaf)
            return Slot(name)

        args, kwargs = self._arguments(case)
        named = zip(self._names(len(args)), args, strict=False)
        positional = tuple(_mapped(value, name, take) for name, value in named)
        form = Form(positional, _mapped(kwargs, "", take))
        if not arrays:
            raise ExportproofError(
                "A case holds no tensor. Give a tuple or a dict of tensors, a list of those, or "
                "the path of a file of cases."
            )
        return form, arrays

    def _arguments(self, case: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """As torch.onnx.export takes them. Keywords come in forward()'s order, as in its graph."""
        names = list(self._names(0))
        args = tuple(case) if isinstance(case, tuple | list) else (case,)
        last = args[-1] if args else None
        if not isinstance(last, Mapping):
            return args, {}
        if last is not case and not last.keys() <= {*names[len(args) - 1 :]}:
            return args, {}
        return args[:-1], {name: last[name] for name in (*names, *last) if name in last}

    def _names(self, count: int) -> Iterator[str]:
        """Those of forward()'s arguments, as an exporter gives them to the graph's inputs."""
        forward = getattr(self._module, "forward", None)
        if schema := getattr(forward, "schema", None):  # TorchScript
            yield from (argument.name for argument in schema.arguments[1:])
        elif forward:
            parameters = inspect.signature(forward).parameters.values()
            yield from (p.name for p in parameters if p.kind in POSITIONAL)
        yield from (f"args_{number}" for number in range(count))


def _mapped(value: Any, name: str, change: Any) -> Any:
    """The same nesting with each leaf changed. A leaf's name is its path, as in `batch_image`."""

    def part(key: object, item: Any) -> Any:
        return _mapped(item, f"{name}_{key}" if name else str(key), change)

    if isinstance(value, UserDict):  # as a tokenizer gives, whose keys are attributes too
        same = copy.copy(value)
        same.data = _mapped(value.data, name, change)
        return same
    if isinstance(value, Mapping):
        return {key: part(key, item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        parts = [part(index, item) for index, item in enumerate(value)]
        return getattr(value, "_make", type(value))(parts)
    return change(name, value)


def _is_tensor(value: object) -> bool:
    return hasattr(value, "shape") and hasattr(value, "dtype")


def _array(tensor: Any) -> Array:
    if hasattr(tensor, "detach"):
        from exportproof.sources.calling import to_arrays

        return to_arrays({"": tensor})[""]
    if (array := np.asarray(tensor)).dtype.kind not in "biufc":
        raise ExportproofError(f"An input has the type {array.dtype}. Give numbers or booleans.")
    return array
