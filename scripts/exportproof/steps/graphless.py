"""The half of `export` for GGUF, whose weights need the source's code to become a model."""

import dataclasses
import shutil
import traceback
from pathlib import Path

from exportproof.config.specs import ExportSpec
from exportproof.errors import ExportproofError, describe
from exportproof.formats.gguf import weights, xdecision
from exportproof.formats.gguf.inspection import note_on
from exportproof.formats.gguf.reading import GgufFile
from exportproof.formats.gguf.writing import write
from exportproof.formats.onnx.export import export
from exportproof.formats.onnx.inspection import inspect
from exportproof.formats.protocol import Exportable
from exportproof.records.artifacts import Artifact, ExportOptions, Finding, Inspection
from exportproof.sources.source import Source
from exportproof.steps.conversion import exportable
from exportproof.steps.job import Job

GRAPH = "graph"
UNQUANTISED = ("fp32", "fp16")


def convert(spec: ExportSpec, job: Job, ready: Path | None) -> Artifact:
    """`ready` is a file that was made elsewhere. Ours is read back just as that one is."""
    assert spec.conversion is not None
    source = Source(spec.conversion.model, job.folder("checkpoint"))
    module, checkpoint = source.module, source.task.checkpoint
    path = ready or write(module, spec.precision, checkpoint, job.out)
    file = GgufFile(path)
    precision, findings = _precision(spec.precision, file.precision)
    findings += file.refusals
    findings += weights.differences(module, file) + xdecision.differences(file, checkpoint)
    if tokenizer := file.text(xdecision.TOKENIZER):
        (job.out / "tokenizer").mkdir(exist_ok=True)
        (job.out / "tokenizer" / "tokenizer.json").write_text(tokenizer, "utf-8")

    weights.load_into(module, file)
    graph, inspection = _graph(exportable(source, spec.conversion), job.out)
    return Artifact(
        spec.format,
        precision,
        path.name,
        foreign=ready is not None,
        inspection=dataclasses.replace(
            inspection, findings=tuple(findings), notes=(note_on(file), *inspection.notes)
        ),
        graph=graph,
        baseline="itself"
        if spec.is_source
        else "source"
        if precision in UNQUANTISED
        else "dequantised",
    )


def _precision(declared: str, held: str) -> tuple[str, list[Finding]]:
    """The gates follow what was declared. A quantised file has FP32's, as an undeclared one has."""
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


def _graph(model: Exportable, folder: Path) -> tuple[str | None, Inspection]:
    """For backends without the source's code. torch needs none, so a failure is not its own."""
    try:
        path = export(model, ExportOptions("fp32"), folder / GRAPH)
    except Exception as error:
        traceback.print_exc()
        shutil.rmtree(folder / GRAPH, ignore_errors=True)
        note = f"The export to ONNX failed: {describe(error)}"
        return None, Inspection(model.signature, model.outputs, notes=(note,))
    return path.relative_to(folder).as_posix(), inspect(path)
