"""GLiFormer's classification head as a graph: positions come in, where it would search for them."""

from typing import Any
from unittest import mock

import torch
from gliformer.encoders.omni import LayoutEncoder
from torch import Tensor, nn

from exportproof.tasks.export_safe_ops import MASKED, ExportSafeOps


class LabelScoringPort(nn.Module):
    """The encoder and the head, under the source's module paths, which a diagnosis names."""

    def __init__(self, model: Any):
        super().__init__()
        self.token_rep_layer = model.token_rep_layer
        self.heads: Any = nn.ModuleDict({"classification": model.heads["classification"]})
        self.eval()

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor,
        parent_position: Tensor,
        category_positions: Tensor,
    ) -> dict[str, Tensor]:
        head = self.heads["classification"]
        # The library's own makes a Python number of the length, which would fix that axis.
        length = mock.patch.object(
            LayoutEncoder, "_text_length", lambda ids, _: ids.shape[1], create=True
        )
        with ExportSafeOps(), length:
            tokens = self.token_rep_layer(input_ids=input_ids, attention_mask=attention_mask)
        parent, labels = (_at(tokens, where) for where in (parent_position, category_positions))
        fused = head.anchor_modeling.proj(torch.cat([parent.expand_as(labels), labels], -1))
        logits = head.scorer(tokens[:, 0], fused)
        return {"logits": logits.masked_fill(category_positions == 0, MASKED)}


def _at(tokens: Tensor, positions: Tensor) -> Tensor:
    return tokens.gather(1, positions.long()[:, :, None].expand(-1, -1, tokens.shape[-1]))
