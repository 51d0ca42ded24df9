"""Read an ONNX file, and walk every part of it: subgraphs and functions too."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, numpy_helper

from exportproof.arrays import Array
from exportproof.errors import ExportproofError, describe
from exportproof.formats.onnx.parsing import parse


def read(path: Path) -> onnx.ModelProto:
    """The model, with its large weights left on disk as external data: see `values_of`."""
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


def external_entries(tensor: TensorProto) -> dict[str, str]:
    """Where a tensor's data is said to be: its location, offset and length, all unchecked."""
    return {entry.key: entry.value for entry in tensor.external_data}


def values_of(tensor: TensorProto, path: Path) -> Array:
    """A tensor's values. The caller has checked that an external one is in the model's folder."""
    try:
        if tensor.data_location != TensorProto.EXTERNAL:
            return numpy_helper.to_array(tensor)
        # onnx's own reader refuses links, which the Hub's cache and our store are made of.
        entries = external_entries(tensor)
        file, offset = path.parent / entries["location"], int(entries.get("offset") or 0)
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
        count = int(np.prod(tensor.dims))
        length = int(entries.get("length") or count * dtype.itemsize)
        if length == count * dtype.itemsize:
            return np.fromfile(file, dtype, count, offset=offset)
        packed = np.fromfile(file, np.uint8, length, offset=offset).tobytes()  # as 4-bit ones are
        inline = TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=packed)
        return numpy_helper.to_array(inline)
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise ExportproofError(
            f"{path.name} is damaged at the tensor {tensor.name} ({describe(error)}). "
            "Export or download it again."
        ) from error
