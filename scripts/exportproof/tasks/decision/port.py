"""Laya's model as the exporters trace it."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from exportproof.tasks.export_safe_ops import ExportSafeOps


def _top_probabilities(func: Callable[..., Any], /, p: Tensor, *args: Any, **kwargs: Any) -> Any:
    """topk with a spare 0: laya's runner-up to one option, in a branch that a trace would lose."""
    return func(torch.cat([p, p[:, :1] * 0], 1), *args, **kwargs)


class _DecisionOps(ExportSafeOps):
    replacements: ClassVar = {**ExportSafeOps.replacements, Tensor.topk: _top_probabilities}


def export_safe_forward(model: nn.Module, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    with _DecisionOps():
        logits, act_logits = model.forward(**inputs)
    return {"logits": logits, "act_logits": act_logits}
