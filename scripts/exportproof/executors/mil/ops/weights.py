"""Quantised, palettised and sparse weights. These ops run once, at load."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from exportproof.executors.mil.kernels import moving_op, op
from exportproof.executors.mil.ops.quantisation import dequantize


def _unpack(packed: Tensor, bits: int, shape: Sequence[int]) -> Tensor:
    """iOS16 stores small numbers as one stream of bits, lowest first."""
    stream = np.unpackbits(packed.numpy(), count=math.prod(shape) * bits, bitorder="little")
    numbers = np.packbits(stream.reshape(-1, bits), axis=-1, bitorder="little")
    return torch.from_numpy(numbers).reshape(shape)


@moving_op
def constexpr_cast(source_val: Tensor, output_dtype: str) -> Tensor:
    return source_val


@op
def constexpr_affine_dequantize(
    quantized_data: Tensor, zero_point: Tensor, scale: Tensor, axis: int
) -> Tensor:
    return dequantize(quantized_data, scale, zero_point, axis)


@op
def constexpr_blockwise_shift_scale(
    data: Tensor, scale: Tensor, offset: Tensor | None = None
) -> Tensor:
    # Split every axis in two, [blocks, block size], so that a block's scale broadcasts over it.
    pairs = zip(data.shape, scale.shape, strict=True)
    blocks = data.reshape([part for size, count in pairs for part in (count, size // count)])
    per_block = [part for count in scale.shape for part in (count, 1)]
    if offset is not None:
        blocks = blocks - offset.reshape(per_block)
    return (blocks * scale.reshape(per_block)).reshape(data.shape)


@moving_op
def constexpr_lut_to_dense(
    indices: Tensor, lut: Tensor, shape: Sequence[int] | None = None, vector_axis: int = 0
) -> Tensor:
    if shape is not None:  # iOS16: one table, and packed indices
        return lut[_unpack(indices, len(lut).bit_length() - 1, shape).long()]
    tables = [
        (torch.arange(size) // (size // count)).reshape(-1, *[1] * (indices.ndim - 1 - axis))
        for axis, (size, count) in enumerate(zip(indices.shape, lut.shape[:-2], strict=True))
    ]
    axis = vector_axis % indices.ndim
    return lut[(*tables, indices.long())].movedim(-1, axis + 1).flatten(axis, axis + 1)


@moving_op
def constexpr_sparse_to_dense(
    nonzero_data: Tensor, mask: Tensor, shape: Sequence[int] | None = None
) -> Tensor:
    kept = (mask if shape is None else _unpack(mask, 1, shape)).bool()
    return nonzero_data.new_zeros(kept.shape).masked_scatter_(kept, nonzero_data)


@moving_op
def constexpr_lut_to_sparse(
    indices_mask: Tensor, indices_nonzero_data: Tensor, lut: Tensor, vector_axis: int = 0
) -> tuple[Tensor, Tensor]:
    indices = constexpr_sparse_to_dense(indices_nonzero_data, indices_mask)
    mask = indices_mask.repeat_interleave(lut.shape[-1], vector_axis)
    return mask, constexpr_lut_to_dense(indices, lut, vector_axis=vector_axis)[mask.bool()]


@op
def constexpr_sparse_blockwise_shift_scale(
    data_mask: Tensor, nonzero_data: Tensor, scale: Tensor, offset: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    data = constexpr_sparse_to_dense(nonzero_data, data_mask)
    return data_mask, constexpr_blockwise_shift_scale(data, scale, offset)[data_mask.bool()]
