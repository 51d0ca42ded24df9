"""Element types, and the crossings between ONNX, numpy and MLX."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import mlx.core as mx
import numpy as np
from onnx import TensorProto, helper

from exportproof.arrays import Array
from exportproof.executors.onnx_mlx.refusals import Unsupported

Tensor: TypeAlias = mx.array
Value: TypeAlias = Any  # a tensor, a list of tensors (a sequence) or None (an empty optional)
Ints: TypeAlias = Tensor | Sequence[int]  # an input in newer opsets, an attribute in older ones

DTYPES: dict[int, mx.Dtype] = {
    TensorProto.BOOL: mx.bool_,
    TensorProto.INT8: mx.int8,
    TensorProto.INT16: mx.int16,
    TensorProto.INT32: mx.int32,
    TensorProto.INT64: mx.int64,
    TensorProto.UINT8: mx.uint8,
    TensorProto.UINT16: mx.uint16,
    TensorProto.UINT32: mx.uint32,
    TensorProto.UINT64: mx.uint64,
    TensorProto.FLOAT16: mx.float16,
    TensorProto.BFLOAT16: mx.bfloat16,
    TensorProto.FLOAT: mx.float32,
    TensorProto.DOUBLE: mx.float64,
}
HALVES = (mx.float16, mx.bfloat16)
BFLOAT16 = helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16)


def dtype_of(element_type: int) -> mx.Dtype:
    if element_type in DTYPES:
        return DTYPES[element_type]
    known = element_type in TensorProto.DataType.values()
    name = TensorProto.DataType.Name(element_type).lower() if known else element_type
    raise Unsupported(f"type {name}")


def type_name(dtype: mx.Dtype) -> str:
    return str(dtype).rpartition(".")[2]


def from_numpy(array: Array) -> Tensor:
    array = np.asarray(array, order="C")
    if array.dtype == BFLOAT16:
        return mx.array(array.astype(np.float32)).astype(mx.bfloat16)
    # Left to itself, MLX turns float64 into float32.
    return mx.array(array, dtype=mx.float64 if array.dtype == np.float64 else None)


def to_numpy(value: Value) -> Any:
    if not isinstance(value, Tensor):
        return None if value is None else [to_numpy(item) for item in value]
    if value.dtype == mx.bfloat16:
        return np.array(value.astype(mx.float32)).astype(BFLOAT16)
    return np.array(value, order="C")


def numbers(value: Tensor | Sequence[float]) -> list[Any]:
    """A few settings, such as a shape, read back to the host."""
    return to_numpy(value).ravel().tolist() if isinstance(value, Tensor) else list(value)


def number(value: Tensor | float) -> Any:
    return value.item() if isinstance(value, Tensor) else value


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def is_float(tensor: Tensor) -> bool:
    return mx.issubdtype(tensor.dtype, mx.floating)


def lowest(dtype: mx.Dtype) -> Tensor:
    if dtype == mx.bool_:
        return mx.array(False)
    return mx.array(-np.inf if mx.issubdtype(dtype, mx.floating) else mx.iinfo(dtype).min, dtype)


def on_cpu() -> bool:
    return mx.default_device() == mx.cpu


def widen(value: Value) -> Value:
    if isinstance(value, Tensor) and value.dtype in HALVES:
        return value.astype(mx.float32)
    return value


def narrow(value: Value) -> Value:
    """FP32 to FP16. Large values overflow, as they would in any FP16 port."""
    if not isinstance(value, Tensor) or value.dtype != mx.float32:
        return value
    # Masks use finfo.min to say "the lowest finite value", and as -inf it would make 0 * mask NaN.
    half = value.astype(mx.float16)
    for sign in (1, -1):
        is_limit = value == sign * mx.finfo(mx.float32).max
        half = mx.where(is_limit, sign * mx.finfo(mx.float16).max, half)
    return half
