"""An artifact that holds only weights, which need the source's code to become a model."""

import dataclasses
import shutil
import traceback
from pathlib import Path

from exportproof.errors import describe
from exportproof.exporting.conversion import exportables
from exportproof.exporting.specs import ExportSpec
from exportproof.formats.protocol import Exportable
from exportproof.parts import MAIN
from exportproof.records.artifacts import Artifact, ExportOptions, Inspection
from exportproof.registry import FORMATS
from exportproof.tasks.source import Source

GRAPH = "graph"


def convert(spec: ExportSpec, source: Source, folder: Path, ready: Path | None) -> Artifact:
    """The file's record, with a graph made of its weights. `ready` was made elsewhere."""
    assert spec.conversion is not None
    format, module, checkpoint = FORMATS[spec.format], source.module, source.task.checkpoint
    code = format.part("weights_only")
    path = ready or code.write(module, spec.precision, checkpoint, folder)
    held = code.examine(path, spec.precision, module, checkpoint, folder)
    code.load_file_into(module, path)
    graph, inspection = _graph(exportables(source, spec.conversion)[MAIN], format.graph, folder)
    is_quantised = held.precision not in ("fp32", "fp16")
    return Artifact(
        spec.format,
        held.precision,
        path.name,
        foreign=ready is not None,
        inspection=dataclasses.replace(
            inspection, findings=held.findings, notes=(*held.notes, *inspection.notes)
        ),
        graph=graph,
        baseline="itself" if spec.is_source else "dequantised" if is_quantised else "source",
    )


def _graph(model: Exportable, format: str, folder: Path) -> tuple[str | None, Inspection]:
    """For backends without the source's code. torch needs none, so a failure is not its own."""
    try:
        path = FORMATS[format].part("export").export(model, ExportOptions("fp32"), folder / GRAPH)
    except Exception as error:
        traceback.print_exc()
        shutil.rmtree(folder / GRAPH, ignore_errors=True)
        note = f"The export to {format.upper()} failed: {describe(error)}"
        return None, Inspection(model.signature, model.outputs, notes=(note,))
    return path.relative_to(folder).as_posix(), FORMATS[format].part("inspection").inspect(path)
