"""`image-embedding`: the features of a picture, and the one vector that stands for it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from exportproof.arrays import Array, Arrays
from exportproof.judge.answers import Pair
from exportproof.judge.metrics import row_cosines
from exportproof.records.verdicts import Answer
from exportproof.sources.pretrained import load_model, read_json
from exportproof.tasks.image import ImageTask

if TYPE_CHECKING:
    from torch import Tensor, nn

PROJECTED, POOLED, FEATURES = "image_embeds", "pooler_output", "last_hidden_state"
SHOWN = 3  # values of a vector


class ImageEmbedding(ImageTask):
    def load(self) -> "nn.Module":
        saved_as = "".join(read_json(self, "config.json").get("architectures") or ())
        kind = None if saved_as.endswith("WithProjection") else "AutoModel"
        module = load_model(self, kind, optional=["pooler"])
        if _has_two_towers(module):
            self.warnings.append("Only the image tower is checked, and not the one for text.")
        return module

    def reference(self, module: "nn.Module", inputs: Mapping[str, "Tensor"]) -> object:
        if not _has_two_towers(module):
            return module(**inputs)
        towers: Any = module
        return {PROJECTED: towers.get_image_features(**inputs).pooler_output}

    def shared(self, reference: Arrays, port: Arrays) -> tuple[Arrays, Arrays]:
        """The outputs that both have: a graph gives some or all of them, under any names."""
        port = dict(port)
        for name in sorted(reference, key=lambda name: name != PROJECTED):
            shape = reference[name].squeeze().shape
            names = [name] if name in port else [other for other in port if other not in reference]
            if len(alike := [n for n in names if port[n].squeeze().shape == shape]) == 1:
                port[name] = port.pop(alike[0]).reshape(reference[name].shape)
        return {name: a for name, a in reference.items() if name in port} or reference, port

    def compare(self, pair: Pair) -> Answer:
        # An ignored output may have any shape.
        shapes = {name: values.shape for name, values in pair.port.items()}
        both = [name for name, values in pair.reference.items() if values.shape == shapes.get(name)]
        name = next(name for name in (PROJECTED, POOLED, FEATURES, *both) if name in both)
        (ours, origin), (theirs, _) = (_vectors(s[name], name) for s in (pair.reference, pair.port))
        cosines = row_cosines(ours, theirs)
        row, limit = int(cosines.argmin()), pair.gates.min_cosine
        problem = f"{origin} has a cosine of {cosines[row]:.5f} (min_cosine is {limit or 0:g})"
        return Answer(
            f"{_start(ours[row])}, the {ours.shape[1]} values of {origin}",
            f"{_start(theirs[row])}, at a cosine of {cosines[row]:.6f}",
            (problem,) if limit is not None and cosines[row] < limit else (),
            {"min_pooled_cosine": float(cosines[row])},
        )


def _has_two_towers(module: "nn.Module") -> bool:
    return hasattr(module, "get_image_features") and hasattr(module, "get_text_features")


def _vectors(values: Array, name: str) -> tuple[Array, str]:
    """One for each picture, and where it comes from."""
    values = np.atleast_2d(values).astype(np.float64)
    if name == FEATURES and values.ndim == 3:
        return values[:, 0], f"the first token of {name}"
    if name == FEATURES and values.ndim == 4:
        return values.mean((2, 3)), f"the mean of {name}"
    return values.reshape(len(values), -1), name


def _start(vector: Array) -> str:
    return f"[{', '.join(f'{value:.4g}' for value in vector[:SHOWN])}, …]"
