"""What the tasks on pictures share: the checkpoint's processor, and the extreme pictures."""

import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from exportproof.arrays import Array, Arrays
from exportproof.cases.case import Case
from exportproof.cases.reading import read_cases
from exportproof.errors import ExportproofError
from exportproof.locations import SAMPLES
from exportproof.signature import Axis
from exportproof.sources.pretrained import is_pretrained, load_image_processor
from exportproof.tasks.protocol import Encoded, Extras, Task
from exportproof.tasks.seeded import Sizes

if TYPE_CHECKING:
    from PIL.Image import Image


class ImageTask(Task):
    @functools.cached_property
    def processor(self) -> "Callable[[Image], Array]":
        return load_image_processor(self)

    def cases(self) -> list[Case]:
        return read_cases(SAMPLES / "images") if is_pretrained(self) else []

    def encode(self, case: Case, length: int | None) -> Encoded:
        from exportproof.cases.images import read_image

        if case.image is None:
            raise ExportproofError(
                f"{case.origin or case.name} has no `image`, which this task needs."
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

    def _extreme_pictures(self) -> Iterator[tuple[str, Encoded]]:
        from PIL import Image

        noise = np.random.default_rng(0).integers(256, size=(256, 256, 3), dtype=np.uint8)
        yield "black", self._pixels(Image.new("RGB", (256, 256), "black"))
        yield "white", self._pixels(Image.new("RGB", (256, 256), "white"))
        yield "noise", self._pixels(Image.fromarray(noise))

    def _pixels(self, image: "Image") -> Encoded:
        return Encoded({"pixel_values": self.processor(image)})
