"""The Neural Engine. It sums in a wide register, so its faults lie around its products.

"The guide" is github.com/sbryngelson/ane-guide, chapter 3.
"""

import math

import torch
from coremltools.converters.mil.mil import Operation
from torch import Tensor

from exportproof.executors.mil.kernels import KERNELS, Computation
from exportproof.executors.mil.units.cpu import reduced
from exportproof.executors.mil.units.quirks import Cause, Inputs, Quirk
from exportproof.executors.mil.values import Value
from exportproof.formats.findings import FP16_LARGEST

CLIFF = 32_768
INPUT_STEP = 2.0**-10
SOFTPLUS_END = 10.4
LOG_OF_ZERO = -45_440.0
SEGMENTS = 32
TABLE_ENDS = {"gelu": 4.0, "silu": 8.0}


def has_cliff(op: Operation) -> bool:
    """A convolution of one tap has no sum, and passes 60,000."""
    is_sum = op.op_type == "conv" and math.prod(op.weight.shape[1:]) != 1
    return is_sum or op.op_type in ("linear", "matmul")


def log_sum_exp_end(inputs: Inputs, result: Tensor) -> float:
    return math.log(FP16_LARGEST / max(reduced(inputs, result), 1))


def _cliff(op: Operation, inputs: Inputs, plain: Computation) -> list[Value]:
    """sidekick and the guide, on seven machines: 32,752 passes, and the next FP16 number is inf."""
    result = plain(inputs)[0].half()
    return [result * 2 / 2]  # what does not overflow comes back exactly


def _coarse_input(op: Operation, inputs: Inputs, plain: Computation) -> list[Value]:
    """sidekick, on an M1: the relative error is 0.0003 / RMS of the input, whatever the weights.

    That is the error of rounding the input to multiples of 2⁻¹⁰.
    """
    return plain({**inputs, "x": (inputs["x"].float() / INPUT_STEP).round_().mul_(INPUT_STEP)})


def _lost_mask(op: Operation, inputs: Inputs, plain: Computation) -> list[Value]:
    """sidekick and laya-apple. Sources differ on which masks are lost, so here all are."""
    return plain({name: value for name, value in inputs.items() if name != "attn_mask"})


def _table(op: Operation, inputs: Inputs, plain: Computation) -> list[Value]:
    """The guide: straight lines between 33 knots. Where they lie is our inference.

    The spacing is the one whose chords have the recorded errors, 0.006 for gelu and 0.015 for
    silu. Chords all err on one side, which gave MiniLM eleven times its recorded error. So each
    is moved to where it errs by nothing on average.
    """
    x, step = inputs["x"].float(), 2 * TABLE_ENDS[op.op_type] / SEGMENTS
    below = (x / step).floor_().mul_(step)
    low, middle, high = (plain({**inputs, "x": below + at * step})[0] for at in (0, 0.5, 1))
    sag = middle.sub_((low + high) / 2).mul_(2 / 3)
    return [torch.where(x.isinf(), x.relu(), low.lerp_(high, (x - below) / step).add_(sag))]


def _softplus(op: Operation, inputs: Inputs, plain: Computation) -> list[Value]:
    """coremltools issue 2687. The guide has the same for +inf."""
    return [plain(inputs)[0].masked_fill(inputs["x"].float() > SOFTPLUS_END, 0)]


def _log_sum_exp(op: Operation, inputs: Inputs, plain: Computation) -> list[Value]:
    """coremltools issue 2690."""
    (result,), (largest,) = plain(inputs), KERNELS["reduce_max"](inputs)
    return [result.masked_fill(largest > log_sum_exp_end(inputs, result), 0)]


def _log(op: Operation, inputs: Inputs, plain: Computation) -> list[Value]:
    """The guide, and coremlit on wav2vec2."""
    return [plain(inputs)[0].nan_to_num(0, math.inf, LOG_OF_ZERO)]


def _never_nan(op: Operation, inputs: Inputs, plain: Computation) -> list[Value]:
    """The guide: a NaN that comes in is +inf, and inf - inf, 0 × inf and √-1 are 0."""
    first, *others = plain(inputs)
    nan = math.inf if op.op_type == "cast" else 0
    return [first.nan_to_num(nan, math.inf, -math.inf), *others]


_OTHER: Cause = "different arithmetic"
_COARSE: Cause = "lost precision"
_NEVER_NAN = Quirk(_never_nan, _OTHER, "the Neural Engine turns NaN into 0 or infinity")
_CLIFF = Quirk(_cliff, "overflow", f"the Neural Engine's products end at {CLIFF:,}")
_TABLE = Quirk(_table, _COARSE, "the Neural Engine reads it from a coarse table")
_COLLAPSE = "the Neural Engine gives 0 for large inputs"
_QUIRKS = {
    "linear": Quirk(_coarse_input, _COARSE, "the Neural Engine drops the digits of small inputs"),
    "scaled_dot_product_attention": Quirk(
        _lost_mask, _OTHER, "fused attention loses its mask. Spell it out, as our own exports do"
    ),
    "gelu": _TABLE,
    "silu": _TABLE,
    "softplus": Quirk(_softplus, _OTHER, _COLLAPSE),
    "reduce_log_sum_exp": Quirk(_log_sum_exp, _OTHER, _COLLAPSE),
    "log": Quirk(_log, _OTHER, f"the Neural Engine's log of 0 is {LOG_OF_ZERO:,.0f}"),
}


def quirks(op: Operation) -> list[Quirk]:
    computes = KERNELS[op.op_type].floats is not None or op.op_type == "cast"
    own = [_QUIRKS[op.op_type]] if op.op_type in _QUIRKS else []
    return own + [_CLIFF] * has_cliff(op) + [_NEVER_NAN] * computes
