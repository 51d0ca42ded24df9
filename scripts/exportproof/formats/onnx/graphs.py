"""Read an ONNX file, and walk every part of it: subgraphs and functions too."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto

from exportproof.errors import ExportproofError
from exportproof.formats.onnx.parsing import parse


def read(path: Path) -> onnx.ModelProto:
    """The model, with its large weights left on disk as external data: see `tensors`."""
    try:
        model = parse(path) or onnx.load(path, format="protobuf", load_external_data=False)
    except OSError as error:
        raise ExportproofError(f"{path.name} cannot be read: {error.strerror}.") from error
    except DecodeError:
        model = onnx.ModelProto()
    # Protobuf accepts an empty file, and many files of other kinds.
    if not (model.ir_version and model.opset_import and model.graph.output):
        raise ExportproofError(
            f"{path.name} is not an ONNX model: it is damaged, cut short or of another kind, "
            "such as a Git LFS pointer. Export or download it again."
        )
    return model


def is_custom(part: onnx.NodeProto | onnx.OperatorSetIdProto) -> bool:
    return part.domain not in ("", "ai.onnx")


def opset_of(model: onnx.ModelProto) -> int:
    return max((opset.version for opset in model.opset_import if not is_custom(opset)), default=0)


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def nested(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from nested(graph.node)


def all_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    yield from nested(model.graph.node)
    for function in model.functions:
        yield from nested(function.node)


def all_tensors(model: onnx.ModelProto) -> Iterator[tuple[str, TensorProto]]:
    """Every stored tensor, under the name of the value that it makes."""
    for graph in (model.graph, *(g for node in all_nodes(model) for g in subgraphs(node))):
        yield from ((tensor.name, tensor) for tensor in graph.initializer)
        for sparse in graph.sparse_initializer:
            yield from ((sparse.values.name, part) for part in (sparse.values, sparse.indices))
    for node in all_nodes(model):
        for attribute in node.attribute:
            sparse = attribute.sparse_tensor
            for tensor in (attribute.t, *attribute.tensors, sparse.values, sparse.indices):
                if tensor.data_type:
                    yield next(iter(node.output), node.name), tensor


def needed(graph: onnx.GraphProto) -> set[str]:
    """The values that the graph's outputs depend on, those of enclosing graphs included."""
    producers = {name: node for node in graph.node for name in node.output}
    found: set[str] = set()
    waiting = [value.name for value in graph.output]
    while waiting:
        name = waiting.pop()
        if name and name not in found:
            found.add(name)
            if (node := producers.get(name)) is not None:
                waiting += [*node.input, *(n for g in subgraphs(node) for n in needed(g))]
    return found
