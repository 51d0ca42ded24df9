"""`text-classification`: the top label must be equal, and the probabilities close."""

from typing import TYPE_CHECKING

from exportproof.arrays import Arrays
from exportproof.signature import Axis
from exportproof.sources.pretrained import load_model
from exportproof.tasks.classification import Classification
from exportproof.tasks.text import TextTask

if TYPE_CHECKING:
    from torch import nn


class TextClassification(TextTask, Classification):
    def load(self) -> "nn.Module":
        return load_model(self, "AutoModelForSequenceClassification")

    def dynamic_axes(self, inputs: Arrays) -> dict[str, dict[int, Axis]]:
        axes = super().dynamic_axes(inputs)
        # A decoder finds each row's last token by the padding id. Without one it takes no batch.
        if getattr(self.config, "pad_token_id", None) is None:
            return {name: {1: by_position[1]} for name, by_position in axes.items()}
        return axes
