"""Read a stored tensor into MLX."""

from pathlib import Path

import numpy as np
from onnx import TensorProto

from exportproof.errors import ExportproofError
from exportproof.executors.onnx_mlx.tensors import Tensor, dtype_of, from_numpy
from exportproof.formats.onnx.tensors import values_of

NIBBLES = {TensorProto.INT4: "int4", TensorProto.UINT4: "uint4"}


def read_nibbles(proto: TensorProto, path: Path | None) -> Tensor:
    """A tensor of 4-bit integers, as int8: MLX has no narrower type."""
    return from_numpy(values_of(proto, _model_file(proto, path)).astype(np.int8))


def read_tensor(proto: TensorProto, path: Path | None) -> Tensor:
    dtype_of(proto.data_type)
    return from_numpy(values_of(proto, _model_file(proto, path)))


def _model_file(proto: TensorProto, path: Path | None) -> Path:
    if path is None and proto.data_location == TensorProto.EXTERNAL:
        raise ExportproofError(
            f"Tensor {proto.name} is stored in a file, which a model in memory cannot find. "
            "Pass its path."
        )
    return path or Path("The model")
