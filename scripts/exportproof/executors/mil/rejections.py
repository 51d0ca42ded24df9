"""What the spec allows and Core ML rejects, by the failures that Apple's own op tests expect.

Every choice of compute units includes the CPU, so what fails only there is refused too.
"""

from collections.abc import Sequence

from coremltools.converters.mil.mil import Block, types
from coremltools.converters.mil.mil.types.symbolic import is_symbolic

from exportproof.errors import ExportproofError
from exportproof.formats.coreml.package import operations


def check_program(block: Block) -> None:
    for op in operations(block):
        try:
            if op.op_type == "linear" and types.is_int(op.x.dtype):
                raise _rejected("a linear of integers", "111421695", "Cast its input to a float")
            if op.op_type == "squeeze" and op.axes is not None:
                check_squeeze(op.x.shape, op.axes.val)
            if op.op_type == "resize" and op.shape.val is not None:
                check_resize(op.shape.val[-int(op.resized_dims.val) :])
        except ExportproofError as error:
            raise ExportproofError(f"Core ML op {op.name} ({op.op_type}): {error}") from None


def check_squeeze(shape: Sequence[int], axes: Sequence[int]) -> None:
    for axis in axes:
        if not is_symbolic(shape[axis]) and shape[axis] != 1:
            what = f"a squeeze of an axis of size {shape[axis]} on the CPU"
            raise _rejected(what, "124555262", "Squeeze only axes of size 1")


def check_resize(sizes: Sequence[int]) -> None:
    if 0 in sizes:
        raise _rejected("a resize to a size given as 0", "112418424", "Give every size in full")


def _rejected(what: str, report: str, advice: str) -> ExportproofError:
    return ExportproofError(
        f"Apple's own tests expect Core ML to fail on {what} (rdar://{report}). {advice}."
    )
