"""GGUF as a format that holds no graph: see formats/protocol.py."""

from pathlib import Path

from torch import nn

from exportproof.errors import ExportproofError
from exportproof.formats.gguf import weights, xdecision
from exportproof.formats.gguf.inspection import note_on
from exportproof.formats.gguf.reading import GgufFile
from exportproof.formats.gguf.weights import load_file_into
from exportproof.formats.gguf.writing import write
from exportproof.formats.gguf.xdecision import unpack
from exportproof.records.artifacts import Finding, Inspection

__all__ = ["examine", "load_file_into", "unpack", "write"]
UNQUANTISED = ("fp32", "fp16")


def examine(
    path: Path, declared: str, module: nn.Module, checkpoint: Path | None, folder: Path
) -> Inspection:
    file = GgufFile(path)
    precision, findings = _precision(declared, file.precision)
    findings += file.refusals
    findings += weights.differences(module, file) + xdecision.differences(file, checkpoint)
    if tokenizer := file.text(xdecision.TOKENIZER):
        (folder / "tokenizer").mkdir(exist_ok=True)
        (folder / "tokenizer" / "tokenizer.json").write_text(tokenizer, "utf-8")
    return Inspection((), (), tuple(findings), notes=(note_on(file),), precision=precision)


def _precision(declared: str, held: str) -> tuple[str, list[Finding]]:
    """The precision that the gates follow. A quantised or undeclared file has FP32's gates."""
    if held not in UNQUANTISED:
        if declared == "fp16":
            raise ExportproofError(f"`precision` is fp16, but the file is {held}. Leave it out.")
        return held, []
    if (declared, held) == ("fp32", "fp16"):
        message = (
            "The file is FP16, and is held to FP32's gates. Say `precision: fp16` for its own."
        )
        return declared, [Finding("warning", message)]
    if declared not in UNQUANTISED:
        message = f"The file is {held}: none of its tensors is quantised."
        return declared, [Finding("warning", message)]
    return declared, []
