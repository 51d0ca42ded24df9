"""A MIL function, checked against the ops that we have and laid out for running."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import torch
from coremltools.converters.mil.mil import Block, Operation, Var, types
from coremltools.converters.mil.mil.types.symbolic import is_symbolic

from exportproof.errors import UnavailableError
from exportproof.executors.mil import ops  # noqa: F401  (fills KERNELS)
from exportproof.executors.mil.kernels import KERNELS
from exportproof.executors.mil.values import Value, declared_dtype, from_constant, narrow, type_name
from exportproof.formats.coreml.package import operations

CONTROL_FLOW = frozenset({"cond", "while_loop"})
WRITE_STATE = "coreml_update_state"
# Their results are contiguous, and never in the memory of a weight or of the caller's input.
_OWN_MEMORY = frozenset({"slice_update", "read_state", WRITE_STATE})
CONSTANTS = frozenset({"const", *(name for name in KERNELS if name.startswith("constexpr_"))})


@dataclass(frozen=True)
class Output:
    var: Var
    dtype: torch.dtype | None  # None for a list
    shape: tuple[int | None, ...] | None  # None for a size or a rank that the program leaves open


@dataclass(frozen=True)
class BlockStep:
    op: Operation
    inputs: dict[str, Var | list[Var]]
    outputs: tuple[Output, ...]
    blocks: tuple["BlockPlan", ...]
    last_use_of: tuple[Var, ...]
    in_place: bool = False  # a slice_update that is the last to read its `x`, which it may reuse
    replaces: Var | None = None  # the state that its result is written to, before any read of it


@dataclass(frozen=True)
class BlockPlan:
    inputs: tuple[Var, ...]
    steps: tuple[BlockStep, ...]
    outputs: tuple[Var, ...]


def is_implemented(op_type: str) -> bool:
    return op_type in ("const", "write_state") or op_type in KERNELS or op_type in CONTROL_FLOW


def refuse(missing: Iterable[str]) -> None:
    if names := sorted(set(missing)):
        raise UnavailableError(
            f"The Core ML emulator does not implement {', '.join(names)}. "
            "Run this package with the coreml backend on a Mac."
        )


def unimplemented(block: Block) -> Iterator[str]:
    """Every op, argument and type in a block that we would not get right."""
    for op in operations(block):
        if not is_implemented(op.op_type):
            yield op.op_type
        elif op.op_type in KERNELS:
            constants = {name: getattr(var, "val", None) for name, var in op.inputs.items()}
            for argument in KERNELS[op.op_type].refusals(constants):
                yield f"{op.op_type} with {argument}"
            for var in op.outputs:
                if not types.is_list(var.sym_type) and declared_dtype(var) is None:
                    yield f"{op.op_type} on {type_name(var)}"


def read_constants(block: Block) -> dict[Var, Value]:
    """The constants that running ops read. Compressed weights are decoded here, once."""
    used = {var for op in operations(block) if op.op_type not in CONSTANTS for var in _reads(op)}
    used.update(block.outputs)
    return {var: constant_value(var) for var in used if var.op and var.op.op_type in CONSTANTS}


def constant_value(var: Var) -> Value:
    if var.op.op_type == "const":
        value = from_constant(var.val)
    else:
        inputs = {name: constant_value(source) for name, source in var.op.inputs.items()}
        value = KERNELS[var.op.op_type](inputs)[var.op.outputs.index(var)]
    dtype = declared_dtype(var)
    return value if dtype is None else narrow(value, dtype)


def lay_out(block: Block) -> BlockPlan:
    running = [op for op in block.operations if op.op_type not in CONSTANTS]
    inputs = tuple(block.inputs.values() if isinstance(block.inputs, dict) else block.inputs)
    # A block frees only what it owns: a loop's body reads outer values again on its next turn.
    pending = {*inputs, *(var for op in running for var in op.outputs)} - set(block.outputs)
    steps = []
    next_reader: dict[Var, Operation] = {}
    for op in reversed(running):
        last_use_of = pending.intersection([*_reads(op), *op.outputs])
        pending -= last_use_of
        # A loop holds its values where the executor cannot see who shares their memory.
        in_place = block.outer_op is None and op.op_type == "slice_update" and op.x in last_use_of
        steps.append(
            BlockStep(
                op,
                {
                    name: list(var) if isinstance(var, list | tuple) else var
                    for name, var in op.inputs.items()
                },
                tuple(map(_declared, op.outputs)),
                tuple(map(lay_out, op.blocks)),
                tuple(last_use_of),
                in_place and op.x.op is not None and op.x.op.op_type in _OWN_MEMORY,
                _replaced_state(op, next_reader) if in_place else None,
            )
        )
        next_reader.update(dict.fromkeys(_reads(op), op))
    return BlockPlan(inputs, tuple(reversed(steps)), tuple(block.outputs))


def _replaced_state(op: Operation, next_reader: Mapping[Var, Operation]) -> Var | None:
    writes = {user.state: user for user in op.outputs[0].child_ops if user.op_type == WRITE_STATE}
    return next((state for state, write in writes.items() if next_reader.get(state) is write), None)


def _declared(var: Var) -> Output:
    if types.is_list(var.sym_type):
        return Output(var, None, None)
    if any(is_symbolic(size) and str(size).startswith("*") for size in var.shape):
        return Output(var, declared_dtype(var), None)
    shape = tuple(None if is_symbolic(size) else int(size) for size in var.shape)
    return Output(var, declared_dtype(var), shape)


def _reads(op: Operation) -> Iterator[Var]:
    for var in op.inputs.values():
        yield from var if isinstance(var, list | tuple) else [var]
    for block in op.blocks:
        yield from block.outputs
        for inner in block.operations:
            if inner.op_type not in CONSTANTS:
                yield from _reads(inner)
