"""Replace runs of nodes by single kernels.

Only FP32 is fused. A fused kernel keeps its inner values in FP32, so in an FP16 graph it would
hide the very rounding and overflow that a check is there to find.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import mlx.core as mx

from exportproof.executors.onnx_mlx import kernels
from exportproof.executors.onnx_mlx.graph import GraphStep
from exportproof.executors.onnx_mlx.ops import Op
from exportproof.executors.onnx_mlx.tensors import Tensor, number


class Flow:
    """Who computes each value, and what is known of it."""

    def __init__(
        self, steps: list[GraphStep], constants: Mapping[str, Tensor], outputs: Sequence[str]
    ):
        self.constants = constants
        self._writers = {name: step for step in steps for name in step.outputs}
        self._reads = Counter(outputs)
        for step in steps:
            self._reads.update([*step.inputs, *step.reads().difference(step.inputs)])

    def inner(self, name: str, op_type: str, readers: int = 1) -> GraphStep | None:
        """The step that computes `name`, if it is of this op and no one else needs the value."""
        step = self._writers.get(name)
        return step if step and step.op_type == op_type and self._reads[name] == readers else None

    def scalar(self, name: str) -> float | None:
        tensor = self.constants.get(name)
        is_scalar = tensor is not None and (tensor.dtype, tensor.ndim) == (mx.float32, 0)
        return number(self.constants[name]) if is_scalar else None

    def operand_beside(self, step: GraphStep | None, value: float) -> str | None:
        """The other input of a step that combines something with the FP32 scalar `value`."""
        if step is None:
            return None
        for other, name in [step.inputs] if step.op_type == "Div" else _both_ways(step):
            scalar = self.scalar(name)
            if scalar is not None and math.isclose(scalar, value, rel_tol=1e-7):
                return other
        return None


Match = tuple[list[GraphStep], Callable[..., Tensor], tuple[str, ...], dict[str, Any]]


def fuse(
    steps: list[GraphStep], constants: Mapping[str, Tensor], outputs: Sequence[str]
) -> list[GraphStep]:
    flow, taken, fused = Flow(steps, constants, outputs), set[GraphStep](), []
    for step in reversed(steps):
        if step in taken:
            continue
        matches = (pattern(step, flow) for pattern in PATTERNS.get(step.op_type, ()))
        if match := next(filter(None, matches), None):
            inner, kernel, inputs, attributes = match
            taken.update(inner)
            step = _merge([*inner, step], kernel, inputs, attributes)
        fused.append(step)
    return fused[::-1]


def _merge(
    steps: list[GraphStep],
    kernel: Callable[..., Tensor],
    inputs: tuple[str, ...],
    settings: dict[str, Any],
) -> GraphStep:
    def run(*tensors: Tensor) -> Tensor:
        # Types are known only now. Anything but FP32 goes node by node after all.
        if all(tensor.dtype == mx.float32 for tensor in tensors):
            return kernel(*tensors[: len(inputs)], **settings)
        values = dict(zip(all_inputs, tensors, strict=True))
        for step in steps:
            values[step.outputs[0]] = step.call([values[name] for name in step.inputs], {})[0]
        return values[steps[-1].outputs[0]]

    computed = {step.outputs[0] for step in steps}
    others = {name for step in steps for name in step.inputs} - computed - set(inputs)
    all_inputs = (*inputs, *sorted(others))
    nodes = tuple(step.nodes[0] for step in steps)
    return replace(
        steps[-1], nodes=nodes, op=Op(run), inputs=all_inputs, attributes={}, same_type=()
    )


def _both_ways(step: GraphStep) -> list[tuple[str, ...]]:
    return [step.inputs, step.inputs[::-1]]


def _gelu_node(step: GraphStep, flow: Flow) -> Match | None:
    is_exact = step.attributes.get("approximate", "none") == "none"
    return ([], kernels.gelu, step.inputs, {}) if is_exact else None


def _one_plus_erf(name: str, flow: Flow) -> tuple[list[GraphStep], str] | None:
    """The steps of 1 + erf(x / √2), and x."""
    add = flow.inner(name, "Add")
    erf = flow.inner(flow.operand_beside(add, 1) or "", "Erf")
    if add and erf:
        for op_type, factor in (("Div", math.sqrt(2)), ("Mul", math.sqrt(0.5))):
            scale = flow.inner(erf.inputs[0], op_type)
            if scale and (x := flow.operand_beside(scale, factor)):
                return [scale, erf, add], x
    return None


def _gelu(step: GraphStep, flow: Flow) -> Match | None:
    """The product of x, 0.5 and 1 + erf(x / √2), in whichever order."""
    for last, rest in _both_ways(step):
        if not (first := flow.inner(rest, "Mul")):
            continue
        a, b = first.inputs
        for gate, others in ((last, (a, b)), (a, (b, last)), (b, (a, last))):
            if found := _one_plus_erf(gate, flow):
                inner, x = found
                if flow.operand_beside(replace(first, inputs=others), 0.5) == x:
                    return [*inner, first], kernels.gelu, (x,), {}
    return None


def _linear(step: GraphStep, flow: Flow) -> Match | None:
    for name, bias_name in _both_ways(step):
        if product := flow.inner(name, "MatMul"):
            weight, bias = flow.constants.get(product.inputs[1]), flow.constants.get(bias_name)
            if weight is None or bias is None:
                continue
            if weight.ndim == 2 and bias.shape == weight.shape[1:]:
                return [product], kernels.linear, (*product.inputs, bias_name), {}
    return None


def _attention(step: GraphStep, flow: Flow) -> Match | None:
    """MatMul, an optional scale and mask, Softmax, an optional guard against NaN, and MatMul."""
    weights, values = step.inputs
    guard: list[GraphStep] = []
    if where := flow.inner(weights, "Where"):
        condition, zero, weights = where.inputs
        is_nan, filler = flow.inner(condition, "IsNaN"), flow.constants.get(zero)
        if not is_nan or is_nan.inputs != (weights,) or filler is None:
            return None
        if filler.ndim > 1 or filler.size != 1 or filler.item() != 0:
            return None
        guard = [is_nan, where]
    softmax = flow.inner(weights, "Softmax", readers=2 if guard else 1)
    if not softmax or softmax.attributes.get("axis") != -1:
        return None
    add = flow.inner(softmax.inputs[0], "Add")
    for scores, *mask in _both_ways(add) if add else [softmax.inputs]:
        if found := _scaled_product(scores, flow):
            inner, scale = found
            steps = [*inner, *filter(None, [add]), softmax, *guard]
            settings = {"scale": scale, "clears_nan": bool(guard)}
            return steps, kernels.attention, (*inner[0].inputs, values, *mask), settings
    return None


def _scaled_product(name: str, flow: Flow) -> tuple[list[GraphStep], float] | None:
    if product := flow.inner(name, "MatMul"):
        return [product], 1.0
    if scaling := flow.inner(name, "Mul") or flow.inner(name, "Div"):
        product, factor = flow.inner(scaling.inputs[0], "MatMul"), flow.scalar(scaling.inputs[1])
        if product and factor and factor > 0:
            return [product, scaling], factor if scaling.op_type == "Mul" else 1 / factor
    return None


# By the op of a run's last node.
PATTERNS: dict[str, tuple[Callable[[GraphStep, Flow], Match | None], ...]] = {
    "Add": (_linear,),
    "Gelu": (_gelu_node,),
    "MatMul": (_attention,),
    "Mul": (_gelu,),
}
