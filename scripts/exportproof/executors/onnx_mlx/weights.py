"""Read a stored tensor into MLX, from the model itself or from a file beside it."""

import math
from pathlib import Path, PurePath

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from exportproof.arrays import Array
from exportproof.errors import ExportproofError
from exportproof.executors.onnx_mlx.tensors import Tensor, dtype_of, from_numpy
from exportproof.formats.onnx.graphs import external_entries

NIBBLES = {TensorProto.INT4: "int4", TensorProto.UINT4: "uint4"}


def read_nibbles(proto: TensorProto, folder: Path | None) -> Tensor:
    """A tensor of 4-bit integers, as int8: MLX has no narrower type."""
    if proto.data_location == TensorProto.EXTERNAL:
        size = (math.prod(proto.dims) + 1) // 2
        packed = _map_external(proto, folder, np.dtype(np.uint8), (size,))
        proto = TensorProto(data_type=proto.data_type, dims=proto.dims, raw_data=packed.tobytes())
    return from_numpy(numpy_helper.to_array(proto).astype(np.int8))


def read_tensor(proto: TensorProto, folder: Path | None) -> Tensor:
    dtype_of(proto.data_type)
    if proto.data_location == TensorProto.EXTERNAL:
        dtype = helper.tensor_dtype_to_np_dtype(proto.data_type)
        return from_numpy(_map_external(proto, folder, dtype, tuple(proto.dims)))
    return from_numpy(numpy_helper.to_array(proto))


def _map_external(
    proto: TensorProto, folder: Path | None, dtype: np.dtype, shape: tuple[int, ...]
) -> Array:
    # onnx's own reader would keep a second copy in the proto. It also rejects links, which both
    # our store and the Hub's cache are made of.
    entries = external_entries(proto)
    location = PurePath(entries.get("location", ""))
    place = f"Tensor {proto.name} is stored in {location}"
    if folder is None:
        raise ExportproofError(f"{place}, which a model in memory cannot find. Pass its path.")
    if location.is_absolute() or ".." in location.parts:
        raise ExportproofError(f"{place}, outside the model's folder. Save the two together.")
    path = folder / location
    if not path.is_file():
        raise ExportproofError(f"{place}, which is missing. Put it beside the model.")
    offset, size = int(entries.get("offset", 0)), math.prod(shape) * dtype.itemsize
    if int(entries.get("length", size)) != size or not 0 <= offset <= path.stat().st_size - size:
        raise ExportproofError(f"{place}, which lacks its {size} bytes. Copy that file again.")
    if size == 0:
        return np.empty(shape, dtype)
    return np.memmap(path, dtype, "r", offset, math.prod(shape)).reshape(shape)
