"""`image-classification`: the top label must be equal; the top five are reported."""

import dataclasses
import functools
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from exportproof.arrays import Arrays
from exportproof.cases.case import Case
from exportproof.cases.reading import read_cases
from exportproof.errors import ExportproofError
from exportproof.judge.answers import Pair
from exportproof.locations import SAMPLES
from exportproof.records.fixtures import OutputRule
from exportproof.records.verdicts import Answer
from exportproof.signature import Axis
from exportproof.sources.pretrained import is_pretrained, load_model, load_part
from exportproof.tasks.classification import (
    compare_labels,
    label_notes,
    labelled_classes,
    logit_rows,
)
from exportproof.tasks.protocol import Encoded, Task

if TYPE_CHECKING:
    from PIL.Image import Image
    from torch import nn

TOP = 5


class ImageClassification(Task):
    outputs: ClassVar = {"logits": OutputRule(argmax=True)}

    @functools.cached_property
    def processor(self) -> Any:
        # Pillow's even where torchvision is installed: the two resize to different pixels.
        return load_part(self, "AutoImageProcessor", backend="pil")

    def load(self) -> "nn.Module":
        return load_model(self, "AutoModelForImageClassification")

    def cases(self) -> list[Case]:
        return read_cases(SAMPLES / "images") if is_pretrained(self) else []

    def encode(self, case: Case, length: int | None) -> Encoded:
        from exportproof.cases.images import read_image

        if case.image is None:
            raise ExportproofError(
                f"{case.origin or case.name} has no `image`, which image-classification needs."
            )
        if length is not None:
            raise ExportproofError(
                "`length` does not apply to images: the checkpoint's processor sets their size."
            )
        return self._pixels(read_image(case.image))

    def stress(self, case: Case, length: int | None) -> dict[str, Encoded] | None:
        """Pixels cannot be louder than white, so scaled tensors would be unfair."""
        from PIL import Image

        if case.image is None:
            return None
        shape = (256, 256, 3)
        pictures = {
            "black": np.zeros(shape, np.uint8),
            "white": np.full(shape, 255, np.uint8),
            "noise": np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8),
        }
        return {name: self._pixels(Image.fromarray(pixels)) for name, pixels in pictures.items()}

    def dynamic_axes(self, inputs: Arrays) -> dict[str, dict[int, Axis]]:
        return {name: {0: Axis("batch")} for name in inputs}

    def notes(self) -> dict[str, Any]:
        return label_notes(self)

    def compare(self, pair: Pair) -> Answer:
        answer = compare_labels(pair)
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

    def _pixels(self, image: "Image") -> Encoded:
        batch = self.processor(images=image, return_tensors="np")
        return Encoded({"pixel_values": np.asarray(batch["pixel_values"], np.float32)})
