"""Why the nodes between two matched values go wrong, and which of them does.

They are run again in FP32. If that mends the value, FP16 is the cause, and the node is the first
whose rounded result spoils it again. If not, the fault is in the constants or in the arithmetic.
"""

import bisect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from exportproof.arrays import Array
from exportproof.diagnose.figures import (
    FP16_SMALLEST_NORMAL,
    number,
    peak,
    percent,
    relative_error,
)
from exportproof.diagnose.locating import ROUNDING
from exportproof.diagnose.trace import WEIGHTED, Kind, Node, Trace
from exportproof.formats.findings import FP16_LARGEST

# In lower case, which serves both ONNX and MIL.
MOVING = {
    "cast",
    "identity",
    "reshape",
    "transpose",
    "squeeze",
    "unsqueeze",
    "expand_dims",
    "shape",
}
GUARDED = {"add", "max", "maximum", "clip", "layer_norm", "instance_norm", "batch_norm"}
FP16_ENDS = "FP16 ends at 65,504"
FP16_DIGITS = 11  # binary
QUANTISATION = 1.0  # an error as large as the signal is not what quantising does
EXPLAINED = 0.1  # the share of an error that a simple account of it may leave over


@dataclass(frozen=True)
class Cause:
    kind: Kind
    node: Node | None
    detail: str = ""  # reads on from the kind and a colon
    among: int = 1  # where the node is only the last of several that cannot be told apart
    is_clipped: bool = False  # by a static quantiser's range

    def __str__(self) -> str:
        where = "at node" if self.among <= 1 else f"in the {self.among} nodes that end at"
        node = f", {where} {self.node}" if self.node else ""
        return f"{node}. {self.kind.capitalize()}{': ' if self.detail else ''}{self.detail}."


@dataclass(frozen=True)
class Subgraph:
    """The nodes that make one value from those that were matched before it."""

    trace: Trace
    nodes: Sequence[Node]
    value: str
    source: Array  # what the source makes of the same inputs
    with_fp16_weights: Callable[[], Array | None]  # the same, with the module's weights rounded
    beyond_rounding: bool = False  # it is known to be, however small its error

    @property
    def port(self) -> Array:
        return self.trace.values[self.value].reshape(self.source.shape)


def explain(subgraph: Subgraph, precision: str) -> Cause:
    error = relative_error(subgraph.source, subgraph.port)
    if precision != "fp32":
        cause = _from_rounding(subgraph, error) or _from_constants(subgraph, error)
        if cause := cause or _from_clipping(subgraph):
            return cause
    computing = [node for node in subgraph.nodes if _computes(subgraph.trace, node)]
    weighted = [node for node in computing if node.op.lower() in WEIGHTED]
    is_one_layer = len(computing) <= 2  # a product and its bias
    kind, detail = _without_one_node(subgraph, precision, error, is_one_layer)
    if is_one_layer and len(weighted) == 1:
        return Cause(kind, weighted[0], detail)
    last = computing[-1] if computing else subgraph.trace.producers.get(subgraph.value)
    return Cause(kind, last, detail, len(computing))


def _without_one_node(
    subgraph: Subgraph, precision: str, error: float, is_one_layer: bool
) -> tuple[Kind, str]:
    rounded = subgraph.with_fp16_weights() if precision == "fp16" else None
    if rounded is not None and relative_error(rounded, subgraph.port) < error / 2:
        return "lost precision", "its weights do not survive rounding to FP16"
    if pattern := _pattern(subgraph.source, subgraph.port, is_one_layer):
        return "different arithmetic", pattern
    if precision == "quantised" and error < QUANTISATION:
        return "lost precision", "it is quantised"
    if error <= ROUNDING[precision] and not subgraph.beyond_rounding:
        return "lost precision", "the rest of the model magnifies its rounding"
    return "different arithmetic", "" if math.isfinite(error) else "it gives NaN or infinity"


def _from_rounding(subgraph: Subgraph, error: float) -> Cause | None:
    trace, nodes = subgraph.trace, subgraph.nodes

    def is_spoilt(rounded: int) -> bool:
        again = trace.in_fp32(nodes[rounded:], subgraph.value)
        return relative_error(subgraph.source, again) >= error / 2

    if not nodes or is_spoilt(0):
        return None
    count = bisect.bisect_left(range(len(nodes)), True, lo=1, key=is_spoilt)
    node = nodes[count - 1]
    if quirk := trace.quirk(node):
        return Cause(quirk[0], node, quirk[1])
    kept = [name for name in node.outputs if name in trace.values]
    if not kept:
        return Cause("lost precision", node)
    port, exact = trace.values[kept[0]], trace.in_fp32(nodes[:count], kept[0])
    largest = peak(exact)
    if not np.isfinite(port[np.isfinite(exact)]).all():
        if largest > FP16_LARGEST:
            return Cause("overflow", node, f"values reach {number(largest)}, and {FP16_ENDS}")
        # The result would fit, so it is an operand or a value inside the op that does not.
        return _from_operands(trace, node) or Cause("overflow", node, "FP16 gives NaN or infinity")
    below = np.atleast_1d(np.abs(exact) < FP16_SMALLEST_NORMAL)
    tiny = np.atleast_1d(exact)[below & below.all(-1, keepdims=True) & (exact != 0)]
    if tiny.size:  # one quiet row of a batch is enough
        typical = number(float(np.median(np.abs(tiny))))
        detail = f"values fall to {typical}, and FP16 loses digits below 6.1e-05 and ends at 6e-08"
        return Cause("underflow", node, detail)
    largest = peak(exact[np.abs(exact) <= FP16_LARGEST])  # a runtime may clamp mask constants
    step = number(2.0 ** (math.frexp(largest)[1] - FP16_DIGITS))
    detail = f"values reach {number(largest)}, where FP16 numbers are {step} apart"
    return Cause("lost precision", node, detail)


