"""`image-classification`: the top label must be equal; the top five are reported."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from exportproof.arrays import Arrays
from exportproof.cases.case import Case
from exportproof.cases.reading import read_cases
from exportproof.errors import ExportproofError
from exportproof.judge.answers import Pair
from exportproof.locations import SAMPLES
from exportproof.records.verdicts import Answer
from exportproof.signature import Axis
from exportproof.sources.pretrained import is_pretrained, load_model, load_part
from exportproof.tasks.classification import Classification, labelled_classes, logit_rows
from exportproof.tasks.protocol import Encoded, Extras
from exportproof.tasks.seeded import Sizes

if TYPE_CHECKING:
    from PIL.Image import Image
    from torch import nn

TOP = 5


class ImageClassification(Classification):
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

    def extras(self, case: Case, length: int | None, sizes: Sizes) -> Extras:
        # Pixels cannot be louder than white, so scaled tensors would be unfair.
        return Extras(stress=self._extreme_pictures() if case.image else None)

    def dynamic_axes(self, inputs: Arrays) -> dict[str, dict[int, Axis]]:
        return {name: {0: Axis("batch")} for name in inputs}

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

    def _extreme_pictures(self) -> Iterator[tuple[str, Encoded]]:
        from PIL import Image

        noise = np.random.default_rng(0).integers(256, size=(256, 256, 3), dtype=np.uint8)
        yield "black", self._pixels(Image.new("RGB", (256, 256), "black"))
        yield "white", self._pixels(Image.new("RGB", (256, 256), "white"))
        yield "noise", self._pixels(Image.fromarray(noise))

    def _pixels(self, image: "Image") -> Encoded:
        batch = self.processor(images=image, return_tensors="np")
        return Encoded({"pixel_values": np.asarray(batch["pixel_values"], np.float32)})
