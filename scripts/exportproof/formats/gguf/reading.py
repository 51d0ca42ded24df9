"""A GGUF file's tensors and texts."""

from collections import Counter
from pathlib import Path

import gguf
import numpy as np

from exportproof.arrays import Array
from exportproof.cache import watch
from exportproof.errors import ExportproofError, describe
from exportproof.formats.gguf.ggml import refusals

PLAIN = ("F64", "F32", "F16", "I64", "I32", "I16", "I8")  # the reader gives these as they are
PRECISIONS = {"F64": "fp32", "F32": "fp32", "F16": "fp16", "BF16": "fp16"}


class GgufFile:
    """An open GGUF file. Open it once: the reader is slow over the vocabulary that some hold."""

    def __init__(self, path: Path):
        watch.packages.add("gguf")
        try:
            self._reader = gguf.GGUFReader(path)
        except (OSError, ValueError, KeyError, IndexError, OverflowError, RecursionError) as error:
            raise ExportproofError(
                f"{path.name} is no GGUF file, or is cut short or malformed "
                f"({describe(error, 160)}). If it came from git, run `git lfs pull`."
            ) from error
        self.refusals = refusals(self._reader)
        self._tensors = {tensor.name: tensor for tensor in self._reader.tensors}
        self.types = {name: tensor.tensor_type.name for name, tensor in self._tensors.items()}
        self.shapes = {name: tuple(t.shape.tolist()[::-1]) for name, t in self._tensors.items()}

    @property
    def precision(self) -> str:
        """The commonest quantised type, such as q8_0. Without one, fp16 or fp32."""
        kinds = Counter(
            PRECISIONS.get(kind, kind.lower())
            for kind in self.types.values()
            if kind in PRECISIONS or kind not in PLAIN
        )
        quantised = [kind for kind, _ in kinds.most_common() if kind not in ("fp16", "fp32")]
        return quantised[0] if quantised else "fp16" if "fp16" in kinds else "fp32"

    def text(self, key: str) -> str | None:
        field = self._reader.get_field(key)
        if field is None or field.types != [gguf.GGUFValueType.STRING]:
            return None
        return bytes(field.parts[-1]).decode(errors="replace")

    def values(self, name: str) -> Array:
        """A copy, dequantised, in this machine's byte order."""
        tensor = self._tensors[name]
        if self.types[name] in PLAIN:
            return np.array(tensor.data, tensor.data.dtype.newbyteorder("="))
        try:
            return gguf.dequantize(np.asarray(tensor.data), tensor.tensor_type)
        except NotImplementedError:
            raise ExportproofError(
                f"The tensor {name} is {self.types[name]}, which the gguf package cannot read."
            ) from None
