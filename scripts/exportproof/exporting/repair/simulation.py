"""FP32 programs as if any of their ops were lowered, without converting them again."""

import contextlib
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from coremltools.converters.mil.mil import Operation, Program, Var, types
from coremltools.converters.mil.mil.passes.defs.quantization import FP16ComputePrecision
from torch import Tensor

from exportproof.arrays import Array, Arrays
from exportproof.drivers.protocol import CallGraph
from exportproof.errors import ExportproofError
from exportproof.executors.mil import MilExecutor, Observer, Value, evaluate
from exportproof.executors.mil.executor import Computer
from exportproof.executors.mil.kernels import Computation
from exportproof.executors.mil.plan import constant_value
from exportproof.executors.mil.units.model import UnitModel
from exportproof.executors.mil.work import multiply_adds
from exportproof.formats.coreml.compression import SCHEMES, compress
from exportproof.formats.coreml.conversion import copy_of
from exportproof.formats.coreml.scopes import computing_ops
from exportproof.formats.coreml.states import bypass_cache

# In a constant of fewer values than this, coremltools lets no number round to zero.
SMALL_CONSTANT = 400
FP16_SMALLEST = float(np.finfo(np.float16).smallest_subnormal)
PROJECTIONS = 2

Calls = Callable[[CallGraph], Arrays]  # makes one sample's calls, and gives its outputs


@dataclass(frozen=True)
class Costs:
    """What each op costs, in the order of `Simulator.ops`."""

    multiply_adds: Array
    growth: Array  # of the files when it is kept in FP32, as a share of their plain size