def _from_operands(trace: Trace, node: Node) -> Cause | None:
    """A constant too large for FP16, where a runtime rounds an FP32 graph's constants itself."""
    for values in _real_constants(trace, node):
        if (largest := peak(values)) > FP16_LARGEST:
            return Cause("overflow", node, f"a constant is {number(largest)}, and {FP16_ENDS}")
    return None


def _from_constants(subgraph: Subgraph, error: float) -> Cause | None:
    trace = subgraph.trace
    if math.isinf(error):
        for node in trace.ancestors([subgraph.value]):
            constants = _real_constants(trace, node)
            results = (trace.values[name] for name in node.outputs if name in trace.values)
            if any(a.dtype == np.float16 and np.isinf(a).any() for a in constants):
                largest = peak(subgraph.source)
                constant = f"of size {number(largest)} " if largest > FP16_LARGEST else ""
                detail = f"a constant {constant}became infinite, as {FP16_ENDS}"
                return Cause("overflow", node, detail)
            if node not in subgraph.nodes and any(np.isinf(a).any() for a in results):
                return Cause("overflow", node, f"it gives infinity, as {FP16_ENDS}")
    for node, values in ((n, a) for n in subgraph.nodes for a in _real_constants(trace, n)):
        if values.dtype != np.float16 or peak(values) >= FP16_SMALLEST_NORMAL:
            continue
        if values.size == 1 and node.op.lower() in GUARDED:
            matters = _guards_tiny_values(trace, node)
        else:  # zeros may always have been zeros, but a factor of zero was not
            matters = bool(values.any()) or (values.size == 1 and node.op.lower() == "mul")
        if matters:
            detail = f"a constant became {number(peak(values))}, as FP16 loses digits below 6.1e-05"
            return Cause("underflow", node, detail)
    return None


def _guards_tiny_values(trace: Trace, node: Node) -> bool:
    """An epsilon matters only beside values as small as itself."""
    operands = [trace.values[name] for name in node.inputs if name in trace.values]
    for values in (np.atleast_1d(a).astype(np.float32) for a in operands if a.dtype.kind == "f"):
        sizes = values.var(-1) if node.op.endswith("_norm") else np.abs(values)
        if (sizes < FP16_SMALLEST_NORMAL).any():
            return True
    return False


def _from_clipping(subgraph: Subgraph) -> Cause | None:
    """A static quantiser cuts off whatever its calibration did not see."""
    trace = subgraph.trace
    for node in (node for node in subgraph.nodes if node.op == "QuantizeLinear"):
        scale, zero = (*map(trace.constant, node.inputs[1:]), None)[:2]
        if scale is None or zero is None or scale.size > 1 or zero.dtype.kind not in "iu":
            continue
        if node.inputs[0] not in trace.values:
            continue
        values, limits = trace.values[node.inputs[0]], np.iinfo(zero.dtype)
        low, high = ((end - zero.item()) * scale.item() for end in (limits.min, limits.max))
        # A range from zero may stand in for a ReLU, so only the top is sure to be a loss.
        share = float(np.mean((values > 1.1 * high) | (low < 0) & (values < 1.1 * low)))
        if share > 0.01:
            detail = (
                f"{percent(share)} of its values lie beyond the quantised range, {number(low)} to "
                f"{number(high)}, and reach {number(peak(values))}"
            )
            return Cause("overflow", node, detail, is_clipped=True)
    return None


def _pattern(source: Array, port: Array, is_one_layer: bool) -> str | None:
    """An error that one factor, or one offset a channel, accounts for."""
    source, port = source.astype(np.float64), port.astype(np.float64)
    if not (source.size >= 4 and np.isfinite([source, port]).all() and source.any()):
        return None
    gap = port - source
    limit = EXPLAINED * np.linalg.norm(gap)
    factor = float(np.vdot(source, port) / np.vdot(source, source))
    if np.linalg.norm(port - factor * source) < limit:
        return f"its values are {factor:.4g} times the source's"
    for axis in {gap.ndim - 1, 1} if is_one_layer and gap.ndim > 1 else ():
        offsets = gap.mean(tuple(set(range(gap.ndim)) - {axis}), keepdims=True)
        if gap.size >= 2 * offsets.size and np.linalg.norm(gap - offsets) < limit:
            return "each channel is off by a constant, as with a missing or wrong bias"
    return None


def _computes(trace: Trace, node: Node) -> bool:
    """Neither a mere move, nor the arithmetic on sizes that a dynamic graph is full of."""
    results = [trace.values[name] for name in node.outputs if name in trace.values]
    on_sizes = all(values.dtype.kind == "i" and values.ndim <= 1 for values in results)
    return node.op.lower() not in MOVING and not on_sizes


def _real_constants(trace: Trace, node: Node) -> list[Array]:
    constants = map(trace.constant, node.inputs)
    return [values for values in constants if values is not None and values.dtype.kind == "f"]
