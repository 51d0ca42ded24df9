"""More inputs like the user's cases, to show what a few cases leave to luck."""

from collections.abc import Sequence

import numpy as np

from exportproof.arrays import Array, Arrays, is_mask

LEAST_SPEED = 0.7
SHORT = (0.3, 0.8)  # of the full length


def variations(cases: Sequence[Arrays], count: int, seed: int) -> list[dict[str, Array]]:
    """Inputs of the same shapes, and no louder. Every other ends in zeros, like a short case."""
    random = np.random.default_rng(seed)
    return [_varied(cases[n % len(cases)], n % 2 == 0, random) for n in range(count)]


def _varied(case: Arrays, is_short: bool, random: np.random.Generator) -> dict[str, Array]:
    masks = [array != 0 for name, array in case.items() if is_mask(name, array)]
    turn, speed = random.uniform(0.1, 0.9), random.uniform(LEAST_SPEED, 1)
    length = random.uniform(*SHORT) if is_short else 1.0
    varied = dict(case)
    for name, array in case.items():
        if "mask" in name.lower() or array.size < 2:
            continue
        if array.dtype.kind == "f":
            varied[name] = _stretched(array, turn, speed, length)
        elif array.dtype.kind in "iu":
            # Ids change places within their row, and padding stays where it is.
            valid = next((m for m in masks if m.shape == array.shape), np.ones(array.shape, bool))
            varied[name] = array.copy()
            for row in np.ndindex(array.shape[:-1]):
                ids = array[row][valid[row]]
                varied[name][row][valid[row]] = np.roll(ids, max(1, round(turn * len(ids))))
    return varied


def _stretched(array: Array, turn: float, speed: float, length: float) -> Array:
    """Read more slowly and from another start, along the longest axis that is not the batch."""
    axis = int(np.argmax(array.shape[1:])) + 1 if array.ndim > 1 else 0
    size = array.shape[axis]
    positions = turn * size + speed * np.arange(size)
    below = np.floor(positions).astype(int)
    before, after = (array.take(below + step, axis, mode="wrap") for step in (0, 1))
    along = [-1] + [1] * (array.ndim - 1 - axis)
    stretched = before + (positions - below).reshape(along) * (after - before)
    return np.where(np.arange(size).reshape(along) < length * size, stretched, 0).astype(
        array.dtype
    )
