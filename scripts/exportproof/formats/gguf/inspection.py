"""What a GGUF file says about itself. Its inputs and outputs are those of the source."""

from collections import Counter
from pathlib import Path

from exportproof.formats.gguf.reading import GgufFile
from exportproof.records.artifacts import Inspection


def inspect(path: Path) -> Inspection:
    file = GgufFile(path)
    return Inspection((), (), findings=tuple(file.refusals), notes=(note_on(file),))


def companions(path: Path) -> list[str]:
    return []


def note_on(file: GgufFile) -> str:
    counts = ", ".join(f"{n} {kind}" for kind, n in sorted(Counter(file.types.values()).items()))
    return (
        f"GGUF holds no graph. Its tensors ({counts}) are dequantised and loaded into the source "
        "model, which torch runs, and which is exported to ONNX for mlx. No GGML kernel runs."
    )
