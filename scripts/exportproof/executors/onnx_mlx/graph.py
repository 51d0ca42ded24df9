"""A lowered graph, and the loop that runs it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import mlx.core as mx
from onnx import NodeProto

from exportproof.arrays import Array
from exportproof.errors import ExportproofError
from exportproof.executors.onnx_mlx.ops.table import Op
from exportproof.executors.onnx_mlx.refusals import (
    Training,
    TrainingModeError,
    Unsupported,
    unavailable,
)
from exportproof.executors.onnx_mlx.tensors import Tensor, Value, narrow, to_numpy, type_name

Observer: TypeAlias = Callable[[NodeProto, dict[str, Array]], None]

# MLX's CPU scheduler allocates results far ahead of computing them. Evaluating whenever this
# much is pending keeps memory near what is live, at a cost that small nodes do not pay.
PENDING_BYTES = 2**22


@dataclass(frozen=True, eq=False)
class GraphStep:
    """One call of an op: a node, or several that were fused."""

    nodes: tuple[NodeProto, ...]
    op: Op
    inputs: tuple[str, ...]  # "" stands for an omitted one
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    subgraphs: Mapping[str, "Graph"] = field(default_factory=dict)
    same_type: tuple[tuple[int, ...], ...] = ()  # groups of inputs that must share a type
    on_shapes: bool = False  # arithmetic on shapes, which the host will read back
    narrowed: tuple[int, ...] | None = None  # under dtype float16: the inputs to round
    last: dict[str, Any] = field(default_factory=dict, init=False)  # see `_run_on_shapes`

    @property
    def op_type(self) -> str:
        return self.nodes[-1].op_type

    def reads(self) -> set[str]:
        captured = (name for graph in self.subgraphs.values() for name in graph.captures)
        return {*self.inputs, *captured} - {""}

    def call(self, inputs: list[Value], bodies: Mapping[str, "Body"]) -> Sequence[Value]:
        for position in self.narrowed or ():
            inputs[position] = narrow(inputs[position])
        for group in self.same_type:
            # MLX would promote them, and so pass a graph that no other runtime loads.
            dtypes = {inputs[i].dtype for i in group if isinstance(inputs[i], Tensor)}
            if len(dtypes) > 1:
                raise ValueError(f"it mixes {' and '.join(sorted(map(type_name, dtypes)))}")
        results = self.op.function(*inputs, **self.attributes, **bodies)
        if not isinstance(results, tuple):
            results = (results,)
        if any(self.outputs[len(results) :]):
            raise ValueError(f"it names {len(self.outputs)} outputs, but has {len(results)}")
        return results if self.narrowed is None else [narrow(value) for value in results]

    def __str__(self) -> str:
        return f"{self.op_type} node {self.nodes[-1].name or self.outputs[0]}"


@dataclass
class Context:
    """What one call shares with its subgraphs."""

    device: mx.Device
    placed: dict[GraphStep, str]  # filled in: "cpu" or "gpu", for each step that ran
    observe: Observer | None = None


class Schedule:
    """Steps in order, each with the values that nothing reads after it."""

    def __init__(self, steps: Sequence[GraphStep], keep: Iterable[str]):
        self.entries: list[tuple[GraphStep, set[str]]] = []
        live = {"", *keep}
        for step in reversed(steps):
            used = step.reads().union(step.outputs)
            self.entries.append((step, used - live))
            live |= used
        self.entries.reverse()


@dataclass(frozen=True)
class Graph:
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    captures: frozenset[str]  # what it reads from the graphs around it
    constants: Mapping[str, Tensor]
    plain: Schedule  # node by node, for an observer
    fused: Schedule

    def run(self, given: Mapping[str, Value], context: Context) -> list[Value]:
        values = {"": None, **self.constants, **given}
        eager, pending = context.device == mx.cpu, 0
        for step, dead in (self.plain if context.observe else self.fused).entries:
            results = (_run_on_shapes if step.on_shapes else _run_step)(step, values, context)
            if context.observe:
                context.observe(step.nodes[0], {k: to_numpy(v) for k, v in results.items()})
            values.update(results)
            for name in dead:
                del values[name]
            pending += sum(value.nbytes for value in results.values() if isinstance(value, Tensor))
            if eager and pending >= PENDING_BYTES:
                mx.eval(results)
                pending = 0
            del results
        return [values[name] for name in self.outputs]


@dataclass(frozen=True)
class Body:
    """A subgraph as a control-flow op gets it: a function of its own inputs."""

    graph: Graph
    scope: Mapping[str, Value]
    context: Context

    def __call__(self, *inputs: Value) -> list[Value]:
        given = dict(zip(self.graph.inputs, inputs, strict=True))
        return self.graph.run({**self.scope, **given}, self.context)


def _run_on_shapes(
    step: GraphStep, values: Mapping[str, Value], context: Context
) -> dict[str, Value]:
    """Give the last call's results again, if the step has the same operands.

    Half of a traced decoder's nodes work on shapes, most of which stay the same from token to
    token, and reading a new result back means waiting for MLX's thread.
    """
    inputs = [values[name] for name in step.inputs]
    measures = step.op_type in ("Shape", "Size")
    key = [value.shape if measures else id(value) for value in inputs]
    if step.last.get("key") != key:
        # The inputs are held so that no other array can take their ids.
        results = _run_step(step, values, context)
        step.last.update(key=key, results=results, inputs=None if measures else inputs)
    return step.last["results"]


def _run_step(step: GraphStep, values: Mapping[str, Value], context: Context) -> dict[str, Value]:
    inputs = [values[name] for name in step.inputs]
    bodies = {
        key: Body(graph, {name: values[name] for name in graph.captures}, context)
        for key, graph in step.subgraphs.items()
    }
    device = mx.cpu if context.device == mx.cpu or needs_cpu(step, inputs) else mx.gpu
    context.placed[step] = device.name
    try:
        if context.device == device:
            results = step.call(inputs, bodies)
        else:
            with mx.stream(device):
                results = step.call(inputs, bodies)
    except Unsupported as feature:
        raise unavailable([f"{step.op_type} with {feature}"]) from None
    except Training:
        raise TrainingModeError(
            f"{step} is in training mode, so this graph's answers are random. "
            "Export the model again after model.eval()."
        ) from None
    except (ValueError, IndexError, ArithmeticError) as error:
        raise ExportproofError(f"{step} cannot run on these inputs: {error}") from error
    return {name: value for name, value in zip(step.outputs, results, strict=False) if name}


def needs_cpu(step: GraphStep, inputs: Sequence[Value]) -> bool:
    """Whether a step leaves the GPU. Memory is unified, so this copies nothing."""
    if step.subgraphs:
        return False  # each step inside decides for itself
    if step.on_shapes:
        return True  # reading a shape back from the GPU would stall it
    tensors = [t for value in inputs for t in (value if isinstance(value, list) else [value])]
    dtypes = [
        item.dtype if isinstance(item, Tensor) else item
        for item in (*tensors, *step.attributes.values())
        if isinstance(item, Tensor | mx.Dtype)
    ]
    return mx.float64 in dtypes or (bool(dtypes) and dtypes[0] in step.op.cpu_for)
