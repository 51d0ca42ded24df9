"""Random numbers that a source draws and never looks at.

transformers' speech and BART models toss a coin for each layer, which only training drops. Were
that taken for noise, every input would need a second call to show that it is none.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only


class _Toss(Tensor):
    is_used = False
    plain: Tensor

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        _Toss.is_used = True
        args, kwargs = tree_map_only(_Toss, lambda toss: toss.plain, (args, kwargs or {}))
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **kwargs)

    # Only this sees one that is read as a number, as by `torch.full`, or in TorchScript.
    __torch_dispatch__ = __torch_function__  # type: ignore[assignment]


@contextmanager
def unused_tosses_undone() -> Iterator[None]:
    """Afterwards torch's generator is as it was, if it gave only scalars that nothing used."""
    generator, original = torch.default_generator, torch.rand
    start = expected = generator.get_state()
    _Toss.is_used = False

    def rand(*args: Any, **kwargs: Any) -> Tensor:
        nonlocal expected
        is_toss = len(args) == 1 and type(args[0]) is list and not args[0] and not kwargs
        if not (is_toss and generator.get_state().equal(expected)):
            return original(*args, **kwargs)
        plain, expected = original([]), generator.get_state()
        toss = Tensor._make_subclass(_Toss, plain)
        toss.plain = plain
        return toss

    with mock.patch.object(torch, "rand", rand):
        yield
    if not _Toss.is_used and generator.get_state().equal(expected):
        generator.set_state(start)
