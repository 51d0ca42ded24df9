"""A hand-written port: `load(checkpoint folder)` returns a function of arrays by name."""

import functools
import inspect
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import wrapt

from exportproof.arrays import Array, Arrays
from exportproof.backends import mlx_blas
from exportproof.backends.protocol import Session
from exportproof.errors import ExportproofError
from exportproof.records.runs import BackendOptions, Placement, Port
from exportproof.sources.user_code import load_attribute, running


class PythonSession(Session):
    def __init__(self, port: Port):
        path, _, self.name = port.path.rpartition(":")
        self.file, self.checkpoint = Path(path), Path(port.checkpoint) if port.checkpoint else None
        self.reset()

    def reset(self) -> None:
        """A function may keep state of its own, so the user's code makes a new one."""
        loader = load_attribute(self.file, self.name)
        with running(self.file):
            self.function = loader(self.checkpoint)
        if not callable(self.function):
            kind = type(self.function).__name__
            raise ExportproofError(
                f"{self.file.name}:{self.name} must return a function, and not {kind}."
            )

    def bind(self, inputs: Arrays) -> Callable[[], dict[str, Array]]:
        if _takes_keywords(self.function, inputs):
            call = functools.partial(self.function, **inputs)
        else:
            call = functools.partial(self.function, dict(inputs))
        # Reading the result is part of the call: MLX and a GPU compute nothing until then.
        return lambda: _arrays(call())

    def read(self, result: dict[str, Array]) -> dict[str, Array]:
        return result

    def run(self, inputs: Arrays) -> dict[str, Array]:
        with running(self.file):
            return super().run(inputs)

    def placement(self) -> Placement:
        """We see a function, and not what it does inside."""
        runtimes = [name for name in ("mlx", "torch", "onnxruntime", "jax") if name in sys.modules]
        details = {"imports": ", ".join(runtimes)}
        if "mlx.core" in sys.modules:
            details["blas"] = mlx_blas.adopt()
        return Placement("chosen by the port", "not verified", details=details)


def load(port: Port, options: BackendOptions) -> Session:
    wrapt.register_post_import_hook(lambda _: mlx_blas.adopt(), "mlx.core")
    return PythonSession(port)


def _takes_keywords(function: Callable[..., object], inputs: Arrays) -> bool:
    """Both `run(x, mask)` and `run(inputs)` are natural ways to take arrays by name."""
    try:
        inspect.signature(function).bind(**inputs)
    except (TypeError, ValueError):
        return False
    return True


def _arrays(result: object) -> dict[str, Array]:
    if isinstance(result, Mapping):
        return {str(name): _array(value) for name, value in result.items()}
    if isinstance(result, tuple):
        return {f"output_{index}": _array(value) for index, value in enumerate(result)}
    return {"output": _array(result)}


def _array(value: Any) -> Array:
    array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    if array.dtype.kind not in "biufc":
        raise ExportproofError(
            f"The port returned {type(value).__name__}, where an array of numbers is needed."
        )
    return array
