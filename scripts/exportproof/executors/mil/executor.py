"""Runs a plan."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
import torch
from coremltools.converters.mil.mil import Operation, Program, Var, types
from torch import Tensor

from exportproof.arrays import Array, Arrays
from exportproof.errors import ExportproofError, describe
from exportproof.executors.mil.inputs import Interface
from exportproof.executors.mil.kernels import KERNELS, Computation
from exportproof.executors.mil.ops.indexing import update_in_place
from exportproof.executors.mil.package import read_package
from exportproof.executors.mil.plan import (
    WRITE_STATE,
    BlockPlan,
    BlockStep,
    Output,
    lay_out,
    read_constants,
    refuse,
    unimplemented,
)
from exportproof.executors.mil.rejections import check_program
from exportproof.executors.mil.units.blockers import is_fp16
from exportproof.executors.mil.units.model import UnitModel
from exportproof.executors.mil.values import Value, declared_dtype, narrow, widen
from exportproof.formats.coreml.package import operations
from exportproof.records.hazards import GPU

Observer: TypeAlias = Callable[[Operation, dict[str, Value], list[Value]], Sequence[Value] | None]

Computer: TypeAlias = Callable[[Operation, Mapping[str, Value]], list[Value]]

_UPDATE_IN_PLACE = dataclasses.replace(KERNELS["slice_update"], function=update_in_place)


class MilExecutor:
    """An ML Program, ready to run. It refuses at once whatever it does not implement.

    Its states start as zeros, and last from one run to the next.
    """

    def __init__(self, program: Program, interface: Interface | None = None, units: str = GPU):
        function = program.functions[program.default_function_name]
        check_program(function)
        refuse(unimplemented(function))
        self.program = program
        self.opset: str = function.opset_version.name
        self.interface = interface or Interface.of_function(function)
        self._input_names = tuple(function.inputs)
        self._constants = read_constants(function)
        self._plan = lay_out(function)
        self._states: dict[Var, Tensor] = {}
        self.ops = list(operations(function))
        self.compute_on(units)
        # It is shown each op as an observer is, but keeps no value, so none is copied for it.
        self.glance: Observer | None = None
        self.reset()

    @classmethod
    def load(cls, path: str | Path, units: str = GPU) -> "MilExecutor":
        """Load a saved .mlpackage."""
        program, description = read_package(Path(path))
        return cls(program, Interface.of_description(description), units)

    def compute_on(self, units: str) -> None:
        self.units = UnitModel(units, filter(is_fp16, self.ops), self.interface.signature)

    def reset(self, start: Arrays | None = None) -> None:
        """Set each state to the array of its name in `start`, or else to zeros."""
        for var in self._plan.inputs:
            if types.is_state(var.sym_type):
                self._states[var] = torch.zeros(tuple(var.shape), dtype=declared_dtype(var))
                if start and var.name in start:
                    if start[var.name].shape != tuple(var.shape):
                        raise ExportproofError(
                            f"The state {var.name} has the shape {list(var.shape)}, "
                            f"not {list(start[var.name].shape)}."
                        )
                    self._states[var].copy_(torch.tensor(start[var.name]))

    def state(self) -> dict[str, Array]:
        """A copy of each state, by name."""
        return {var.name: value.numpy().copy() for var, value in self._states.items()}

    def op_types(self) -> Counter[str]:
        """How many ops of each type the program has, plain constants aside."""
        return Counter(op.op_type for op in self.ops if op.op_type != "const")

    def run(
        self, inputs: Arrays, observe: Observer | None = None, compute: Computer | None = None
    ) -> dict[str, Array]:
        """The outputs by name, in their declared types.

        `observe(op, inputs, outputs)` is called after every op but constants, inside branches and
        loops too. It gets the inputs by argument name and the rounded outputs, and must not write
        to them. If it returns outputs, they take the place of the op's own and are not rounded.
        `compute(op, inputs)` works out each single op in place of `evaluate`.
        """
        given = self.interface.admit(inputs)
        arguments = [
            self._states[var]
            if var in self._states
            else narrow(torch.from_numpy(np.array(given[name], order="C")), declared_dtype(var))
            for name, var in zip(self._input_names, self._plan.inputs, strict=True)
        ]
        call = _Call(
            self._constants, self._states, observe or self.glance, compute or self._on_units
        )
        call.is_watched = bool(observe or compute)
        results = call.block(self._plan, arguments)
        # An output can be a view of a weight, which the caller must not be able to change.
        return {
            var.name: result.numpy().copy()
            for var, result in zip(self._plan.outputs, results, strict=True)
        }

    def _on_units(self, op: Operation, inputs: Mapping[str, Value]) -> list[Value]:
        return _compute(op, inputs, self.units.kernels.get(op))


def evaluate(
    op: Operation, inputs: Mapping[str, Value], kernel: Computation | None = None
) -> list[Value]:
    """One op on the given values, as an observer gets them, without rounding the result.

    It computes in FP32, or in FP64 when an input is FP64. `cond` and `while_loop` are no single
    op: an observer sees the ops inside them.
    """
    if op.op_type not in KERNELS:
        refuse([f"{op.op_type} as a single op"])
    tensors = [
        item
        for value in inputs.values()
        for item in (value if isinstance(value, list) else [value])
    ]
    if any(isinstance(item, Tensor) and item.dtype == torch.float64 for item in tensors):
        inputs = {name: widen(value, torch.float64) for name, value in inputs.items()}
    elif KERNELS[op.op_type].floats is not None:
        inputs = {name: widen(value) for name, value in inputs.items()}
    results = zip(_compute(op, inputs, kernel), map(declared_dtype, op.outputs), strict=True)
    return [
        widen(narrow(result, torch.float32) if _is_integral(result) else result)
        if dtype is not None and dtype.is_floating_point
        else narrow(result, dtype)
        for result, dtype in results
    ]


def _is_integral(value: Value) -> bool:
    return isinstance(value, Tensor) and not value.is_floating_point()


def _compute(
    op: Operation, inputs: Mapping[str, Value], kernel: Computation | None = None
) -> list[Value]:
    try:
        return (kernel or KERNELS[op.op_type])(inputs)
    except (RuntimeError, IndexError, ValueError, ExportproofError) as error:
        kind = type(error) if isinstance(error, ExportproofError) else ExportproofError
        raise kind(f"Core ML op {op.name} ({op.op_type}) cannot run: {describe(error)}") from error


class _Call:
    """The live values of one run."""

    def __init__(
        self,
        constants: Mapping[Var, Value],
        states: dict[Var, Tensor],
        observe: Observer | None,
        compute: Computer,
    ):
        self.constants, self.states = constants, states
        self.values: dict[Var, Value] = {}
        self.observe, self.compute = observe, compute
        self.is_watched = False  # by someone who may keep what they are shown

    def block(self, plan: BlockPlan, arguments: list[Value]) -> list[Value]:
        """Run a block. It empties `arguments`, so that they too are freed at their last use."""
        self.values.update(zip(plan.inputs, arguments, strict=True))
        arguments.clear()
        for step in plan.steps:
            self._step(step)
        results = [self._read(var) for var in plan.outputs]
        for var in {*plan.inputs, *(out.var for step in plan.steps for out in step.outputs)}:
            self.values.pop(var, None)
        return results

    def _read(self, var: Var | list[Var]) -> Value:
        if isinstance(var, list):
            return [self._read(item) for item in var]
        return self.constants[var] if var in self.constants else self.values[var]

    def _step(self, step: BlockStep) -> None:
        in_place = step.in_place and not self.is_watched and self._make_way(step)
        inputs = {name: self._read(var) for name, var in step.inputs.items()}
        if step.blocks:
            outputs = self._control_flow(step, inputs)
        elif in_place:
            outputs = _compute(step.op, inputs, _UPDATE_IN_PLACE)
        else:
            outputs = [
                _as_declared(step.op, result, declared)
                for result, declared in zip(
                    self.compute(step.op, inputs), step.outputs, strict=True
                )
            ]
        if self.observe and (replacement := self.observe(step.op, inputs, outputs)) is not None:
            outputs = list(replacement)
        if step.op.op_type == WRITE_STATE:
            outputs = [self._write(step.op.state, outputs[0])]
        self.values.update(zip(step.op.outputs, outputs, strict=True))
        for var in step.last_use_of:
            del self.values[var]

    def _write(self, state: Var, value: Tensor) -> Tensor:
        if value is not self.states[state]:  # each state has memory of its own
            self.states[state] = value.detach().clone(memory_format=torch.contiguous_format)
        self.values[state] = self.states[state]
        return self.states[state]

    def _make_way(self, step: BlockStep) -> bool:
        """Whether a slice_update can write into its `x`. If so, others that share it get copies.

        A language model updates a sliver of a large cache twice in each layer, for every token.
        """
        x = self.values[step.op.x]
        holders = {var for var, value in self.states.items() if _shares(value, x)}
        if step.op.update is step.op.x or not holders <= {step.replaces}:
            return False
        for var, value in self.values.items():
            if var is not step.op.x and var not in holders:
                self.values[var] = _apart_from(x, value)
        return True

    def _control_flow(self, step: BlockStep, inputs: dict[str, Value]) -> list[Value]:
        if step.op.op_type == "cond":
            return self.block(step.blocks[0 if inputs["pred"] else 1], [])
        condition, body = step.blocks
        state = list(inputs["loop_vars"])
        while self.block(condition, list(state))[0]:
            state = self.block(body, state)
        return state


def _shares(value: Value, x: Tensor) -> bool:
    return (
        isinstance(value, Tensor)
        and value.untyped_storage().data_ptr() == x.untyped_storage().data_ptr()
    )


def _apart_from(x: Tensor, value: Value) -> Value:
    if isinstance(value, list):
        return [_apart_from(x, item) for item in value]
    return value.clone() if _shares(value, x) else value


def _as_declared(op: Operation, result: Value, declared: Output) -> Value:
    shape = declared.shape
    if shape is not None and result.shape != shape:
        if result.numel() == 1 and shape in ((), (1,)):  # Core ML does not tell these two apart
            result = result.reshape(shape)
        elif len(shape) != result.ndim or any(
            size not in (None, actual) for size, actual in zip(shape, result.shape, strict=True)
        ):
            sizes = ", ".join("?" if size is None else str(size) for size in shape)
            raise ExportproofError(
                f"Core ML op {op.name} ({op.op_type}) gives the shape {list(result.shape)} "
                f"where the program declares [{sizes}]."
            )
    return narrow(result, declared.dtype)
