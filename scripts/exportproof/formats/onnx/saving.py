"""Write a graph to `model.onnx`, with its weights inside the file wherever they fit."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx_ir as ir
import torch
from onnx import GraphProto, ModelProto, TensorProto

INLINE_LIMIT = 2**31 - 2**26  # protobuf's 2 GB, less room for the graph itself


def save(model: ir.Model, path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    parts = (model.graph, *model.graph.subgraphs())
    if sum(tensor.nbytes for part in parts for _, tensor in _weights(part)) > INLINE_LIMIT:
        ir.save(model, path, external_data=f"{path.name}.data")
    else:
        with path.open("wb") as file:
            file.writelines(_pieces(model))
    return path


def _pieces(model: ir.Model) -> Iterator[bytes | memoryview]:
    """The file's bytes, a weight at a time. `ir.save` would copy all weights twice over."""
    weights = dict(_weights(model.graph))
    taken = {name: model.graph.initializers.pop(name) for name in weights}
    try:
        proto = ir.to_proto(model)
    finally:
        model.graph.initializers.update(taken)
    graph = proto.graph.SerializeToString()
    proto.ClearField("graph")

    headers = [_header(name, tensor) for name, tensor in weights.items()]
    size = len(graph) + sum(map(len, headers)) + sum(t.nbytes for t in weights.values())
    yield proto.SerializeToString() + _field(ModelProto.GRAPH_FIELD_NUMBER, size) + graph
    for header, tensor in zip(headers, weights.values(), strict=True):
        yield header
        yield _data(tensor)


def _data(tensor: ir.TensorProtocol) -> bytes | memoryview:
    """Most weights are transposed views, which torch copies several times faster than numpy."""
    raw = tensor.raw
    if isinstance(raw, np.ndarray) and raw.dtype == "<f4" and raw.ndim == 2 and raw.flags.fnc:
        return torch.from_numpy(raw).contiguous().numpy().data
    return tensor.tobytes()


def _weights(graph: ir.Graph) -> Iterator[tuple[str, ir.TensorProtocol]]:
    for name, value in graph.initializers.items():
        if value.const_value is not None and value.const_value.dtype != ir.DataType.STRING:
            yield name, value.const_value


def _header(name: str, tensor: ir.TensorProtocol) -> bytes:
    """An initializer, up to where its data begins."""
    described = TensorProto(name=name, data_type=tensor.dtype.value, dims=tensor.shape.numpy())
    start = described.SerializeToString() + _field(TensorProto.RAW_DATA_FIELD_NUMBER, tensor.nbytes)
    return _field(GraphProto.INITIALIZER_FIELD_NUMBER, len(start) + tensor.nbytes) + start


def _field(number: int, size: int) -> bytes:
    """What protobuf puts before `size` bytes of a nested message, or of raw data."""
    return _varint(number << 3 | 2) + _varint(size)


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
