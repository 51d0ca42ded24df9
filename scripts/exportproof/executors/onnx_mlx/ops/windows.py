"""The sliding window that convolutions and pools share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Literal

import mlx.core as mx

from exportproof.executors.onnx_mlx.tensors import Tensor

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]


@dataclass(frozen=True)
class Window:
    """A kernel and how it slides. Every field has one entry per spatial axis."""

    kernel: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    pads: list[tuple[int, int]]

    @classmethod
    def over(
        cls,
        sizes: Sequence[int],
        kernel: Sequence[int],
        auto_pad: AutoPad,
        dilations: Sequence[int] | None,
        pads: Sequence[int] | None,
        strides: Sequence[int] | None,
    ) -> "Window":
        rank = len(sizes)
        strides, dilations = strides or [1] * rank, dilations or [1] * rank
        pads = pads if pads and auto_pad == "NOTSET" else [0] * 2 * rank
        lengths = {len(kernel), len(strides), len(dilations), len(pads) / 2}
        if lengths != {rank} or min(*kernel, *strides, *dilations) < 1 or min(pads) < 0:
            raise ValueError(f"its kernel, strides, dilations or pads do not suit {rank} axes")
        window = cls(kernel, strides, dilations, list(zip(pads[:rank], pads[rank:], strict=True)))
        if auto_pad.startswith("SAME"):
            for axis, (size, stride) in enumerate(zip(sizes, strides, strict=True)):
                needed = (math.ceil(size / stride) - 1) * stride + window.spans[axis] - size
                window.pads[axis] = share(max(needed, 0), auto_pad)
        return window

    @property
    def spans(self) -> list[int]:
        return [(size - 1) * gap + 1 for size, gap in zip(self.kernel, self.dilations, strict=True)]

    def counts(self, sizes: Sequence[int]) -> list[int]:
        """How many windows fit along each axis."""
        axes = zip(sizes, self.pads, self.spans, self.strides, strict=True)
        counts = [(size + sum(pad) - span) // stride + 1 for size, pad, span, stride in axes]
        if min(counts) < 1:
            raise ValueError(f"a window of {self.spans} does not fit an input of {list(sizes)}")
        return counts

    def patches(self, X: Tensor, fill: Tensor | float = 0) -> Tensor:
        """From [batch, channel, *sizes] to [batch, channel, *kernel, *windows]."""
        counts = self.counts(X.shape[2:])
        if any(map(any, self.pads)):
            X = mx.pad(X, [(0, 0), (0, 0), *self.pads], constant_values=fill)
        steps = [math.prod(X.shape[axis + 1 :]) for axis in range(X.ndim)]
        within = [step * gap for step, gap in zip(steps[2:], self.dilations, strict=True)]
        between = [step * stride for step, stride in zip(steps[2:], self.strides, strict=True)]
        shape = [*X.shape[:2], *self.kernel, *counts]
        view = mx.as_strided(mx.contiguous(X), shape, [*steps[:2], *within, *between])
        return mx.contiguous(view)  # MLX 0.32 sums some overlapping views wrongly

    def overlap_add(self, patches: Tensor) -> Tensor:
        """The adjoint of `patches`: add each back where it came from. The padding stays on."""
        for done, (stride, gap) in enumerate(zip(self.strides, self.dilations, strict=True)):
            # The next kernel axis is third, and its windows follow the kernel axes that remain.
            frames = mx.moveaxis(mx.moveaxis(patches, 2 + len(self.kernel) - done, -1), 2, -1)
            patches = _overlap_add(frames, stride, gap)
        return patches


def _overlap_add(frames: Tensor, stride: int, gap: int) -> Tensor:
    """[..., frame, tap] to [..., position], in one addition for each `stride` taps."""
    (count, taps), outer = frames.shape[-2:], [(0, 0)] * (frames.ndim - 2)
    span = (taps - 1) * gap + 1
    if gap > 1:
        spread = mx.pad(frames[..., None], [*outer, (0, 0), (0, 0), (0, gap - 1)])
        frames = mx.flatten(spread, -2)[..., :span]
    hops = math.ceil(span / stride)
    if span % stride:
        frames = mx.pad(frames, [*outer, (0, 0), (0, hops * stride - span)])
    shifted = (
        mx.pad(
            frames[..., hop * stride : (hop + 1) * stride], [*outer, (hop, hops - 1 - hop), (0, 0)]
        )
        for hop in range(hops)
    )
    return mx.flatten(reduce(mx.add, shifted), -2)[..., : (count - 1) * stride + span]


def share(padding: int, auto_pad: AutoPad) -> tuple[int, int]:
    """Padding for both ends. SAME_UPPER puts an odd one at the end, and others at the start."""
    half = padding // 2
    return (half, padding - half) if auto_pad == "SAME_UPPER" else (padding - half, half)


def per_channel(values: Tensor, rank: int) -> Tensor:
    return values.reshape(-1, *[1] * (rank - 2))
