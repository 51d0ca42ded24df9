"""Parse an ONNX file without the weights that are inside it.

Protobuf would copy each weight three times, and hold the file twice over. Here a large one is
described as external data, at its place in the model's own file, and is read when it is needed.
"""

import mmap
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, TensorProto

LARGE = 2**16  # bytes
VARINT, SIZED, FIXED_BYTES = 0, 2, {1: 8, 5: 4}  # protobuf's wire types


def parse(path: Path) -> ModelProto | None:
    """None for a file that is not plainly a protobuf."""
    with (
        suppress(OSError, ValueError, LookupError, DecodeError),
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        rest, found = _split(data, range(len(data)), ModelProto.GRAPH_FIELD_NUMBER)
        model = ModelProto.FromString(rest)
        for graph in found:
            rest, tensors = _split(data, graph, GraphProto.INITIALIZER_FIELD_NUMBER)
            model.graph.MergeFromString(rest)
            model.graph.initializer.extend(_tensor(data, span, path.name) for span in tensors)
        return model
    return None


def _tensor(data: mmap.mmap, span: range, location: str) -> TensorProto:
    rest, raw = _split(data, span, TensorProto.RAW_DATA_FIELD_NUMBER)
    tensor = TensorProto.FromString(rest)
    if raw and len(raw[-1]) >= LARGE and tensor.data_location != TensorProto.EXTERNAL:
        tensor.data_location = TensorProto.EXTERNAL
        entries = {"location": location, "offset": raw[-1].start, "length": len(raw[-1])}
        for key, value in entries.items():
            tensor.external_data.add(key=key, value=str(value))
        return tensor
    return TensorProto.FromString(data[span.start : span.stop])


def _split(data: mmap.mmap, message: range, number: int) -> tuple[bytes, list[range]]:
    """A message without one of its fields, and where each value of that field lies."""
    rest, values = [], []
    for key, start, value in _fields(data, message):
        if key == (number, SIZED):
            values.append(value)
        else:
            rest.append(data[start : value.stop])
    return b"".join(rest), values


def _fields(data: mmap.mmap, message: range) -> Iterator[tuple[tuple[int, int], int, range]]:
    """Each field's number and wire type, where it starts, and where its value lies."""
    start = message.start
    while start < message.stop:
        key, at = _varint(data, start)
        number, kind = divmod(key, 8)
        if kind == SIZED:
            size, at = _varint(data, at)
        else:
            size = _varint(data, at)[1] - at if kind == VARINT else FIXED_BYTES[kind]
        if at + size > message.stop:
            raise ValueError("A field is cut short.")
        yield (number, kind), start, range(at, at + size)
        start = at + size


def _varint(data: mmap.mmap, start: int) -> tuple[int, int]:
    """The number that starts here, and where it ends."""
    value = 0
    for index, byte in enumerate(data[start : start + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, start + index + 1
    raise ValueError("A number is cut short.")
