"""Ops that reshape, join, split, repeat or pad."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from exportproof.executors.mil.kernels import moving_op, op
from exportproof.executors.mil.rejections import check_squeeze


@moving_op
def identity(x: Tensor) -> Tensor:
    return x


@moving_op
def reshape(x: Tensor, shape: Sequence[int]) -> Tensor:
    # A 0 copies the input's size, with axes matched from the right.
    sizes = [1] * len(shape) + list(x.shape)
    return x.reshape([int(size) or sizes[axis - len(shape)] for axis, size in enumerate(shape)])


@moving_op
def reshape_like(
    x: Tensor,
    ref_tensors: list[Tensor],
    begins: Sequence[int],
    ends: Sequence[int],
    end_masks: Sequence[bool],
) -> Tensor:
    parts = zip(ref_tensors, begins, ends, end_masks, strict=True)
    return x.reshape(
        [
            size
            for ref, begin, end, rest in parts
            for size in ref.shape[begin : None if rest else end]
        ]
    )


@moving_op
def flatten2d(x: Tensor, axis: int = 1) -> Tensor:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@moving_op
def expand_dims(x: Tensor, axes: Sequence[int]) -> Tensor:
    rank = x.ndim + len(axes)
    for axis in sorted(axis % rank for axis in axes):
        x = x.unsqueeze(axis)
    return x


@moving_op
def squeeze(x: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    check_squeeze(x.shape, axes or ())
    return x.squeeze() if axes is None else x.squeeze(tuple(axes))


@moving_op
def transpose(x: Tensor, perm: Sequence[int]) -> Tensor:
    return x.permute(list(perm))


@op
def reverse(x: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    return x.flip(list(range(x.ndim) if axes is None else axes))


@op
def reverse_sequence(x: Tensor, lengths: Tensor, seq_axis: int = 0, batch_axis: int = 0) -> Tensor:
    rows = x.movedim((batch_axis, seq_axis), (0, 1))
    steps, lengths = torch.arange(rows.shape[1]), lengths[:, None]
    source = torch.where(steps < lengths, lengths - 1 - steps, steps)
    return rows[torch.arange(len(rows))[:, None], source].movedim((0, 1), (batch_axis, seq_axis))


@op
def concat(values: list[Tensor], axis: int, interleave: bool = False) -> Tensor:
    values = [torch.atleast_1d(value) for value in values]
    if not interleave:
        return torch.cat(values, axis)
    axis %= values[0].ndim
    return torch.stack(values, axis + 1).flatten(axis, axis + 1)


@op
def stack(values: list[Tensor], axis: int) -> Tensor:
    return torch.stack(values, axis)


@moving_op
def split(
    x: Tensor, axis: int, num_splits: int = 1, split_sizes: Sequence[int] | None = None
) -> tuple[Tensor, ...]:
    return tuple(
        x.split_with_sizes(split_sizes or [x.shape[axis] // num_splits] * num_splits, axis)
    )


@moving_op
def tile(x: Tensor, reps: Sequence[int]) -> Tensor:
    return x.tile(reps)


@op
def pad(
    x: Tensor,
    pad: Sequence[int],
    mode: Literal["constant", "reflect", "replicate"] = "constant",
    constant_val: float = 0.0,
) -> Tensor:
    pairs = list(zip(pad[::2], pad[1::2], strict=True))
    if mode == "constant":
        return F.pad(x, [amount for pair in pairs[::-1] for amount in pair], value=constant_val)
    # torch reflects and replicates only at some ranks, so let numpy pad the positions.
    for axis, pair in enumerate(pairs, x.ndim - len(pairs)):
        if any(pair):
            source = np.pad(
                np.arange(x.shape[axis]), pair, "reflect" if mode == "reflect" else "edge"
            )
            x = x.index_select(axis, torch.from_numpy(source))
    return x


@moving_op
def sliding_windows(x: Tensor, axis: int, size: int, stride: int = 1) -> Tensor:
    return x.unfold(axis, size, stride).movedim(-1, axis % x.ndim + 1)


@moving_op
def pixel_shuffle(x: Tensor, upscale_factor: int) -> Tensor:
    return F.pixel_shuffle(x, upscale_factor)


@moving_op
def pixel_unshuffle(x: Tensor, downscale_factor: int) -> Tensor:
    return F.pixel_unshuffle(x, downscale_factor)


@moving_op
def depth_to_space(x: Tensor, block_size: int) -> Tensor:
    blocks = x.unflatten(1, (block_size**2, -1))
    return F.pixel_shuffle(blocks.transpose(1, 2).flatten(1, 2), block_size)


@moving_op
def space_to_depth(x: Tensor, block_size: int) -> Tensor:
    blocks = F.pixel_unshuffle(x, block_size).unflatten(1, (-1, block_size**2))
    return blocks.transpose(1, 2).flatten(1, 2)


@op
def space_to_batch(
    x: Tensor, block_shape: Sequence[int], paddings: Sequence[Sequence[int]]
) -> Tensor:
    x = pad(x, [amount for pair in paddings for amount in pair])
    for axis, block in reversed(list(enumerate(block_shape, 2))):
        x = x.unflatten(axis, (-1, block)).movedim(axis + 1, 0).flatten(0, 1)
    return x


@op
def batch_to_space(x: Tensor, block_shape: Sequence[int], crops: Sequence[Sequence[int]]) -> Tensor:
    for axis, block in enumerate(block_shape, 2):
        x = x.unflatten(0, (block, -1)).movedim(0, axis + 1).flatten(axis, axis + 1)
    return pad(x, [-amount for pair in crops for amount in pair])
