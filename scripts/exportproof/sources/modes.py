"""Ways to run a source for our own measurements. The reference never runs under them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree


class CountingValues(TorchFunctionMode):
    """Counts the values that a call computes: a measure of its cost that needs no clock."""

    count = 0

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        given = args[0] if args else None
        for part in result if isinstance(result, tuple | list) else [result]:
            if type(part) is Tensor and part is not given and part._base is None:
                self.count += part.numel()
        return result


class _Widening(TorchFunctionMode):
    """Reads FP32 as FP64, where code names that type or keeps a tensor outside its buffers."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is Tensor.float:
            func = Tensor.double
        # What is written to in place must stay the same tensor.
        name = getattr(func, "__name__", "")
        kept = int(name in ("__setitem__", "__get__", "__set__") or name[-2:].count("_") == 1)
        rest, kwargs = pytree.tree_map(_widened, (args[kept:], kwargs or {}))
        return func(*args[:kept], *rest, **kwargs)


def _widened(value: object) -> object:
    if isinstance(value, Tensor) and value.dtype == torch.float32:
        return value.double()
    return torch.float64 if value is torch.float32 else value


@contextmanager
def in_fp64(module: nn.Module) -> Iterator[None]:
    """The module and all its arithmetic in double precision. Its weights come back unchanged."""
    module.double()
    torch.set_default_dtype(torch.float64)
    try:
        with _Widening():
            yield
    finally:
        torch.set_default_dtype(torch.float32)
        module.float()


@contextmanager
def on_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
