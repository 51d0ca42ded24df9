"""Inputs that expose what one example hides, made from the user's own cases."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from exportproof.arrays import Array, Arrays, is_mask
from exportproof.judge.padding import is_inverted, moved_left, padded_right
from exportproof.judge.resizing import dynamic_groups, other_sizes, resized, strands_mask, variation
from exportproof.signature import Input

REAL_DETOURS: dict[str, Callable[[Array], Array]] = {
    "negated": np.negative,
    "all positive": np.abs,
    "all negative": lambda values: -np.abs(values),
    "quieter": lambda values: values / 10,
}


@dataclass(frozen=True)
class Probe:
    name: str
    inputs: Arrays
    padded: str | None = None  # the mask in which it made padding
    otherwise: "Probe | None" = None  # to try where the source breaks on this one


def probes(
    cases: Sequence[Arrays], declared: Mapping[str, Input], implied: Collection[str] = ()
) -> Iterator[Probe]:
    """`declared` is by the cases' input names. The caller drops those that do not fit it.

    `implied` inputs keep their values, as the artifact has those built in.
    """
    base = lively(cases)
    sized = list(_resizings(base, declared))
    yield from sized
    rows = {len(array) for array in base.values() if array.ndim > 1}
    if len(rows) == 1 and (count := rows.pop()) > 1:
        batch = frozenset((name, 0) for name, a in base.items() if a.shape[:1] == (count,))
        if all((base[name] == base[name][:1]).all() for name, _ in batch):
            yield Probe("distinct rows", resized(resized(base, batch, 1), batch, count))
    for name, mask in base.items():
        if is_mask(name, mask) and mask.ndim in (1, 2):
            yield from _paddings(base, name, sized)
    # An input that is the same in every case may as well have been traced as a constant.
    free = [name for name in base if base[name].size and name not in implied]
    unvaried = [n for n in free if all(np.array_equal(c[n], cases[0][n]) for c in cases)]
    yield from _other_values(base, unvaried)
    for name in free:
        contents = [np.sort(case[name], axis=None) for case in cases]
        if "mask" not in name and all(np.array_equal(c, contents[0]) for c in contents):
            yield from _other_contents(base, name)


def detours(
    cases: Sequence[Arrays], declared: Mapping[str, Input], implied: Collection[str] = ()
) -> Iterator[Probe]:
    """Inputs further from the user's: fair only where the source has a branch for them."""
    base = lively(cases)
    free = {n: a for n, a in base.items() if a.size and "mask" not in n and n not in implied}
    for name, array in free.items():
        if array.dtype.kind == "f":
            for label, change in REAL_DETOURS.items():
                changed = np.asarray(change(array), array.dtype)
                yield Probe(f"{name} {label}", {**base, name: changed})
        elif array.ndim:  # zero is the usual id of padding, where there is no mask to mark it
            padded = array.copy()
            padded[..., -1] = 0
            yield Probe(f"{name} ending in 0", {**base, name: padded})
    for label, (group, axis) in dynamic_groups(base, declared).items():
        name, index = min(member for member in group if member[0] in declared)
        is_batch = index == 0 and base[name].ndim > 1
        if is_batch or declared[name].choices or strands_mask(base, group):
            continue
        shortest = max(axis.low, 1)
        yield Probe(f"{label}={shortest}", resized(base, group, shortest))


def stress(cases: Sequence[Arrays]) -> Iterator[Probe]:
    base = lively(cases)
    real = [name for name, array in base.items() if array.dtype.kind == "f" and "mask" not in name]
    for name, gain in (("silence", 0), ("very quiet", 1e-3), ("very loud", 100)) if real else ():
        yield Probe(name, {**base, **{n: base[n] * base[n].dtype.type(gain) for n in real}})


def lively(cases: Sequence[Arrays]) -> Arrays:
    """The first case that is not a dummy of constants, on which little can go wrong."""
    for case in cases:
        if any(a.size and (a != a.flat[0]).any() for n, a in case.items() if not is_mask(n, a)):
            return case
    random = np.random.default_rng(0)
    return {
        name: (a + random.random(a.shape)).astype(a.dtype)
        if a.dtype.kind == "f" and a.size > 1
        else a
        for name, a in cases[0].items()
    }


