"""What ggml demands of a file before it opens it, beyond what the gguf package does."""

from collections.abc import Iterator

import gguf

from exportproof.formats.findings import listing
from exportproof.records.artifacts import Finding

MAX_NAME_BYTES = 63  # GGML_MAX_NAME, less the closing NUL
MAX_DIMENSIONS = 4


def refusals(reader: gguf.GGUFReader) -> list[Finding]:
    """Why ggml cannot open it. The reader itself refuses repeats, unknown types and bad blocks."""
    return [Finding("fail", f"ggml cannot open the file: {fault}") for fault in _faults(reader)]


def _faults(reader: gguf.GGUFReader) -> Iterator[str]:
    if reader.endianess == gguf.GGUFEndian.BIG:
        yield "it is big-endian. Write it little-endian, unless it is meant for such a machine."
    sizes = {tensor.name: len(tensor.name.encode()) for tensor in reader.tensors}
    if long := [f"{name} ({size})" for name, size in sizes.items() if size > MAX_NAME_BYTES]:
        yield (
            f"a tensor's name may have {MAX_NAME_BYTES} bytes, and these have more: "
            f"{listing(long)}. Give the source's modules shorter names, and write it again."
        )
    if ended := [repr(name) for name in sizes if "\0" in name]:
        yield f"a NUL byte cuts short the name of {listing(ended)}. Rename it."
    if high := [tensor.name for tensor in reader.tensors if len(tensor.shape) > MAX_DIMENSIONS]:
        yield (
            f"a tensor may have {MAX_DIMENSIONS} dimensions, and these have more: {listing(high)}. "
            "Have the source store them with fewer, and reshape them in forward()."
        )
    arrays = [gguf.GGUFValueType.ARRAY] * 2
    if nested := [name for name, field in reader.fields.items() if field.types[:2] == arrays]:
        yield f"it has an array of arrays under {listing(nested)}. Flatten it, or store it as text."
    if misplaced := _first_misplaced(reader):
        yield (
            f"the data of {misplaced} does not follow that of the tensor listed before it. "
            "Write the file with the gguf package."
        )


def _first_misplaced(reader: gguf.GGUFReader) -> str | None:
    offset = int(reader.data_offset)
    for tensor in reader.tensors:
        if tensor.data_offset != offset:
            return tensor.name
        offset += gguf.GGUFWriter.ggml_pad(int(tensor.n_bytes), int(reader.alignment))
    return None
