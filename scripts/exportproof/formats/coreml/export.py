"""Export a module to an `.mlpackage`, an ML Program with FP32 and int32 inputs and outputs."""

from pathlib import Path

from coremltools.converters.mil.mil import Program

from exportproof.errors import ExportproofError
from exportproof.formats.coreml.compression import SCHEMES, compress
from exportproof.formats.coreml.conversion import lower, to_program, trace
from exportproof.formats.coreml.saving import save
from exportproof.formats.protocol import Exportable
from exportproof.records.artifacts import ExportOptions

PRECISIONS = ("fp32", "fp16", *SCHEMES)


def export(model: Exportable, options: ExportOptions, folder: Path) -> Path:
    precision = options.precision
    if precision not in PRECISIONS:
        raise ExportproofError(
            f"Core ML has no precision {precision}. Use one of {', '.join(PRECISIONS)}."
        )
    model.require_distinct_names()
    return write(to_program(trace(model), model, precision), model, options, folder)


def write(program: Program, model: Exportable, options: ExportOptions, folder: Path) -> Path:
    """Save a copy of the FP32 program at its final precision."""
    lowered = lower(program, options.precision != "fp32", options.keep_fp32)
    if options.precision in SCHEMES:
        compress(lowered, options.precision)
    return save(lowered, model, folder)
