"""An export of our own: from the source and its first case to a file."""

from pathlib import Path

from exportproof import parts, registry
from exportproof.errors import ExportproofError, describe
from exportproof.exporting.specs import Conversion, ExportSpec
from exportproof.fixtures.axes import dynamic_signature, static_signature
from exportproof.fixtures.building import cases_of
from exportproof.formats.protocol import Exportable
from exportproof.records.artifacts import Artifact
from exportproof.tasks.source import Source


def convert(spec: ExportSpec, source: Source, folder: Path) -> Artifact:
    assert spec.conversion is not None
    conversion, format = spec.conversion, registry.FORMATS[spec.format]
    model = exportable(source, conversion)
    try:
        if conversion.search:
            repairer = parts.module(format.repair)
            path, repair = repairer.export_repaired(model, source, conversion, folder)
        else:
            exporter = format.part("export")
            path, repair = exporter.export(model, conversion.options, folder), None
    except Exception as error:
        raise ExportproofError(f"The export to {spec.format} failed: {describe(error)}") from error
    return Artifact(spec.format, spec.precision, path.name, repair=repair)


def exportable(source: Source, conversion: Conversion) -> Exportable:
    task = source.task
    case = cases_of(conversion.inputs, task)[0]
    example = task.example(case, conversion.inputs.length or task.default_length)
    module = source.module
    try:
        outputs = tuple(source.run(example))
    except Exception as error:
        raise ExportproofError(
            f"The source breaks on case {case.name}: {describe(error)}"
        ) from error
    signature, widened = static_signature(example), example
    if conversion.dynamic:
        signature, widened = dynamic_signature(task, example, source.run, conversion.inputs.rules)
    return Exportable(task.exportable(module), widened, signature, outputs, example)