def _resizings(base: Arrays, declared: Mapping[str, Input]) -> Iterator[Probe]:
    for label, (group, axis) in dynamic_groups(base, declared).items():
        if not strands_mask(base, group):
            name, index = min(member for member in group if member[0] in declared)
            size = base[name].shape[index]
            for other in other_sizes(size, index, axis, declared[name]):
                # A source with patches or strides may take only multiples of the size.
                doubled = None
                if other > size and 2 * size <= (axis.high or 2 * size):
                    doubled = Probe(f"{label}={2 * size}", resized(base, group, 2 * size))
                inputs = _as_enumerated(resized(base, group, other), declared[name], name, index)
                yield Probe(f"{label}={other}", inputs, otherwise=doubled)


def _as_enumerated(inputs: Arrays, declared: Input, name: str, index: int) -> Arrays:
    """Where only some shapes are taken, as of square pictures, the other axes must follow."""
    shape = inputs[name].shape
    fitting = [other for other in declared.choices if other[index] == shape[index]]
    for axis, size in enumerate(fitting[0]) if fitting and shape not in fitting else ():
        inputs = resized(inputs, frozenset([(name, axis)]), size)
    return inputs


def _paddings(base: Arrays, name: str, sized: Sequence[Probe]) -> Iterator[Probe]:
    inverted = is_inverted(base[name])
    padded = None if inverted else name
    suffix = "" if sum(is_mask(n, a) for n, a in base.items()) == 1 else f" in {name}"
    if right := padded_right(base, name):
        yield Probe(f"right padding{suffix}", right, padded)
        yield Probe(f"left padding{suffix}", moved_left(right, name, inverted), padded)
    # With the same padding in every row, one row's mask could stand in for all of them.
    candidates = (base, *(probe.inputs for probe in sized))
    batches = (c for c in candidates if c[name].ndim == 2 and len(c[name]) > 1)
    if (batch := next(batches, None)) and (ragged := padded_right(batch, name, ragged=True)):
        yield Probe(f"ragged batch{suffix}", ragged, padded)


def _other_values(base: Arrays, names: Sequence[str]) -> Iterator[Probe]:
    varied = {name: np.asarray(variation(name, base[name], 0, 1)) for name in names}
    if varied:
        yield Probe("other values", {**base, **varied})
    # Shifting and scaling leave token types, a speaker's id or a state of zeros as they were.
    # Each gets a probe of its own, as the source may take no other value for it.
    for name, array in varied.items():
        if "mask" not in name and np.array_equal(array, base[name]):
            values = array.flatten()
            tail = values[len(values) // 2 :]
            # Below a count or an id lies another valid one. A scale must not become zero.
            tail[:] = tail + np.where((tail != 0) & (array.dtype.kind != "f"), -1, 1)
            yield Probe(f"other {name}", {**base, name: values.reshape(array.shape)})


def _other_contents(base: Arrays, name: str) -> Iterator[Probe]:
    """What is counted or summed from an input, such as a duration, survives any change of order."""
    array = base[name]
    axis = int(np.argmax(array.shape[1:])) + 1 if array.ndim > 1 else 0
    if array.ndim == 0 or array.shape[axis] < 2 or (array == array.flat[0]).all():
        return
    masks = (a for n, a in base.items() if is_mask(n, a) and a.shape == array.shape)
    padding = next(((mask == 0) != is_inverted(mask) for mask in masks), np.zeros((), bool))
    size = array.shape[axis]
    used = max(2, int(size - padding.sum(axis).min())) if padding.ndim else size
    within = np.arange(size) % max(1, used // 3)
    made = {
        "from its start": array.take(within, axis),
        "from its end": array.take(used - 1 - within, axis),
    }
    if array.dtype.kind in "iu":  # between two valid ids lie more
        low, high = array.min(), array.max()
        made["drawn anew"] = np.random.default_rng(0).integers(
            low, high, array.shape, endpoint=True
        )
    for label, values in made.items():
        values = np.where(padding, array, values).astype(array.dtype)
        yield Probe(f"{name} {label}", {**base, name: values})
