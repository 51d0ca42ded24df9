"""Laya's model as the exporters trace it."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from exportproof.tasks.portable import PortableOps


def _top_probabilities(func: Callable[..., Any], /, p: Tensor, *args: Any, **kwargs: Any) -> Any:
    """With one option, laya takes 0 for the runner-up, in a branch that a trace would lose."""
    return func(torch.cat([p, p[:, :1] * 0], 1), *args, **kwargs)


class _DecisionOps(PortableOps):
    replacements: ClassVar = {**PortableOps.replacements, Tensor.topk: _top_probabilities}


def portable_forward(model: nn.Module, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    with _DecisionOps():
        logits, act_logits = model.forward(**inputs)
    return {"logits": logits, "act_logits": act_logits}
