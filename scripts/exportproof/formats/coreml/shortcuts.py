"""Spare coremltools' passes the work that changes no program."""

from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

import numpy as np
from coremltools.converters.mil.mil import Operation, Program
from coremltools.converters.mil.mil.passes.defs.quantization import FP16ComputePrecision
from coremltools.converters.mil.mil.passes.pass_pipeline import PassPipeline, PassPipelineManager

from exportproof.formats.findings import FP16_LARGEST


def apply_passes(program: Program, pipeline: PassPipeline) -> None:
    """The program is validated after the last pass, rather than after each one."""
    with mock.patch.object(Program, "validate", lambda *_, **__: None), _overflow_by_extremes():
        PassPipelineManager.apply_pipeline(program, pipeline)
    program.validate(check_essential_scope=True)


@contextmanager
def _overflow_by_extremes() -> Iterator[None]:
    """Its own test copies every weight four times. That is needed only where one is large."""
    thorough = FP16ComputePrecision.fp16_overflow

    def overflows(op: Operation) -> bool:
        values = (np.asarray(var.val) for var in op.get_flattened_inputs() if var.val is not None)
        floats = (array for array in values if array.dtype.kind == "f" and array.size)
        is_small = all(a.max() <= FP16_LARGEST and a.min() >= -FP16_LARGEST for a in floats)
        return not is_small and thorough(op)

    with mock.patch.object(FP16ComputePrecision, "fp16_overflow", staticmethod(overflows)):
        yield
