"""Core ML's three ways to declare a shape (fixed, ranged and enumerated), as one `Input`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from exportproof.signature import Axis, Input


def multi_array_input(name: str, array: Any, axis_names: Sequence[str] = ()) -> Input:
    """From a spec's ArrayFeatureType message."""
    dtype = np.dtype(array.ArrayDataType.Name(array.dataType).lower()).name
    ranges = [(size.lowerBound, size.upperBound) for size in array.shapeRange.sizeRanges]
    choices = [choice.shape for choice in array.enumeratedShapes.shapes]
    return declared_input(name, dtype, array.shape, ranges, choices, axis_names)


def declared_input(
    name: str,
    dtype: str,
    default: Sequence[int],
    ranges: Sequence[Sequence[int]] = (),
    choices: Sequence[Sequence[int]] = (),
    axis_names: Sequence[str] = (),
) -> Input:
    """A range is (low, high), where a negative high means that there is none."""
    if choices and len({len(choice) for choice in choices}) > 1:
        return Input(name, dtype, None, tuple(map(tuple, choices)))
    if choices:
        ranges = [(min(sizes), max(sizes)) for sizes in zip(*choices, strict=True)]
    if not ranges:
        return Input(name, dtype, tuple(default) or None)
    names = axis_names if len(axis_names) == len(ranges) else [""] * len(ranges)
    shape = tuple(
        low if low == high else Axis(axis, max(low, 1), high if high >= 0 else None)
        for axis, (low, high) in zip(names, ranges, strict=True)
    )
    return Input(name, dtype, shape, tuple(map(tuple, choices)))
