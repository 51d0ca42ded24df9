"""Core ML's three ways to declare a shape (fixed, ranged and enumerated), as one `Input`."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from exportproof.signature import Axis, Input

INPUT_KINDS = ("multiArrayType", "imageType")


def feature_input(feature: Any, axis_names: Sequence[str] = ()) -> Input:
    """The input that a spec's FeatureDescription declares. It is of one of the `INPUT_KINDS`."""
    if feature.type.HasField("imageType"):
        return _image_input(feature.name, feature.type.imageType)
    return _multi_array_input(feature.name, feature.type.multiArrayType, axis_names)


def feature_state(feature: Any) -> Input:
    return _multi_array_input(feature.name, feature.type.stateType.arrayType, ())


def _image_input(name: str, image: Any) -> Input:
    colours = image.ColorSpace.Name(image.colorSpace)
    leading = (1, 1 if colours.startswith("GRAYSCALE") else 3)
    ranges = []
    if image.HasField("imageSizeRange"):
        sides = (image.imageSizeRange.heightRange, image.imageSizeRange.widthRange)
        ranges = [(n, n) for n in leading] + [(side.lowerBound, side.upperBound) for side in sides]
    choices = [(*leading, size.height, size.width) for size in image.enumeratedSizes.sizes]
    dtype = "float16" if colours.endswith("FLOAT16") else "uint8"
    declared = declared_input(name, dtype, (*leading, image.height, image.width), ranges, choices)
    return dataclasses.replace(declared, image=colours)


def _multi_array_input(name: str, array: Any, axis_names: Sequence[str]) -> Input:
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
    """An input from its shapes. A range is (low, high), where a negative high means no limit."""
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
