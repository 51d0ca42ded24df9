"""Ops that move elements without looking at them."""

import math
from itertools import accumulate
from typing import Literal

import mlx.core as mx
import numpy as np

from exportproof.executors.onnx_mlx.ops.table import Flag, op
from exportproof.executors.onnx_mlx.refusals import Training
from exportproof.executors.onnx_mlx.tensors import Ints, Tensor, Value, axis_of, number, numbers


@op("Identity")
def identity(input: Value) -> Value:
    return input


@op("Dropout", since=7)
def dropout(
    data: Tensor,
    ratio: Tensor | float | None = None,
    training_mode: Tensor | None = None,
    *,
    seed: int = 0,
    opset: int,
) -> tuple[Tensor, Tensor]:
    if training_mode is not None and number(training_mode) and (ratio is None or number(ratio)):
        raise Training
    return data, mx.ones(data.shape, mx.bool_ if opset >= 10 else data.dtype)


@op("Shape")
def shape_of(data: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return mx.array(data.shape[start:end], mx.int64)


@op("Size")
def size_of(data: Tensor) -> Tensor:
    return mx.array(data.size, mx.int64)


@op("Reshape", since=5)
def reshape(data: Tensor, shape: Tensor, *, allowzero: Flag = 0) -> Tensor:
    sizes = numbers(shape)
    if not allowzero:
        sizes = [size or data.shape[axis] for axis, size in enumerate(sizes)]
    return data.reshape(sizes)


@op("Flatten")
def flatten(input: Tensor, *, axis: int = 1) -> Tensor:
    return input.reshape(math.prod(input.shape[:axis]), math.prod(input.shape[axis:]))


@op("Squeeze")
def squeeze(data: Tensor, axes: Ints | None = None) -> Tensor:
    return data.squeeze() if axes is None else data.squeeze(numbers(axes))


@op("Unsqueeze")
def unsqueeze(data: Tensor, axes: Ints) -> Tensor:
    return mx.expand_dims(data, numbers(axes))


@op("Transpose")
def transpose(data: Tensor, *, perm: list[int] | None = None) -> Tensor:
    return mx.transpose(data, perm)


@op("Expand")
def expand(input: Tensor, shape: Tensor) -> Tensor:
    return mx.broadcast_to(input, np.broadcast_shapes(input.shape, tuple(numbers(shape))))


@op("Tile", since=6)
def tile(input: Tensor, repeats: Tensor) -> Tensor:
    if repeats.size != input.ndim:
        raise ValueError(f"it has {repeats.size} repeats for {input.ndim} axes")
    return mx.tile(input, numbers(repeats))


@op("Concat", since=4)
def concat(*inputs: Tensor, axis: int) -> Tensor:
    # torch.cat skips an empty tensor whatever its shape, and exporters keep such operands.
    return mx.concatenate([x for x in inputs if x.shape != (0,)] or list(inputs), axis)


def cut(input: Tensor, sizes: list[int], axis: int) -> list[Tensor]:
    axis = axis_of(axis, input.ndim)
    if sum(sizes) != input.shape[axis] or min(sizes, default=0) < 0:
        raise ValueError(f"parts of {sizes} do not make up an axis of {input.shape[axis]}")
    before = (slice(None),) * axis
    ends = zip(sizes, accumulate(sizes), strict=True)
    return [input[(*before, slice(end - size, end))] for size, end in ends]


@op("Split", since=2)
def split(
    input: Tensor,
    split: Ints | None = None,
    *,
    axis: int = 0,
    num_outputs: int = 0,
    output_count: int,
) -> tuple[Tensor, ...]:
    if split is None:
        length, parts = input.shape[axis], num_outputs or output_count
        size = math.ceil(length / parts) if num_outputs else length // parts
        split = [min(size, max(length - part * size, 0)) for part in range(parts)]
    return tuple(cut(input, numbers(split), axis))


@op("Slice")
def slice_of(
    data: Tensor, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None
) -> Tensor:
    firsts = numbers(starts)
    window = [slice(None)] * data.ndim
    for axis, start, end, step in zip(
        range(len(firsts)) if axes is None else numbers(axes),
        firsts,
        numbers(ends),
        [1] * len(firsts) if steps is None else numbers(steps),
        strict=True,
    ):
        size = data.shape[axis]
        # Going backwards, ONNX clamps a start before the axis to 0; Python makes it empty.
        kept = range(size)[max(start, -size) : end : step]
        if len(kept) <= 1:  # which also keeps a huge step out of MLX's 32-bit arguments
            window[axis] = slice(kept[0], kept[0] + 1) if kept else slice(0, 0)
        else:
            window[axis] = slice(kept.start, kept.stop if kept.stop >= 0 else None, step)
    return data[tuple(window)]


@op("Pad", since=2)
def pad(
    data: Tensor,
    pads: Ints,
    constant_value: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
    value: float = 0,
) -> Tensor:
    chosen = range(data.ndim) if axes is None else [axis_of(a, data.ndim) for a in numbers(axes)]
    amounts = numbers(pads)
    margins = [(0, 0)] * data.ndim
    for axis, low, high in zip(chosen, amounts[: len(chosen)], amounts[len(chosen) :], strict=True):
        margins[axis] = (low, high)
    if mode == "constant":
        fill = mx.array(value) if constant_value is None else constant_value.reshape(())
        return with_margins(data, margins, fill.astype(data.dtype))
    data = with_margins(data, [(min(low, 0), min(high, 0)) for low, high in margins])
    for axis, (low, high) in enumerate(margins):
        if low > 0 or high > 0:
            places = np.pad(np.arange(data.shape[axis]), (max(low, 0), max(high, 0)), mode)
            data = mx.take(data, mx.array(places), axis)
    return data


def with_margins(data: Tensor, margins: list[tuple[int, int]], fill: Tensor | float = 0) -> Tensor:
    """Pad both ends of each axis. A negative margin crops."""
    window = []
    for size, (low, high) in zip(data.shape, margins, strict=True):
        if low + size + high < 0:
            raise ValueError(f"pads of {low} and {high} take more than an axis of {size}")
        window.append(slice(max(-low, 0), max(-low, 0) + low + size + high))
    widths = [(max(low, 0), max(high, 0)) for low, high in margins]
    if any(map(any, widths)):
        data = mx.pad(data, widths, constant_values=fill)
    return data[tuple(window)]


@op("Trilu")
def trilu(input: Tensor, k: Tensor | None = None, *, upper: Flag = 1) -> Tensor:
    rows, columns = input.shape[-2:]
    diagonal = 0 if k is None else max(-rows, min(number(k), columns))
    return mx.triu(input, diagonal) if upper else mx.tril(input, diagonal)


@op("DepthToSpace")
def depth_to_space(input: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    batch, _, height, width = input.shape
    if mode == "DCR":
        blocks = mx.unflatten(input, 1, (blocksize, blocksize, -1)).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = mx.unflatten(input, 1, (-1, blocksize, blocksize)).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(batch, -1, height * blocksize, width * blocksize)


@op("SpaceToDepth")
def space_to_depth(input: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    blocks = mx.unflatten(mx.unflatten(input, 3, (-1, blocksize)), 2, (-1, blocksize))
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return mx.flatten(blocks.transpose(order), 1, 3)
