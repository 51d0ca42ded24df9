"""A Core ML package's values, from the emulator."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from coremltools.converters.mil.mil import Operation, Var

from exportproof.arrays import Array, Arrays, load_arrays
from exportproof.backends.loading import fed
from exportproof.diagnose.figures import relative_error
from exportproof.diagnose.trace import Kind, Node, Trace, Values
from exportproof.executors.mil import MilExecutor, Value, evaluate
from exportproof.executors.mil.kernels import KERNELS, Computation
from exportproof.executors.mil.plan import CONSTANTS
from exportproof.executors.mil.values import widen
from exportproof.formats.coreml.package import operations
from exportproof.formats.coreml.provenance import source_modules
from exportproof.records.hazards import GPU, MODELLED
from exportproof.workers.launcher import Launcher

LARGE_STATE = 2**20  # values. A cache passes through every layer, and its copies would fill a disk
STANDS_OUT = 2  # times the error of plain rounding


def trace(row: Launcher, file: Path, values: Values, timeout: float) -> Trace:
    stored = load_arrays(file)
    units = row.backend.options["compute_units"]
    found = MilTrace(Path(row.port.path), fed(stored, row.feeds()), values, stored, units)
    found.stands_in = row.runtime.system is not None  # only Apple's own runtime needs a system
    return found


class MilTrace(Trace):
    def __init__(
        self,
        path: Path,
        inputs: Arrays,
        values: Values,
        start: Arrays | None = None,
        units: str = GPU,
    ):
        """Each state starts as the array of its name in `start`, or else as zeros."""
        executor, modules = MilExecutor.load(path, units), source_modules(path)
        self.where = (
            f"in our model of {MODELLED[units]}" if units in MODELLED else "in the emulator"
        )
        self._quirks = executor.units.quirks
        executor.reset(start)
        states = executor.state()
        self._unkept = {state.shape for state in states.values() if state.size > LARGE_STATE}
        main = executor.program.functions["main"]
        self._ops = [op for op in main.operations if op.op_type not in CONSTANTS]
        self._constants: dict[str, Value] = {}
        nodes = []
        for index, op in enumerate(self._ops):
            outputs, module = tuple(var.name for var in op.outputs), modules.get(op.outputs[0].name)
            scope = None if module is None else (module,)
            inner = (other for block in op.blocks for other in operations(block))
            reads = tuple(var.name for reader in (op, *inner) for var in _arguments(reader))
            nodes.append(Node(index, outputs[0], op.op_type, reads, outputs, scope))
        super().__init__(nodes, main.inputs, (var.name for var in main.outputs), values)

        images = {declared.name for declared in executor.interface.signature if declared.image}
        for name, array in executor.interface.admit(inputs).items():
            values[name] = array.astype(np.float32) if name in images else array
        for name, array in states.items():
            values[name] = array
        for name, array in executor.run(inputs, self._keep).items():
            values[name] = array

    def constant(self, name: str) -> Array | None:
        value = self._constants.get(name)
        return value.numpy() if isinstance(value, torch.Tensor) else None

    def in_fp32(self, nodes: Sequence[Node], wanted: str) -> Array:
        fresh: dict[str, Value] = {}
        for node in nodes:
            op = self._ops[node.index]
            names = (name for name in (*node.inputs, *node.outputs) if name in self.producers)
            if op.blocks or not all(name in self.values for name in names):
                continue  # control flow, lists and large states keep the values that they had
            inputs = {name: self._read(var, fresh) for name, var in op.inputs.items()}
            rounds = op.op_type == "cast" and inputs["dtype"] == "fp16"
            results = [widen(inputs["x"]).float()] if rounds else evaluate(op, inputs)
            fresh.update(zip(node.outputs, results, strict=True))
        return np.asarray(fresh[wanted]) if wanted in fresh else self.values[wanted]

    def quirk(self, node: Node) -> tuple[Kind, str] | None:
        op = self._ops[node.index]
        made = (name for name in (*node.inputs, *node.outputs) if name in self.producers)
        if not self._quirks.get(op) or not all(name in self.values for name in made):
            return None
        inputs = {name: self._read(var, {}) for name, var in op.inputs.items()}
        exact = evaluate(op, inputs)[0]
        if exact.isnan().any():  # the fault came before, whatever the unit makes of it
            return None

        def error(kernel: Computation) -> float:
            return relative_error(exact.numpy(), evaluate(op, inputs, kernel)[0].half().numpy())

        plain = KERNELS[op.op_type]
        worst = max(self._quirks[op], key=lambda quirk: error(quirk.around(op, plain)))
        is_to_blame = error(worst.around(op, plain)) > STANDS_OUT * error(plain)
        return (worst.cause, f"in our cautious model, {worst.text}") if is_to_blame else None

    def _read(self, var: Var | Sequence[Var], fresh: dict[str, Value]) -> Value:
        if isinstance(var, list | tuple):
            return [self._read(item, fresh) for item in var]
        assert isinstance(var, Var)
        for known in (fresh, self._constants):
            if var.name in known:
                return known[var.name]
        return torch.from_numpy(self.values[var.name])

    def _keep(self, op: Operation, inputs: dict[str, Value], outputs: list[Value]) -> None:
        if op.outputs[0].name not in self.producers:  # it is inside a loop or a branch
            return
        for name, var in op.inputs.items():
            several = isinstance(var, list | tuple)
            for item, value in (
                zip(var, inputs[name], strict=True) if several else [(var, inputs[name])]
            ):
                if item.op is not None and item.op.op_type in CONSTANTS:
                    self._constants[item.name] = value
        for var, value in zip(op.outputs, outputs, strict=True):
            if isinstance(value, torch.Tensor) and tuple(value.shape) not in self._unkept:
                self.values[var.name] = value.numpy()


def _arguments(op: Operation) -> Iterator[Var]:
    for var in op.inputs.values():
        yield from var if isinstance(var, list | tuple) else [var]
