"""What keeps an op off the Neural Engine. An op that nothing keeps off may still run elsewhere.

From Apple's guides, and for the M1's limits from github.com/sbryngelson/ane-guide, chapter 17.
"""

from collections.abc import Iterator

from coremltools.converters.mil.mil import Operation, Var, types
from coremltools.converters.mil.mil.types.symbolic import any_symbolic, is_symbolic

from exportproof.executors.mil.plan import CONSTANTS
from exportproof.records.hazards import IN_FP32
from exportproof.signature import Axis, Signature

MOST_AXES, LONGEST_SIDE, WIDEST_KERNEL = 5, 16_384, 13
SORTING = "topk or sort (on the M1)"


def is_fp16(op: Operation) -> bool:
    return _gives(op, types.fp16)


def _gives(op: Operation, dtype: object) -> bool:
    if op.op_type in CONSTANTS or op.blocks or types.is_list(op.outputs[0].sym_type):
        return False
    return bool(op.outputs[0].dtype == dtype)


def may_run_there(op: Operation) -> bool:
    """For an FP16 op: on some chip, or with some shape of its inputs."""
    return all(len(var.shape) <= MOST_AXES for var in _tensors(op))


def blocker(op: Operation, signature: Signature) -> str | None:
    """The first reason that keeps an op off the Neural Engine. Whole numbers are left aside."""
    if is_fp16(op):
        return shape_blocker(op, signature)
    if op.op_type == "argsort":
        return SORTING
    return IN_FP32 if op.op_type not in ("cast", "identity") and _gives(op, types.fp32) else None


def shape_blocker(op: Operation, signature: Signature) -> str | None:
    if not may_run_there(op):
        return f"more than {MOST_AXES} axes"
    shapes = [var.shape for var in _tensors(op)]
    if any(map(any_symbolic, shapes)) and _has_ranges(signature):
        return "dynamic shapes"
    if any(not is_symbolic(n) and n > LONGEST_SIDE for shape in shapes for n in shape[-2:]):
        return f"a width or height above {LONGEST_SIDE:,} (on the M1)"
    if op.op_type in ("conv", "conv_transpose") and op.weight.shape[-1] > WIDEST_KERNEL:
        return f"a kernel wider than {WIDEST_KERNEL} (on the M1)"
    return SORTING if op.op_type == "topk" else None


def _has_ranges(signature: Signature) -> bool:
    """Enumerated shapes are compiled one by one, and do run there."""
    free = (declared.shape or () for declared in signature if not declared.choices)
    return any(isinstance(size, Axis) for shape in free for size in shape)


def _tensors(op: Operation) -> Iterator[Var]:
    """Those that flow through it: weights are laid out apart."""
    for var in (*op.get_flattened_inputs(), *op.outputs):
        if types.is_tensor(var.sym_type) and not (var.op and var.op.op_type in CONSTANTS):
            yield var
