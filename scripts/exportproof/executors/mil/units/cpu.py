"""Core ML's CPU, in FP16. Its kernel decides how it sums, so this takes the worse way always."""

import math

import torch
from coremltools.converters.mil.mil import Operation
from torch import Tensor

from exportproof.executors.mil.kernels import KERNELS, Computation
from exportproof.executors.mil.units import sums
from exportproof.executors.mil.units.quirks import Inputs, Quirk
from exportproof.executors.mil.values import Value
from exportproof.formats.findings import FP16_LARGEST

LONG_REDUCTION = 256


def reduced(inputs: Inputs, result: Tensor) -> int:
    """How many values make each of a reduction's results."""
    return inputs["x"].numel() // max(result.numel(), 1)


def row_fills(inputs: Inputs) -> Tensor:
    """For each of a fused attention's rows: its mask's highest value, times √(head size)."""
    mask = inputs["attn_mask"]
    added = torch.where(mask, 0.0, -math.inf) if mask.dtype == torch.bool else mask
    return added.amax(-1, keepdim=True).float() * math.sqrt(inputs["query"].shape[-1])


def _attention(op: Operation, inputs: Inputs, plain: Computation) -> list[Value]:
    """sidekick, repro_sdpa_mask.py: at head sizes 32, 64 and 128."""
    (result,) = plain(inputs)
    if "attn_mask" not in inputs:
        return [result]
    return [result.masked_fill(row_fills(inputs) < -FP16_LARGEST, math.nan)]


def _extreme(op: Operation, inputs: Inputs, plain: Computation) -> list[Value]:
    """sidekick, repro_cpu_reduce_max.py: right over 255 values, and wrong from 256 on."""
    (result,) = plain(inputs)
    if reduced(inputs, result) < LONG_REDUCTION:
        return [result]
    return [result.clamp(min=0) if op.op_type == "reduce_max" else result.clamp(max=0)]


_SUMS = "the CPU can add up a product's terms in FP16"
_STARTS_AT_0 = f"the CPU starts a maximum or minimum of {LONG_REDUCTION} or more values at 0"
_QUIRKS = {
    # Four sources for convolutions. sidekick has seen a matmul summed both ways, and finds 3 to 16
    # times the GPU's error in transformers.
    "conv": Quirk(sums.conv, "lost precision", _SUMS),
    "linear": Quirk(sums.linear, "lost precision", _SUMS),
    "matmul": Quirk(sums.matmul, "lost precision", _SUMS),
    "reduce_max": Quirk(_extreme, "different arithmetic", _STARTS_AT_0),
    "reduce_min": Quirk(_extreme, "different arithmetic", _STARTS_AT_0),
    "scaled_dot_product_attention": Quirk(
        _attention, "overflow", "the CPU's fused attention gives NaN for a wholly masked row"
    ),
}


def quirks(op: Operation) -> list[Quirk]:
    return [_QUIRKS[op.op_type]] if op.op_type in _QUIRKS else []


def fuse_with_softmax(op: Operation, kernels: dict[Operation, Computation]) -> None:
    """A `log` gets its `softmax` unrounded. coremlit has seen -30.8, where FP16 ends at -16.6."""
    if op.op_type != "log" or op.x.op is None or op.x.op.op_type != "softmax":
        return
    plain, unrounded = kernels.get(op.x.op, KERNELS["softmax"]), list[Value]()

    def softmax(inputs: Inputs) -> list[Value]:
        unrounded[:] = plain(inputs)
        return list(unrounded)

    def log(inputs: Inputs) -> list[Value]:
        # The softmax need not have run through us: a repair's trial can keep it in FP32.
        is_own = unrounded and torch.equal(unrounded[0].half(), inputs["x"].half())
        return KERNELS["log"]({**inputs, "x": unrounded.pop()} if is_own else inputs)

    kernels[op.x.op], kernels[op] = softmax, log
