"""Inputs for a graph that comes with no cases, drawn in its declared types and shapes."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from exportproof.arrays import Array, Arrays
from exportproof.cases.case import Case
from exportproof.errors import ExportproofError
from exportproof.quantities import QuantityError, whole
from exportproof.signature import Axis, Input, Signature, nearest_size

SEEDS = 3  # made-up cases, for a model that has none. Each artifact gets them in its own shapes
SEEDED_CASES = tuple(Case(f"seed-{seed}", fields={"seed": seed}) for seed in range(SEEDS))


@dataclass(frozen=True)
class Sizes:
    """What decides the shapes of a model's inputs: the artifact, and else the config."""

    signature: Signature | None = None  # None for the source itself, or a hand-written port
    axes: Mapping[str, int] = field(default_factory=dict)
    length: int | None = None

    def declared(self, name: str) -> Input | None:
        return next((spec for spec in self.signature or () if spec.name == name), None)

    def nearest(self, inputs: Arrays) -> int | None:
        """The size that the first input's second axis must get, if it cannot keep its own."""
        first = self.signature[0] if self.signature else None
        if first is None or first.name not in inputs or inputs[first.name].ndim < 2:
            return None
        size = inputs[first.name].shape[1]
        nearest = nearest_size(first, 1, size)
        return None if nearest == size else nearest

    def of(self, name: str, *usual: int | None) -> tuple[int, ...]:
        """An input's shape. `usual` gives the sizes that are left open, where it knows them."""
        spec = self.declared(name)
        if spec is None or (spec.shape is None and None not in usual):
            spec = Input(name, "", (Axis(""),) * len(usual))
        return _shape(spec, self.axes, usual if len(usual) == len(spec.shape or ()) else ())


def seeded_inputs(signature: Signature, axes: Mapping[str, int], seed: int) -> dict[str, Array]:
    axes = {**_remaining(signature, axes), **axes}
    shapes = {spec.name: _shape(spec, axes) for spec in signature}
    longest = next((shape[1] for shape in shapes.values() if len(shape) > 1), 1)
    return {spec.name: _values(spec, shapes[spec.name], longest, seed) for spec in signature}


def _remaining(signature: Signature, axes: Mapping[str, int]) -> dict[str, int]:
    """The size that "*" gives the one axis that no other key sizes. Of two, it would be a guess."""
    if "*" not in axes:
        return {}
    unsized = {
        f"{spec.name}.{index}": axis.name or f"{spec.name}.{index}"
        for spec in signature
        for index, axis in enumerate(spec.shape or ())
        if isinstance(axis, Axis)
        and _size(spec, index, axis, axes) is None
        and "batch" not in axis.name.lower()
    }
    if len(names := list(dict.fromkeys(unsized.values()))) > 1:
        raise ExportproofError(
            f'`axes` gives one size for "*", and it could be that of {" or ".join(names)}. Set '
            f'all but one of them by name, as in `axes: {{"{names[0]}": 1}}`.'
        )
    return dict.fromkeys(unsized, axes["*"])


def _size(spec: Input, index: int, axis: Axis, axes: Mapping[str, int]) -> int | None:
    for key in (f"{spec.name}.{index}", axis.name):
        if key in axes:
            return axes[key]
    with contextlib.suppress(QuantityError):
        return whole(axis.name, axes)  # exporters name a derived axis "2*tokens"
    return None


def _shape(
    spec: Input, axes: Mapping[str, int], usual: Sequence[int | None] = ()
) -> tuple[int, ...]:
    if spec.shape is None:
        raise ExportproofError(
            f'The input "{spec.name}" declares no shape. Give the model `cases`.'
        )
    if spec.choices and not any(key.startswith(f"{spec.name}.") for key in axes):
        return spec.choices[0]
    shape = []
    for index, axis in enumerate(spec.shape):
        if isinstance(axis, Axis):
            own = f"{spec.name}.{index}"
            size = _size(spec, index, axis, axes)
            if size is None and usual and (guess := usual[index]):
                size = max(axis.low, min(guess, axis.high or guess))
            if size is None:
                raise ExportproofError(
                    f"Axis {index} of the input {spec} is dynamic, and nothing gives its size. Set "
                    f'it on the model, as in `axes: {{"{axis.name or own}": 1}}`.'
                )
            shape.append(size)
        else:
            shape.append(axis)
    return tuple(shape)


def _values(spec: Input, shape: tuple[int, ...], longest: int, seed: int) -> Array:
    # Seeded by name, so that two graphs with the same input get the same values.
    random = np.random.default_rng([seed, *spec.name.encode()])
    words = set(re.split(r"[^a-z]+", spec.name.lower()))
    kind = np.dtype(spec.dtype).kind
    if kind not in "biuf":
        raise ExportproofError(f'The input "{spec.name}" is {spec.dtype}, which cannot be seeded.')
    values: Array
    if spec.image:  # a source takes real numbers, even where they are whole
        return random.integers(256, size=shape).astype(np.float32)
    if "mask" in spec.name.lower():
        values = np.ones(shape)
    elif kind != "f" and words & {"len", "lens", "length", "lengths"}:
        values = np.full(shape, longest)
    elif kind != "f":
        values = random.integers(2, size=shape)  # the only ids that every table has
    elif words & {"std", "stdev", "stddev", "sigma", "var", "variance", "scale", "scales"}:
        values = random.uniform(0.8, 1.2, shape)
    else:
        values = random.normal(0, 0.1 if "mean" in words else 1, shape)
    return np.asarray(values, spec.dtype)
