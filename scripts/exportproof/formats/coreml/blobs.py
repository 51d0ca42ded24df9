"""Read the tensors of a Core ML weight file, and say what is wrong with it."""

import struct
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from exportproof.formats.coreml.package import inside
from exportproof.formats.findings import beyond_fp16
from exportproof.records.artifacts import Finding

# Each tensor has a header: a sentinel, its type, its size in bytes and where its data starts.
_HEADER = struct.Struct("<IIQQ")
_SENTINEL = 0xDEADBEEF
_FLOATS: dict[int, np.dtype] = {1: np.dtype("<f2"), 2: np.dtype("<f4")}


@dataclass(frozen=True)
class Blob:
    value: str  # the name of the value that it makes
    file: str  # as the program spells it: @model_path/weights/weight.bin
    offset: int  # of its header


def check_blobs(
    blobs: Iterable[Blob], folder: Path, model: Path, scan: bool
) -> tuple[list[Finding], dict[str, float]]:
    """A finding for each bad file and, if `scan`, the values that are beyond FP16's range."""
    problems: dict[Path, str] = {}
    extremes: dict[str, float] = {}
    for blob in blobs:
        file = inside(folder, blob.file, model)
        if not file.is_file():
            problems[file] = "is missing"
        elif (extent := _extent(file, blob.offset)) is None:
            problems.setdefault(file, f"is cut short or damaged at {blob.value}")
        elif scan and extent[0] in _FLOATS:
            kind, size, start = extent
            values = np.fromfile(file, _FLOATS[kind], size // _FLOATS[kind].itemsize, offset=start)
            if (extreme := beyond_fp16(values)) is not None:
                extremes[blob.value] = extreme
    findings = [
        Finding(
            "error",
            f"{model.name} keeps its weights in {file.relative_to(model)}, which {problem}. "
            "Copy the whole folder again.",
        )
        for file, problem in problems.items()
    ]
    return findings, extremes


def _extent(file: Path, offset: int) -> tuple[int, int, int] | None:
    length = file.stat().st_size
    if offset + _HEADER.size > length:
        return None
    with file.open("rb") as stream:
        stream.seek(offset)
        sentinel, kind, size, start = _HEADER.unpack(stream.read(_HEADER.size))
    return (kind, size, start) if sentinel == _SENTINEL and start + size <= length else None
