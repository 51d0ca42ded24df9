"""The half of `export` that needs torch: from the source and its first case to a file."""

from exportproof import registry
from exportproof.config.specs import Conversion, ExportSpec
from exportproof.errors import ExportproofError, describe
from exportproof.fixtures.axes import dynamic_signature, static_signature
from exportproof.fixtures.building import cases_of
from exportproof.formats.protocol import Exportable
from exportproof.records.artifacts import Artifact
from exportproof.sources.source import Source
from exportproof.steps.job import Job


def convert(spec: ExportSpec, job: Job) -> Artifact:
    assert spec.conversion is not None
    conversion = spec.conversion
    source = Source(conversion.model, job.folder("checkpoint"))
    model = exportable(source, conversion)
    try:
        if conversion.search:
            repairer = registry.module("diagnose.repair")
            path, repair = repairer.export_repaired(model, source, conversion, job.out)
        else:
            exporter = registry.module(f"formats.{spec.format}.export")
            path, repair = exporter.export(model, conversion.options, job.out), None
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
