"""An ONNX file's values, from onnxruntime with its optimiser off, or from the row's own runtime."""

import ast
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx
import onnx.inliner
import onnxruntime as ort
from onnx import NodeProto, TensorProto, helper, numpy_helper

from exportproof.arrays import Array, Arrays
from exportproof.backends.loading import read_inputs
from exportproof.diagnose.trace import Node, Trace, Values
from exportproof.formats.onnx import graphs
from exportproof.formats.onnx.provenance import source_module
from exportproof.formats.onnx.tensors import bytes_of, values_of
from exportproof.workers.launcher import Launcher

NODES_AT_ONCE = 16  # a session holds all its outputs in memory


def trace(row: Launcher, file: Path, values: Values, timeout: float) -> Trace:
    found = OnnxTrace(Path(row.port.path), read_inputs(file, row.feeds()), values)
    found.stands_in = row.backend.options["provider"] != "cpu"
    found.run()
    return found


class OnnxTrace(Trace):
    """An ONNX file's nodes. `run` fills in their values, unless a worker has."""

    where = "on onnxruntime's CPU provider"

    def __init__(self, path: Path, inputs: Arrays, values: Values):
        self._path, self._model = path, graphs.read(path)
        if self._model.functions:
            self._model = onnx.inliner.inline_local_functions(self._model)
        graph = self._model.graph
        _open_chosen_branches(graph, inputs)
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        self._protos: list[NodeProto] = []
        needed = graphs.needed(graph)
        for proto in graph.node:
            if proto.op_type == "Constant" and proto.attribute[0].name == "value":
                self._constants[proto.output[0]] = proto.attribute[0].t
            elif needed.intersection(proto.output):
                self._protos.append(proto)
        nodes = []
        for index, proto in enumerate(self._protos):
            reads = (name for reader in graphs.nested([proto]) for name in reader.input if name)
            outputs = tuple(filter(None, proto.output))
            name = proto.name or outputs[0]
            nodes.append(Node(index, name, proto.op_type, tuple(reads), outputs, _scope(proto)))
        super().__init__(nodes, inputs, (value.name for value in graph.output), values)
        for name, array in inputs.items():
            values[name] = array

    def run(self) -> None:
        for start in range(0, len(self.nodes), NODES_AT_ONCE):
            part = self.nodes[start : start + NODES_AT_ONCE]
            names = [name for node in part for name in node.outputs]
            for name, value in zip(names, self._run(part, names, widened=False), strict=True):
                self.values[name] = value

    def constant(self, name: str) -> Array | None:
        tensor = self._constants.get(name)
        return None if tensor is None else values_of(tensor, self._path)

    def in_fp32(self, nodes: Sequence[Node], wanted: str) -> Array:
        if not any(wanted in node.outputs for node in nodes):
            return self.values[wanted]
        return self._run(nodes, [wanted], widened=True)[0]

    def _run(self, nodes: Sequence[Node], wanted: Sequence[str], widened: bool) -> list[Array]:
        nodes = self._with_makers_of_unkept_values(nodes)
        made = {name for node in nodes for name in node.outputs}
        reads = dict.fromkeys(name for node in nodes for name in node.inputs if name not in made)
        feed = {name: self.values[name] for name in reads if self._is_kept(name)}
        if widened:
            feed = {
                n: a.astype(np.float32) if a.dtype == np.float16 else a for n, a in feed.items()
            }
        graph = helper.make_graph(
            [self._protos[node.index] for node in nodes],
            "part",
            [
                helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
                for n, a in feed.items()
            ],
            [onnx.ValueInfoProto(name=name) for name in wanted],
        )
        for name in reads.keys() & self._constants.keys():
            graph.initializer.append(self._constants[name])
            graph.initializer[-1].name = name
        part = helper.make_model(
            graph, opset_imports=self._model.opset_import, ir_version=max(self._model.ir_version, 4)
        )
        for _, tensor in graphs.all_tensors(part):
            self._embed(tensor)
        if widened:
            _widen(part)
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        options.enable_cpu_mem_arena = False
        ort.set_seed(0)  # of a dropout that was left live
        session = ort.InferenceSession(part.SerializeToString(), options, ["CPUExecutionProvider"])
        return list(session.run(list(wanted), {n: np.array(a, order="C") for n, a in feed.items()}))

    def _is_kept(self, name: str) -> bool:
        return name not in self._constants and name in self.values

    def _with_makers_of_unkept_values(self, nodes: Sequence[Node]) -> list[Node]:
        """A sequence is not kept, and nor is what a runtime works out while it loads."""
        found, waiting = set(nodes), list(nodes)
        while waiting:
            for name in waiting.pop().inputs:
                maker = self.producers.get(name)
                if maker is not None and maker not in found and name not in self.values:
                    found.add(maker)
                    waiting.append(maker)
        return sorted(found, key=lambda node: node.index)

    def _embed(self, tensor: TensorProto) -> None:
        if tensor.data_location == TensorProto.EXTERNAL:
            tensor.raw_data = bytes_of(tensor, self._path).tobytes()
            tensor.data_location = TensorProto.DEFAULT
            del tensor.external_data[:]


def _open_chosen_branches(graph: onnx.GraphProto, inputs: Arrays) -> None:
    """A merged decoder is one `If` on an input, which would hide all its values."""
    nodes = []
    for node in graph.node:
        if node.op_type != "If" or node.input[0] not in inputs:
            nodes.append(node)
            continue
        taken = "then_branch" if inputs[node.input[0]].item() else "else_branch"
        branch = helper.get_node_attr_value(node, taken)
        graph.initializer.extend(branch.initializer)
        names = zip((value.name for value in branch.output), node.output, strict=True)
        nodes += [
            *branch.node,
            *(helper.make_node("Identity", [a], [b]) for a, b in names if a != b),
        ]
    del graph.node[:]
    graph.node.extend(nodes)


def _scope(proto: NodeProto) -> tuple[str, ...] | None:
    """From our own export, dynamo's metadata, or a name like /encoder/layer.0/attention/MatMul."""
    if (module := source_module(proto)) is not None:
        return (module,)
    for entry in proto.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes":
            try:
                return tuple(map(str, ast.literal_eval(entry.value)[:-1][-1:]))
            except (ValueError, SyntaxError, TypeError):
                return None
    return tuple(proto.name.split("/")[1:-1]) if proto.name.startswith("/") else None


def _widen(part: onnx.ModelProto) -> None:
    for _, tensor in graphs.all_tensors(part):
        if tensor.data_type == TensorProto.FLOAT16:
            wide = numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(wide, tensor.name))
    for attribute in _type_attributes(part):
        if attribute.i == TensorProto.FLOAT16:
            attribute.i = TensorProto.FLOAT


def _type_attributes(part: onnx.ModelProto) -> Iterator[onnx.AttributeProto]:
    for node in graphs.all_nodes(part):
        yield from (a for a in node.attribute if a.name in ("to", "dtype", "output_dtype"))
