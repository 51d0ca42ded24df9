"""Call a port that is in the caller's process, and leave that process as it was."""

import contextlib
import inspect
import os
import random
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from exportproof.arrays import Array, Arrays
from exportproof.checking.examples import Form
from exportproof.errors import ExportproofError, describe
from exportproof.sources.calling import named_parts, to_arrays, to_tensors

Way = Callable[[Arrays], object]


class CallablePort:
    """Nothing says how a callable takes its inputs, so the first call tries each way in turn.

    A wrong way cannot pass: the outputs still have to match.
    """

    def __init__(
        self, function: Callable[..., object], form: Form | None = None, source: object = None
    ):
        """`form` is how the `source` is called. A port may well call parts of that."""
        self._function, self._form = function, form
        self._modules = [part for part in (function, source) if isinstance(part, torch.nn.Module)]
        self._way: Way | None = None
        self._chance = _Chance.now()

    def __call__(self, inputs: Arrays) -> dict[str, Array]:
        with self._undisturbing():
            result = self._way(inputs) if self._way else self._first(inputs)
            return {name: _array(part) for name, part in named_parts(result).items()}

    def _first(self, inputs: Arrays) -> object:
        errors = []
        for way in self._ways(inputs):
            try:
                result = way(inputs)
            except Exception as error:
                errors.append(describe(error, 200))
            else:
                self._way = way
                return result
        nothing = f"it does not take the inputs {', '.join(inputs)}"
        raise ExportproofError("; or ".join(list(dict.fromkeys(errors))[:2]) or nothing)

    def _ways(self, inputs: Arrays) -> Iterator[Way]:
        function = self._function
        is_module = isinstance(function, torch.nn.Module)
        forms: list[Any] = [_by_name, _in_order, _as_one]
        if self._form and not self._form.is_plain:
            forms.insert(0, self._form.call)
        with contextlib.suppress(TypeError, ValueError):  # a built-in may have no signature
            signature = inspect.signature(getattr(function, "forward", function))
            forms = [form for form in forms if _fits(form, signature, inputs)]
        for form in forms:
            for convert in (self._tensors,) if is_module else (_copies, self._tensors):
                yield partial(_called, form, function, convert)

    def _tensors(self, inputs: Arrays) -> dict[str, torch.Tensor]:
        weights = self._function.parameters() if isinstance(self._function, torch.nn.Module) else ()
        like = next((w for w in weights if w.is_floating_point()), torch.empty(0, device="cpu"))
        return to_tensors(inputs, like.dtype, str(like.device))

    @contextlib.contextmanager
    def _undisturbing(self) -> Iterator[None]:
        """The port's draws go on from call to call, and the caller's from where they were."""
        callers, threads = _Chance.now(), torch.get_num_threads()
        training = [layer for top in self._modules for layer in top.modules() if layer.training]
        try:
            self._chance.restore()
            for layer in training:
                layer.training = False
            with contextlib.chdir(os.curdir), torch.no_grad():
                yield
        finally:
            for layer in training:
                layer.training = True
            self._chance = _Chance.now()
            callers.restore()
            if torch.get_num_threads() != threads:
                torch.set_num_threads(threads)


class _Chance(tuple[Any, Any, Any]):
    """The state of Python's, numpy's and torch's generators."""

    @classmethod
    def now(cls) -> "_Chance":
        return cls((random.getstate(), np.random.get_state(), torch.get_rng_state()))

    def restore(self) -> None:
        random.setstate(self[0])
        np.random.set_state(self[1])
        torch.set_rng_state(self[2])


def _by_name(function: Callable[..., object], inputs: Any) -> object:
    return function(**inputs)


def _in_order(function: Callable[..., object], inputs: Any) -> object:
    return function(*inputs.values())


def _as_one(function: Callable[..., object], inputs: Any) -> object:
    return function(inputs)


def _called(form: Any, function: Any, convert: Any, inputs: Arrays) -> object:
    return form(function, convert(inputs))


def _fits(form: Any, signature: inspect.Signature, inputs: Arrays) -> bool:
    try:
        form(signature.bind, inputs)
    except TypeError:
        return False
    return True


def _copies(inputs: Arrays) -> dict[str, Array]:
    return {name: array.copy() for name, array in inputs.items()}


def _array(part: object) -> Array:
    array = to_arrays({"": part})[""] if isinstance(part, torch.Tensor) else np.asarray(part)
    if array.dtype.kind not in "biufc":
        raise ExportproofError(
            f"The port returned {type(part).__name__}, where an array of numbers is needed."
        )
    return array