class Simulator:
    """For one call of each program, from an empty cache."""

    def __init__(self, programs: Mapping[str, Program], precision: str = "fp16"):
        self._rounded_arguments: dict[Operation, set[str]] = {}
        self._constants: dict[Var, Tensor] = {}  # as lowered ops see them
        self._bits: dict[Var, int] = {}  # of a compressed weight's values
        self._executors = {name: self._taken_in(p, precision) for name, p in programs.items()}
        self.ops = list(self._rounded_arguments)
        self._kernels: dict[Operation, Computation] = {}

    def compute_on(self, units: str) -> None:
        """Have the lowered ops follow the model of these compute units."""
        self._kernels = {}
        for executor in self._executors.values():
            lowered = (op for op in executor.ops if op in self._rounded_arguments)
            lowered = (op for op in lowered if op.outputs[0].is_tensor_or_scalar_of("fp32"))
            self._kernels |= UnitModel(units, lowered, executor.interface.signature).kernels

    def _taken_in(self, program: Program, precision: str) -> MilExecutor:
        if any(types.is_state(var.sym_type) for var in program.functions["main"].inputs.values()):
            program = copy_of(program)
            bypass_cache(program.functions["main"])
        if precision in SCHEMES:
            for var, stored in _compressed(program, precision).items():
                self._constants[var] = constant_value(stored).half().float()
                self._bits[var] = int(precision[-1])
        lowering, main = FP16ComputePrecision(), program.functions["main"]
        with main:  # which tells coremltools the opset
            for op in computing_ops(program):
                if op.op_type != "identity" and lowering.is_valid_op(op):
                    names = {
                        name
                        for name, given in op.inputs.items()
                        if lowering.should_cast_parameter(op, name)
                        and any(var.is_tensor_or_scalar_of("fp32") for var in _each(given))
                    }
                    self._rounded_arguments |= {op: names} if names else {}
        return MilExecutor(program)

    def _run(
        self, calls: Calls, observe: Observer | None = None, compute: Computer | None = None
    ) -> Arrays:
        return calls(lambda graph, inputs: self._executors[graph].run(inputs, observe, compute))

    def run(self, calls: Calls, kept: Collection[Operation]) -> Arrays:
        def compute(op: Operation, given: Mapping[str, Value]) -> list[Value]:
            lowered = op in self._rounded_arguments and op not in kept
            return self._in_fp16(op, given) if lowered else evaluate(op, given)

        return self._run(calls, compute=compute)

    def costs(self, calls: Calls) -> Costs:
        counted = dict.fromkeys(self.ops, 0)

        def count(op: Operation, given: dict[str, Value], results: list[Value]) -> None:
            if op in counted:
                counted[op] += multiply_adds(op, given, results[0])

        self._run(calls, count)
        read = [
            [var for name in names for var in _each(op.inputs[name]) if _is_constant(var)]
            for op, names in self._rounded_arguments.items()
        ]
        plain = {v: math.prod(v.shape) * self._bits.get(v, 16) for each in read for v in each}
        # A tied weight stays in the file for its other reader.
        growth = [
            sum(32 * math.prod(v.shape) - plain[v] * (len(v.child_ops) == 1) for v in each)
            for each in read
        ]
        return Costs(
            np.array([*counted.values()], float), np.array(growth) / max(sum(plain.values()), 1)
        )

    def sensitivities(
        self, calls: Calls, direction: Callable[[Arrays], Arrays], is_spoilt: bool
    ) -> Array:
        """For each op, the squared error that lowering it alone gives the outputs.

        That is to first order: its rounding error, times the gradient of the outputs along a
        random `direction(outputs)`. So one pass measures all the ops. An op that overflows scores
        infinity: always where the FP16 outputs are spoilt, as a NaN spreads along zero gradients.
        """
        scores = dict.fromkeys(self.ops, 0.0)
        outputs: dict[str, Tensor] = {}

        def scorer(op: Operation, error: Tensor) -> Callable[[Tensor | None], None]:
            broken = ~error.isfinite()
            overflows = bool(broken.any())
            if overflows:
                error = error.masked_fill(broken, 0)
                scores[op] = math.inf if is_spoilt else scores[op]

            def score(gradient: Tensor | None) -> None:
                if gradient is not None:
                    effects = (gradient * error).nan_to_num_(0).ravel()
                    # As the roundings fell, which shows those that go one way, such as a weight's;
                    # and as they fall on average, which does not count on luck.
                    square = (float(effects.sum()) ** 2 + float(effects @ effects)) / 2
                    counts = overflows and bool(gradient[broken].any())
                    scores[op] += math.inf if counts else square / PROJECTIONS

            return score

        def compute(op: Operation, given: Mapping[str, Value]) -> list[Value]:
            # An earlier program's output has come as an array, without its gradient.
            given = {
                name: outputs.get(var.name, given[name]) if _is_input(var) else given[name]
                for name, var in op.inputs.items()
            }
            with torch.enable_grad():
                results = _differentiably(op, given)
                if op in scores:
                    with torch.no_grad():
                        lowered = self._in_fp16(op, given)
                    for index, (exact, rounded) in enumerate(zip(results, lowered, strict=True)):
                        if _is_real(exact):
                            # An op may hand on its input, or a constant, which must stay as it is.
                            results[index] = exact.view_as(exact).requires_grad_()
                            same = rounded == exact  # infinities too
                            error = (rounded - exact.detach()).masked_fill_(same, 0)
                            results[index].register_hook(scorer(op, error))
            outputs.update(
                (v.name, r) for v, r in zip(op.outputs, results, strict=True) if _is_output(v)
            )
            return results

        with torch.no_grad():
            exact = self._run(calls, compute=compute)
        for _ in range(PROJECTIONS):
            along = direction(exact)
            traced = {n: outputs[n] for n in exact if n in along and outputs[n].requires_grad}
            gradients = [torch.tensor(along[n]).reshape(v.shape).float() for n, v in traced.items()]
            with contextlib.suppress(RuntimeError):  # ops before one with no derivative score 0
                torch.autograd.backward(list(traced.values()), gradients, retain_graph=True)
        return np.array(list(scores.values()))

    def _in_fp16(self, op: Operation, given: Mapping[str, Value]) -> list[Value]:
        rounded = dict(given)
        for name in self._rounded_arguments[op]:
            var, value = op.inputs[name], given[name]
            several = isinstance(value, list)
            rounded[name] = [*map(self._round, var, value)] if several else self._round(var, value)
        results = evaluate(op, rounded, self._kernels.get(op))
        return [r.half().float() if _is_real(r) else r for r in results]

    def _round(self, var: Var, value: Value) -> Value:
        if not _is_real(value):
            return value
        if not _is_constant(var):
            return value.half().float()
        if var not in self._constants:
            rounded = value.half().float()
            if value.numel() < SMALL_CONSTANT:
                lost = (rounded == 0) & (value != 0)
                rounded = torch.where(lost, value.sign() * FP16_SMALLEST, rounded)
            self._constants[var] = rounded
        return self._constants[var]


def _compressed(program: Program, precision: str) -> dict[Var, Var]:
    """Each weight that the precision compresses, with what takes its place."""
    copy = copy_of(program)
    pairs = list(zip(computing_ops(program), computing_ops(copy), strict=True))
    compress(copy, precision, types.fp32)
    return {
        op.inputs[name]: var
        for op, twin in pairs
        for name, var in twin.inputs.items()
        if isinstance(var, Var) and var.op and var.op.op_type.startswith("constexpr_")
    }


def _differentiably(op: Operation, given: Mapping[str, Value]) -> list[Value]:
    try:
        return evaluate(op, given)
    except ExportproofError:
        with torch.no_grad():
            return evaluate(op, given)


def _each(given: Var | list[Var] | tuple[Var, ...]) -> list[Var]:
    return list(given) if isinstance(given, list | tuple) else [given]


def _is_constant(var: Var) -> bool:
    return var.op is not None and var.op.op_type == "const"


def _is_input(var: Var | Sequence[Var]) -> bool:
    return isinstance(var, Var) and var.op is None


def _is_output(var: Var) -> bool:
    return any(block.outer_op is None for block in var.consuming_blocks)


def _is_real(value: Value) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()
