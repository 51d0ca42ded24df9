"""Trace a model with masks that survive FP16, and with ops that every converter has."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

Op = Callable[..., Any]

# An infinite mask, as finfo.min is in FP16, makes NaN of a padded row that attends to nothing.
# The next layer multiplies that by a weight of 0, which spreads it to every token.
MASKED = -1e4


def _masked_fill(op: Op, /, x: Tensor, mask: Tensor, value: Any) -> Tensor:
    return op(x, mask, max(value, MASKED) if isinstance(value, float) else value)


def _attention(op: Op, /, *args: Any, **kwargs: Any) -> Tensor:
    mask = kwargs.get("attn_mask")
    if mask is None or mask.dtype != torch.bool:
        return op(*args, **kwargs)
    seen = mask.to(args[0].dtype)
    attended = op(*args, **{**kwargs, "attn_mask": (1 - seen) * MASKED})
    return attended * seen.amax(-1, keepdim=True)  # torch gives 0 for a row that sees nothing


def _clamp(op: Op, /, x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    """A clamp that keeps whole numbers. With one bound coremltools makes floats, unfit to index."""
    if x.is_floating_point() or max is not None or not isinstance(min, int):
        return op(x, min, max)
    return torch.maximum(x, torch.tensor(min, dtype=x.dtype))


class ExportSafeOps(TorchFunctionMode):
    """A mode that swaps ops for tracing. The reference never runs under it, so it is checked."""

    replacements: ClassVar[Mapping[Op, Op]] = {
        Tensor.masked_fill: _masked_fill,
        Tensor.masked_fill_: _masked_fill,
        Tensor.clamp: _clamp,
        functional.scaled_dot_product_attention: _attention,
    }

    def __torch_function__(
        self, func: Op, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if replacement := self.replacements.get(func):
            return replacement(func, *args, **(kwargs or {}))
        return func(*args, **(kwargs or {}))
