"""Patterns that others have seen go wrong on a compute unit. docs/compute-units.md credits them.

A rule gives the value that is past its threshold, or None. It is asked only of ops in FP16.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from coremltools.converters.mil.mil import Operation, Var, types
from torch import Tensor

from exportproof.executors.mil.kernels import KERNELS
from exportproof.executors.mil.units import cpu, neural_engine
from exportproof.executors.mil.units.quirks import Inputs
from exportproof.formats.coreml.package import MASK_CARRIERS
from exportproof.formats.findings import FP16_LARGEST
from exportproof.records.hazards import CPU, NEURAL_ENGINE

ATTENTION = "scaled_dot_product_attention"
SMALL_INPUT = 0.03
TABLE_ERRORS = {"gelu": 0.006, "silu": 0.015}
TABLE_SHARE = 0.1  # of the result's RMS. Nearly every model has these ops, and few feel the table
LARGEST_SQUARED = 256


@dataclass(frozen=True)
class Rule:
    name: str
    units: tuple[str, ...]
    ops: tuple[str, ...]
    text: str  # `{}` is the value
    in_values: Callable[[Operation, Inputs, Tensor], float | None] | None = None
    in_program: Callable[[Operation], float | None] | None = None
    one_source: bool = False
    lower_is_worse: bool = False


def _fused_mask(op: Operation) -> float | None:
    return None if op.attn_mask is None else 1


def _large_product(op: Operation, inputs: Inputs, result: Tensor) -> float | None:
    if not neural_engine.has_cliff(op) or _peak(result) < neural_engine.CLIFF:
        return None
    largest = _peak(KERNELS[op.op_type](inputs)[0])  # the result itself may have been cut off
    return largest if math.isfinite(largest) else None  # or else the fault lies before this op


def _small_input(op: Operation, inputs: Inputs, result: Tensor) -> float | None:
    size = _rms(inputs["x"])
    return size if 0 < size < SMALL_INPUT else None


def _large_softplus(op: Operation, inputs: Inputs, result: Tensor) -> float | None:
    top = _top(inputs["x"])
    return top if top > neural_engine.SOFTPLUS_END else None


def _large_log_sum(op: Operation, inputs: Inputs, result: Tensor) -> float | None:
    excess = _top(inputs["x"]) - neural_engine.log_sum_exp_end(inputs, result)
    return excess if excess > 0 else None


def _faint_activation(op: Operation, inputs: Inputs, result: Tensor) -> float | None:
    size = _rms(result)
    share = TABLE_ERRORS[op.op_type] / size if size else 0
    return share if share > TABLE_SHARE else None


def _invalid(op: Operation, inputs: Inputs, result: Tensor) -> float | None:
    x = inputs["x"]
    if op.op_type == "real_div":
        invalid = (x == 0) & (inputs["y"] == 0)
    else:
        x = x + inputs.get("epsilon", 0)
        invalid = x <= 0 if op.op_type == "log" else x < 0
    return int(invalid.sum()) or None


def _mask_of(op: Operation) -> str:
    return "attn_mask" if op.op_type == ATTENTION else "x"


def _infinite_in_values(op: Operation, inputs: Inputs, result: Tensor) -> float | None:
    mask = inputs.get(_mask_of(op))
    if mask is None or not mask.is_floating_point() or not mask.numel():
        return None
    if op.op_type == "softmax" and not _is_masked(op.x):  # or else it is a plain overflow
        return None
    return -math.inf if mask.min() == -math.inf else None


def _is_masked(var: Var) -> bool:
    kind = var.op and var.op.op_type
    return _is_masked(var.op.x) if kind in ("cast", "reshape") else kind in ("add", "sub", "select")


def _infinite_in_program(op: Operation) -> float | None:
    """The cases may have no padding, and so never choose the constant."""
    waiting, seen = [op.inputs.get(_mask_of(op))], set[Var]()
    while waiting:
        var = waiting.pop()
        if var is None or var in seen or var.op is None or not types.is_float(var.dtype):
            continue
        seen.add(var)
        if var.op.op_type == "const" and (least := np.min(var.val, initial=0)) < -FP16_LARGEST:
            return float(least)
        waiting += var.op.get_flattened_inputs() if var.op.op_type in MASK_CARRIERS else ()
    return None


def _masked_row(op: Operation, inputs: Inputs, result: Tensor) -> float | None:
    least = -_top(-cpu.row_fills(inputs)) if "attn_mask" in inputs else 0
    return least if least < -FP16_LARGEST else None


def _one_signed(op: Operation, inputs: Inputs, result: Tensor) -> float | None:
    if (count := cpu.reduced(inputs, result)) < cpu.LONG_REDUCTION:
        return None
    (exact,) = KERNELS[op.op_type](inputs)
    return count if (exact < 0 if op.op_type == "reduce_max" else exact > 0).any() else None


def _large_square(op: Operation, inputs: Inputs, result: Tensor) -> float | None:
    squares = op.op_type == "square" or (
        op.x is op.y if op.op_type == "mul" else np.array_equal(op.y.val, 2)
    )
    if not (squares and _is_summed(op.outputs[0])):
        return None
    largest = _peak(inputs["x"])
    return largest if LARGEST_SQUARED <= largest < math.inf else None


def _is_summed(var: Var) -> bool:
    return any(
        _is_summed(user.outputs[0])
        if user.op_type == "cast"
        else user.op_type in ("reduce_mean", "reduce_sum")
        for user in var.child_ops
    )


def _top(values: Tensor) -> float:
    return float(values.max()) if values.numel() else 0.0


def _peak(values: Tensor) -> float:
    return float(torch.stack(values.aminmax()).abs().max()) if values.numel() else 0.0


def _rms(values: Tensor) -> float:
    return float(values.float().norm()) / math.sqrt(max(values.numel(), 1))


RULES = (
    Rule(
        "fused-attention-mask",
        (NEURAL_ENGINE,),
        (ATTENTION,),
        "Fused attention has a mask, which the Neural Engine can lose without an error. Spell the "
        "attention out, as our own exports do, or convert for iOS 17.",
        in_program=_fused_mask,
    ),
    Rule(
        "large-product",
        (NEURAL_ENGINE,),
        ("linear", "matmul", "conv"),
        "A product's result reaches {:,.0f}, and from 32,768 on the Neural Engine gives infinity. "
        "Scale the layer down, or keep it in FP32.",
        _large_product,
    ),
    Rule(
        "small-input",
        (NEURAL_ENGINE,),
        ("linear",),
        "A linear layer's input has an RMS of {:.2g}, and under 0.03 the Neural Engine's result is "
        "over 1% off. Scale the input up and the weights down, or keep the layer in FP32.",
        _small_input,
        one_source=True,
        lower_is_worse=True,
    ),
    Rule(
        "softplus",
        (NEURAL_ENGINE,),
        ("softplus",),
        "Softplus, alone or in Mish, gets {:.4g}, and above 10.4 the Neural Engine gives 0. Write "
        "it as max(x, 0) + log(1 + exp(-|x|)), or keep it in FP32.",
        _large_softplus,
    ),
    Rule(
        "log-sum-exp",
        (NEURAL_ENGINE,),
        ("reduce_log_sum_exp",),
        "A log-sum-exp of n values gets one that is {:.3g} above ln(65,504 / n), where the Neural "
        "Engine gives 0. Subtract the maximum first, or keep it in FP32.",
        _large_log_sum,
        one_source=True,
    ),
    Rule(
        "activation-table",
        (NEURAL_ENGINE,),
        tuple(TABLE_ERRORS),
        "The Neural Engine reads this activation from a table, whose error can be {:.0%} of the "
        "result's RMS here; the threshold is 10%. Write it with erf or exp, or keep it in FP32.",
        _faint_activation,
    ),
    Rule(
        "invalid-operation",
        (NEURAL_ENGINE,),
        ("log", "sqrt", "rsqrt", "real_div"),
        "For {:,.0f} of its values there is no finite result, and the Neural Engine hides that: it "
        "gives -45,440 for log(0), and 0 for NaN. Add an epsilon that FP16 holds, such as 1e-4.",
        _invalid,
    ),
    Rule(
        "infinite-mask",
        (NEURAL_ENGINE, CPU),
        ("softmax", ATTENTION),
        "A mask is {:.3g}, and below -65,504 that is infinite in FP16, which spoils rows that are "
        "masked throughout, and can spoil others. Fill it with -30,000.",
        _infinite_in_values,
        _infinite_in_program,
        lower_is_worse=True,
    ),
    Rule(
        "masked-row",
        (CPU,),
        (ATTENTION,),
        "A row of fused attention is masked throughout, and its fill times √(head size) is "
        "{:,.0f}. Below -65,504 the CPU gives NaN. Spell the attention out, as our own exports do.",
        _masked_row,
        one_source=True,
        lower_is_worse=True,
    ),
    Rule(
        "one-signed-extreme",
        (CPU,),
        ("reduce_max", "reduce_min"),
        "This is a maximum of {:,.0f} negative values, or a minimum of positive ones, and from 256 "
        "on the CPU gives 0. Reduce in smaller blocks, or keep it in FP32.",
        _one_signed,
        one_source=True,
    ),
    Rule(
        "rms-norm",
        (CPU,),
        ("pow", "square", "mul"),
        "A spelled-out norm squares {:,.0f}, and from 256 on that is infinite in FP16. Scale its "
        "input down, or keep the norm in FP32.",
        _large_square,
    ),
)
