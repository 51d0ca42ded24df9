"""Core ML's three ways to declare a shape (fixed, ranged and enumerated), as one `Input`."""

from collections.abc import Sequence

from exportproof.signature import Axis, Input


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
