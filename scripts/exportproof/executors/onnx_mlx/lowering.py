"""Turn ONNX nodes into steps, and name everything that cannot be turned into one."""

from collections import ChainMap, defaultdict
from copy import deepcopy
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any

import mlx.core as mx
import onnx
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, TypeProto
from onnx.defs import OpSchema

from exportproof.errors import ExportproofError
from exportproof.executors.onnx_mlx import extensions, ops
from exportproof.executors.onnx_mlx.fusion import fuse
from exportproof.executors.onnx_mlx.graph import Graph, GraphStep, Schedule
from exportproof.executors.onnx_mlx.refusals import Unsupported, unavailable
from exportproof.executors.onnx_mlx.tensors import Tensor, dtype_of, narrow, on_cpu
from exportproof.executors.onnx_mlx.weights import NIBBLES, read_nibbles, read_tensor
from exportproof.formats.onnx.graphs import is_custom, opset_of

SMALL = 64  # a constant of at most this many elements can take part in shape arithmetic
BAND = 64  # rows of a weight that are transposed at once: few enough to stay in the cache
SHAPE_ARITHMETIC = frozenset(
    {"Abs", "Add", "Ceil", "Div", "Floor", "Max", "Min", "Mod", "Mul", "Neg", "Sub"}
    | {"And", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Not", "Or", "Where"}
    | {"Cast", "CastLike", "Concat", "Gather", "Identity", "ReduceProd", "Reshape", "Slice"}
    | {"Clip", "Reciprocal", "Round", "Split", "Squeeze", "Transpose", "Unsqueeze"}
)


@dataclass(frozen=True)
class Known:
    """What lowering knows of a value."""

    constant: Tensor | None = None
    is_shape: bool = False  # computed from shapes and small constants alone
    nibbles: str = ""  # the name of its 4-bit type, which only some ops may read


def lower(model: ModelProto, path: Path | None, half: bool) -> Graph:
    """The model as steps, or an `UnavailableError` that names everything that is missing."""
    lowering = _Lowering(model, path, half)
    graph = lowering.graph(model.graph, ChainMap())
    if lowering.missing:
        raise unavailable(lowering.missing)
    return graph


class _Lowering:
    def __init__(self, model: ModelProto, path: Path | None, half: bool):
        self.opset = opset_of(model)
        self.path, self.half = path, half
        self.missing: set[str] = set()

    def graph(self, proto: GraphProto, outer: ChainMap[str, Known]) -> Graph:
        scope = outer.new_child()
        self._declare(proto, scope)
        steps = [step for node in proto.node if (step := self._node(node, scope))]
        outputs = tuple(value.name for value in proto.output)
        for name in outputs:
            if name not in scope:
                raise ExportproofError(f"No node computes the output {name}. Export it again.")
        local = scope.maps[0]
        read = set(outputs).union(*(step.reads() for step in steps))
        constants = {name: it.constant for name, it in local.items() if it.constant is not None}
        stored = {tensor.name for tensor in proto.initializer}
        inputs = tuple(value.name for value in proto.input if value.name not in stored)
        captures = frozenset(read - local.keys())
        working = [step for step in steps if step.op_type != "Constant"]
        fused = working if self.half else fuse(working, constants, outputs)
        plain = Schedule(steps, outputs)
        del scope, local  # so that each weight is freed as soon as it is replaced
        if self.half:
            _narrow_weights(constants, steps)
        elif on_cpu():
            _store_by_column(constants, steps)
        return Graph(inputs, outputs, captures, constants, plain, Schedule(fused, outputs))

    def _declare(self, proto: GraphProto, scope: ChainMap[str, Known]) -> None:
        for value in (*proto.input, *proto.output):
            try:
                _check_type(value.type)
            except Unsupported as feature:
                self.missing.add(str(feature))
        scope.update({value.name: Known() for value in proto.input})
        for sparse in proto.sparse_initializer:
            self.missing.add("sparse initializers")
            scope[sparse.values.name] = Known()
        for tensor in proto.initializer:
            if kind := NIBBLES.get(tensor.data_type):
                scope[tensor.name] = Known(read_nibbles(tensor, self.path), nibbles=kind)
                continue
            try:
                scope[tensor.name] = _constant(read_tensor(tensor, self.path))
            except Unsupported as feature:
                self.missing.add(str(feature))
                scope[tensor.name] = Known()

    def _node(self, node: NodeProto, scope: ChainMap[str, Known]) -> GraphStep | None:
        for name in node.input:
            if name and name not in scope:
                raise ExportproofError(
                    f"{node.op_type} node {node.name} reads {name}, which nothing before it "
                    "computes. The file is not valid ONNX: export it again."
                )
        step = None
        if found := self._find(node):
            try:
                step = self._step(node, *found, scope)
            except Unsupported as feature:
                self.missing.add(f"{node.op_type} with {feature}")
        if step and node.op_type == "Constant":
            # Held once, with the weights. The step remains only so that an observer sees it.
            scope[node.output[0]] = _constant(step.op.function(**step.attributes))
            identity = ops.OPS["Identity"]
            return GraphStep(step.nodes, identity, step.outputs, step.outputs, on_shapes=True)
        known = Known(is_shape=step is not None and step.on_shapes)
        scope.update({name: known for name in node.output if name})
        return step

    def _find(self, node: NodeProto) -> tuple[ops.Op, OpSchema] | None:
        name = f"{node.domain}.{node.op_type}" if is_custom(node) else node.op_type
        if name not in ops.OPS:
            self.missing.add(name)
        elif ops.OPS[name].outputs:
            return ops.OPS[name], extensions.schema_of(ops.OPS[name])
        elif self.opset > onnx.defs.onnx_opset_version():
            self.missing.add(f"opset {self.opset}")
        elif not onnx.defs.has(node.op_type, self.opset):
            self.missing.add(f"{node.op_type} in opset {self.opset}")
        else:
            op, schema = ops.OPS[node.op_type], onnx.defs.get_schema(node.op_type, self.opset)
            if op.since <= schema.since_version <= ops.NEWEST_OPSET:
                return op, schema
            self.missing.add(f"{node.op_type} in opset {self.opset}")
        return None

    def _step(
        self, node: NodeProto, op: ops.Op, schema: OpSchema, scope: ChainMap[str, Known]
    ) -> GraphStep:
        attributes, subgraphs = {}, {}
        for attribute in node.attribute:
            if attribute.name not in schema.attributes:
                raise Unsupported(f"attribute {attribute.name}")
            if attribute.type == AttributeProto.GRAPH:
                subgraphs[attribute.name] = self.graph(attribute.g, scope)
            else:
                attributes[attribute.name] = op.accept(attribute.name, self._value(attribute))
        _check_form(node, schema)
        if self.half and node.op_type in ("MatMulInteger", "ConvInteger"):
            raise Unsupported("dtype float16")  # its unscaled sums would overflow
        facts = {"opset": self.opset, "output_count": len(node.output), "memo": {}}
        attributes |= {name: fact for name, fact in facts.items() if name in op.parameters}
        inputs = extensions.inputs_taken(node, op) if op.outputs else tuple(node.input)
        for name, formal in zip_longest(inputs, op.input_names):
            if name and scope[name].nibbles and formal not in op.nibbles:
                raise Unsupported(f"type {scope[name].nibbles}")
        on_shapes = _is_shape_arithmetic(node, attributes, scope)
        narrowed = op.data_inputs(len(inputs)) if self.half and not on_shapes else None
        return GraphStep(
            nodes=(_detached(node),),
            op=op,
            inputs=inputs,
            outputs=tuple(node.output),
            attributes=attributes,
            subgraphs=subgraphs,
            same_type=_same_type(inputs, schema, narrowed),
            on_shapes=on_shapes,
            narrowed=narrowed,
        )

    def _value(self, attribute: AttributeProto) -> Any:
        if attribute.type == AttributeProto.TENSOR:
            return read_tensor(attribute.t, self.path)
        value = onnx.helper.get_attribute_value(attribute)
        if attribute.type == AttributeProto.STRINGS:
            return [item.decode(errors="replace") for item in value]
        return value.decode(errors="replace") if isinstance(value, bytes) else value


def _constant(tensor: Tensor) -> Known:
    return Known(tensor, is_shape=tensor.size <= SMALL)


def _check_type(declared: TypeProto) -> None:
    kind = declared.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        _check_type(getattr(declared, kind).elem_type)
    elif kind not in ("tensor_type", None):
        raise Unsupported(f"type {kind.removesuffix('_type')}")
    elif declared.tensor_type.elem_type != TensorProto.UNDEFINED:
        dtype_of(declared.tensor_type.elem_type)


def _check_form(node: NodeProto, schema: OpSchema) -> None:
    given = {attribute.name for attribute in node.attribute}
    faults = [
        f"lacks the attribute {name}"
        for name, attribute in schema.attributes.items()
        if attribute.required and name not in given
    ]
    if not schema.min_input <= len(node.input) <= schema.max_input:
        faults.append(f"has {len(node.input)} inputs")
    if not schema.min_output <= len(node.output) <= schema.max_output:
        faults.append(f"has {len(node.output)} outputs")
    if faults:
        raise ExportproofError(
            f"{node.op_type} node {node.name} {' and '.join(faults)}. "
            "The file is not valid ONNX: export it again."
        )


def _is_shape_arithmetic(
    node: NodeProto, attributes: dict[str, Any], scope: ChainMap[str, Known]
) -> bool:
    if node.op_type in ("Shape", "Size"):
        return True
    # The TorchScript exporter builds the shape of each Expand from a ConstantOfShape.
    fill = attributes.get("value") if node.op_type == "ConstantOfShape" else None
    is_arithmetic = node.op_type in SHAPE_ARITHMETIC if fill is None else fill.dtype == mx.int64
    return is_arithmetic and all(scope[name].is_shape for name in node.input if name)


def _same_type(
    inputs: tuple[str, ...], schema: OpSchema, narrowed: tuple[int, ...] | None
) -> tuple[tuple[int, ...], ...]:
    groups, formals = defaultdict(list), schema.inputs
    for position in range(len(inputs)) if narrowed is None else narrowed:
        formal = formals[min(position, len(formals) - 1)]
        if inputs[position] and formal.is_homogeneous and not formal.type_str.startswith("tensor("):
            groups[formal.type_str].append(position)
    return tuple(tuple(group) for group in groups.values() if len(group) > 1)


def _detached(node: NodeProto) -> NodeProto:
    """A copy, as the original keeps the whole parsed file alive. A bulky one loses attributes."""
    if node.ByteSize() < 2**16:
        return deepcopy(node)
    copy = NodeProto(name=node.name, op_type=node.op_type, input=node.input, output=node.output)
    copy.metadata_props.extend(node.metadata_props)
    return copy


def _narrow_weights(constants: dict[str, Tensor], steps: list[GraphStep]) -> None:
    """Round once, at load, every constant that each of its readers would round."""
    exact = {
        name
        for step in steps
        if step.op_type != "Constant"
        for position, name in enumerate(step.inputs)
        if position not in (step.narrowed or ())
    }
    captured = {n for step in steps for graph in step.subgraphs.values() for n in graph.captures}
    exact |= {name for name in captured & constants.keys() if constants[name].size <= SMALL}
    for name in constants.keys() - exact:
        constants[name] = narrow(constants[name])
        mx.eval(constants[name])


def _store_by_column(constants: dict[str, Tensor], steps: list[GraphStep]) -> None:
    """Lay out as torch does each matrix that is only multiplied by: BLAS reads that faster."""
    factors, others = set[str](), set[str]()
    for step in steps:
        if step.op_type == "MatMul":
            others.add(step.inputs[0])
            factors.add(step.inputs[1])
        elif step.op_type != "Constant":
            others |= step.reads()
    for name in (factors - others) & constants.keys():
        if constants[name].ndim == 2 and len(constants[name]) > BAND:
            bands = mx.split(constants[name], list(range(BAND, len(constants[name]), BAND)))
            constants[name] = mx.concatenate([band.T for band in bands], 1).T
            mx.eval(constants[name])
