"""Which axes of a case can change size, to what, and with which values."""

from collections.abc import Mapping, Sequence

import numpy as np

from exportproof.arrays import Array, Arrays, is_mask
from exportproof.judge.padding import is_inverted
from exportproof.signature import Axis, Input

Group = frozenset[tuple[str, int]]  # axes that change size together, as (input, axis)
VARIED = 12  # the fewest entries that a long input is made from


def size_groups(inputs: Arrays) -> list[Group]:
    """Axes that have the same position and size, and so probably belong together."""
    groups: dict[tuple[int, int], set[tuple[str, int]]] = {}
    for name, array in inputs.items():
        for index, size in enumerate(array.shape):
            groups.setdefault((index, size), set()).add((name, index))
    return [frozenset(group) for _, group in sorted(groups.items())]


def strands_mask(inputs: Arrays, group: Group) -> bool:
    """Whether resizing would part a mask from every input of its shape.

    Some sources pad or cut such a mask without a word, but no caller means to send one.
    """

    def moving(name: str) -> set[int]:
        return {axis for other, axis in group if other == name}

    masks = [name for name, array in inputs.items() if is_mask(name, array)]
    for mask in masks:
        twins = [n for n, a in inputs.items() if n not in masks and a.shape == inputs[mask].shape]
        if twins and moving(mask) not in map(moving, twins):
            return True
    return False


def resized(inputs: Arrays, group: Group, size: int) -> dict[str, Array]:
    """Cut, or continued with variations of the same values, which keeps token ids valid."""
    result = dict(inputs)
    for name, axis in sorted(group):
        array = result[name]
        copies = -(-size // array.shape[axis])
        whole = np.concatenate([variation(name, array, axis, k) for k in range(copies)], axis)
        result[name] = whole.take(range(size), axis)
    return result


def lengthened(inputs: Arrays, group: Group, size: int) -> dict[str, Array]:
    """Continued far, without padding, from a stretch of the same values that keeps moving on.

    Plain repeats would look the same through any window, and so hide a window that was dropped.
    """
    own = max(inputs[name].shape[axis] for name, axis in group)
    own = min(max(own, VARIED), size)
    result, stretch = resized(inputs, group, own), max(1, own // 3)
    further = np.arange(size - own)
    starts = (further - further % stretch) * (own - stretch + 1) // max(1, size - own)
    places = np.concatenate([np.arange(own), starts + further % stretch])
    for name, axis in sorted(group):
        given, array = inputs[name], result[name].take(places, axis)
        if is_mask(name, array) and axis > 0:
            array = np.full_like(array, not is_inverted(given))
        elif given.dtype.kind in "iu" and given.shape[axis] > 2 and _counts(given, axis):
            steps = np.arange(size).reshape(-1, *[1] * (array.ndim - 1 - axis))
            array = (array.take([0], axis) + steps).astype(array.dtype)
        result[name] = array
    return result


def _counts(array: Array, axis: int) -> bool:
    """Whether it counts up from 0, as positions do."""
    return bool((np.diff(array, axis=axis) == 1).all() and not array.take(0, axis).any())


def variation(name: str, array: Array, axis: int, k: int) -> Array:
    if k == 0:
        return array
    if is_mask(name, array):
        return array if axis == 0 else array.take([-1] * array.shape[axis], axis)
    if array.ndim > 1:
        array = np.roll(array, k * max(1, array.shape[1] // 3), 1)
    if array.dtype.kind != "f":
        return array
    # Quieter and never louder, so that the values stay in the range of the user's own.
    quieter = array * array.dtype.type(0.8 ** (k % 4))
    # One whole number a row is a timestep or a count, which a port may take as an integer.
    return np.rint(quieter) if array.ndim == 1 and (array == np.rint(array)).all() else quieter


def dynamic_groups(base: Arrays, declared: Mapping[str, Input]) -> dict[str, tuple[Group, Axis]]:
    axes = {
        (name, index): axis
        for name, spec in declared.items()
        for index, axis in enumerate(_axes(spec, base[name].ndim))
        if isinstance(axis, Axis) and index < base[name].ndim and base[name].size
    }
    # An input that the artifact does not take still has to keep up with those that it does.
    alike = [
        frozenset(member for member in group if member in axes or member[0] not in declared)
        for group in size_groups(base)
    ]
    named: dict[str, set[tuple[str, int]]] = {}
    for member, axis in axes.items():
        if axis.name:
            followers = (m for g in alike if member in g for m in g if m[0] not in declared)
            named.setdefault(axis.name, set()).update([member, *followers])
    groups = {name: frozenset(members) for name, members in named.items()}
    # A file may give two names to what is one axis, or one name to two, so go by size as well.
    singles = [frozenset([member]) for member, axis in axes.items() if not axis.name]
    for group in (*alike, *singles):
        if (members := sorted(group & axes.keys())) and group not in groups.values():
            groups["+".join(f"{name}[{index}]" for name, index in members)] = group
    return {name: (group, axes[min(group & axes.keys())]) for name, group in groups.items()}


def other_sizes(size: int, index: int, axis: Axis, declared: Input) -> list[int]:
    if declared.choices:
        return sorted({shape[index] for shape in declared.choices} - {size})
    # Never a mere doubling, and never 2 from 1: that is the size of the exporter's own example.
    shorter, longer = size // 2, size + 2 if index == 0 else size + size // 2 + 3
    if size > 1 and shorter % 2 == longer % 2 == size % 2:
        longer += 1  # or padding to an even length could be baked in
    wanted = {shorter, min(longer, axis.high or longer)}
    if index == 0:
        wanted.add(1)  # which a stray squeeze() drops
    return sorted({max(other, axis.low, 1) for other in wanted} - {size})


def _axes(spec: Input, rank: int) -> Sequence[int | Axis]:
    if spec.choices:
        sizes = zip(*spec.choices, strict=False)
        return [Axis("", min(s), max(s)) if len(set(s)) > 1 else s[0] for s in sizes]
    return [Axis("")] * rank if spec.shape is None else spec.shape
