"""A stored tensor's values, from the model itself or from a file beside it.

onnx's own reader keeps a second copy in the proto. It also refuses links, which both our store and
the Hub's cache are made of.
"""

import functools
import math
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from exportproof.arrays import Array
from exportproof.errors import ExportproofError, describe


@dataclass(frozen=True)
class Extent:
    """Where an external tensor's bytes are said to be."""

    file: str  # from the model's folder
    offset: int
    length: int  # 0 where it is not said


def extent_of(tensor: TensorProto, name: str, model: Path) -> Extent:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    is_inline = location == model.name  # as `graphs.read` has it, or a save over its own data
    # Judged by its text: in the Hub's cache every file is a link to another folder.
    # Windows' rules take both kinds of slash, and drive letters.
    place = PureWindowsPath(location)
    is_outside = not place.parts or place.anchor or ".." in place.parts or "\0" in location
    if is_outside and not is_inline:
        raise ExportproofError(
            f"{model.name}: the data of {name} is said to be in {location!r}, which is not "
            "inside the model's folder. Save the model with its data beside it."
        )
    offset, length = (entries.get(key) or "0" for key in ("offset", "length"))
    if not (offset.isdecimal() and length.isdecimal()):
        raise ExportproofError(
            f"{model.name} is damaged: the offset or length of {name} is not a number. "
            "Export or download it again."
        )
    return Extent(location if is_inline else place.as_posix(), int(offset), int(length))


def values_of(tensor: TensorProto, model: Path) -> Array:
    """Those of an external tensor are mapped, and read from the disk only as they are used."""
    try:
        if tensor.data_location != TensorProto.EXTERNAL:
            return numpy_helper.to_array(tensor)
        data, dtype = bytes_of(tensor, model), helper.tensor_dtype_to_np_dtype(tensor.data_type)
        if _bits(dtype) == 8 * dtype.itemsize:
            return data.view(dtype).reshape(tensor.dims)
        packed = TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=data.tobytes())
        return numpy_helper.to_array(packed)
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise _damaged(tensor, model, describe(error)) from error


def bytes_of(tensor: TensorProto, model: Path) -> Array:
    """An external tensor's `raw_data`."""
    extent = extent_of(tensor, tensor.name, model)
    bits = math.prod(tensor.dims) * _bits(helper.tensor_dtype_to_np_dtype(tensor.data_type))
    file, size = model.parent / extent.file, (bits + 7) // 8
    if not file.is_file():
        raise ExportproofError(
            f"Tensor {tensor.name} is stored in {extent.file}, which is missing. "
            "Put it beside the model."
        )
    if extent.length not in (0, size) or extent.offset + size > file.stat().st_size:
        raise _damaged(tensor, model, f"{extent.file} does not hold its {size:,} bytes")
    if size == 0:
        return np.empty(0, np.uint8)
    return np.asarray(np.memmap(file, np.uint8, "c", extent.offset, size))


@functools.cache
def _bits(dtype: np.dtype) -> int:
    """Of one value in a file, where those under a byte are packed."""
    return len(numpy_helper.from_array(np.zeros(8, dtype)).raw_data)


def _damaged(tensor: TensorProto, model: Path, cause: str) -> ExportproofError:
    return ExportproofError(
        f"{model.name} is damaged at the tensor {tensor.name} ({cause}). "
        "Export or download it again."
    )
