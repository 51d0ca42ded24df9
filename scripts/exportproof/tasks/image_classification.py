"""`image-classification`: the top label must be equal; the top five are reported."""

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np

from exportproof.judge.answers import Pair
from exportproof.records.verdicts import Answer
from exportproof.sources.pretrained import is_timm, load_model, load_part
from exportproof.tasks.classification import Classification, labelled_classes, logit_rows
from exportproof.tasks.image import ImageTask

if TYPE_CHECKING:
    from torch import nn

TOP = 5


class ImageClassification(ImageTask, Classification):
    def load(self) -> "nn.Module":
        return load_model(self, "AutoModelForImageClassification")

    def notes(self) -> dict[str, Any]:
        if not is_timm(self):
            return super().notes()
        names = load_part(self, "AutoConfig").id2label  # timm has them in its package
        return {"labels": {str(index): name for index, name in names.items()}}

    def compare(self, pair: Pair) -> Answer:
        answer = super().compare(pair)
        logits = logit_rows(pair)
        count = logits[0].shape[-1]
        if count <= TOP:
            return answer
        ours, theirs = (
            [set(row) for row in np.argsort(-values, stable=True)[:, :TOP].tolist()]
            for values in logits
        )
        shared = min(len(a & b) for a, b in zip(ours, theirs, strict=True))
        metrics = {**answer.metrics, "top5_overlap": shared / TOP}
        if right := labelled_classes(pair, count):
            metrics["top5_accuracy"] = float(bool(right & theirs[0]))
            metrics["reference_top5_accuracy"] = float(bool(right & ours[0]))
        return dataclasses.replace(answer, metrics=metrics)
