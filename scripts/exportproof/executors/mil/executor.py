"""Runs a plan."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
import torch
from coremltools.converters.mil.mil import Operation, Program, Var
from torch import Tensor

from exportproof.arrays import Array, Arrays
from exportproof.errors import ExportproofError, describe
from exportproof.executors.mil.inputs import Interface
from exportproof.executors.mil.kernels import KERNELS
from exportproof.executors.mil.package import read_package
from exportproof.executors.mil.plan import (
    BlockPlan,
    BlockStep,
    Output,
    lay_out,
    read_constants,
    refuse,
    unimplemented,
)
from exportproof.executors.mil.values import Value, declared_dtype, narrow, widen
from exportproof.formats.coreml.package import operations

Observer: TypeAlias = Callable[[Operation, dict[str, Value], list[Value]], Sequence[Value] | None]

Computer: TypeAlias = Callable[[Operation, Mapping[str, Value]], list[Value]]


class MilExecutor:
    """An ML Program, ready to run. It refuses at once whatever it does not implement."""

    def __init__(self, program: Program, interface: Interface | None = None):
        function = program.functions[program.default_function_name]
        refuse(unimplemented(function))
        self.program = program
        self.opset: str = function.opset_version.name
        self.interface = interface or Interface.of_function(function)
        self._input_names = tuple(function.inputs)
        self._constants = read_constants(function)
        self._plan = lay_out(function)

    @classmethod
    def load(cls, path: str | Path) -> "MilExecutor":
        """Load a saved .mlpackage."""
        program, description = read_package(Path(path))
        return cls(program, Interface.of_description(description))

    def op_types(self) -> Counter[str]:
        """How many ops of each type the program has, plain constants aside."""
        function = self.program.functions[self.program.default_function_name]
        return Counter(op.op_type for op in operations(function) if op.op_type != "const")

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
            narrow(torch.from_numpy(np.array(given[name], order="C")), declared_dtype(var))
            for name, var in zip(self._input_names, self._plan.inputs, strict=True)
        ]
        results = _Call(dict(self._constants), observe, compute).block(self._plan, arguments)
        # An output can be a view of a weight, which the caller must not be able to change.
        return {
            var.name: result.numpy().copy()
            for var, result in zip(self._plan.outputs, results, strict=True)
        }


def evaluate(op: Operation, inputs: Mapping[str, Value]) -> list[Value]:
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
    results = zip(_compute(op, inputs), map(declared_dtype, op.outputs), strict=True)
    return [
        widen(narrow(result, torch.float32) if _is_integral(result) else result)
        if dtype is not None and dtype.is_floating_point
        else narrow(result, dtype)
        for result, dtype in results
    ]


def _is_integral(value: Value) -> bool:
    return isinstance(value, Tensor) and not value.is_floating_point()


def _compute(op: Operation, inputs: Mapping[str, Value]) -> list[Value]:
    try:
        return KERNELS[op.op_type](inputs)
    except (RuntimeError, IndexError, ValueError, ExportproofError) as error:
        kind = type(error) if isinstance(error, ExportproofError) else ExportproofError
        raise kind(f"Core ML op {op.name} ({op.op_type}) cannot run: {describe(error)}") from error


class _Call:
    """The live values of one run."""

    def __init__(
        self, values: dict[Var, Value], observe: Observer | None, compute: Computer | None
    ):
        self.values, self.observe, self.compute = values, observe, compute or _compute

    def block(self, plan: BlockPlan, arguments: list[Value]) -> list[Value]:
        """Run a block. It empties `arguments`, so that they too are freed at their last use."""
        self.values.update(zip(plan.inputs, arguments, strict=True))
        arguments.clear()
        for step in plan.steps:
            self._step(step)
        results = [self.values[var] for var in plan.outputs]
        for var in {*plan.inputs, *(out.var for step in plan.steps for out in step.outputs)}:
            self.values.pop(var, None)
        return results

    def _step(self, step: BlockStep) -> None:
        inputs = {
            name: [self.values[item] for item in var] if isinstance(var, list) else self.values[var]
            for name, var in step.inputs.items()
        }
        if step.blocks:
            outputs = self._control_flow(step, inputs)
        else:
            outputs = [
                _as_declared(step.op, result, declared)
                for result, declared in zip(
                    self.compute(step.op, inputs), step.outputs, strict=True
                )
            ]
        if self.observe and (replacement := self.observe(step.op, inputs, outputs)) is not None:
            outputs = list(replacement)
        self.values.update(zip(step.op.outputs, outputs, strict=True))
        for var in step.last_use_of:
            del self.values[var]

    def _control_flow(self, step: BlockStep, inputs: dict[str, Value]) -> list[Value]:
        if step.op.op_type == "cond":
            return self.block(step.blocks[0 if inputs["pred"] else 1], [])
        condition, body = step.blocks
        state = list(inputs["loop_vars"])
        while self.block(condition, list(state))[0]:
            state = self.block(body, state)
        return state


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
