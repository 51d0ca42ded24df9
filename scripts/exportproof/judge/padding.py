"""Inputs with padding that the cases may lack. Shapes stay, and so does what is under the mask."""

import numpy as np

from exportproof.arrays import Array, Arrays


def is_inverted(mask: Array) -> bool:
    """Whether true means padding, as in torch's key_padding_mask."""
    return not mask.any()


def padded_right(inputs: Arrays, name: str, ragged: bool = False) -> Arrays | None:
    """The inputs with the last third of each row masked; if ragged, a half, none and a quarter.

    None where that leaves no padding, or nothing else.
    """
    mask = inputs[name]
    valid = np.atleast_2d((mask != 0) != is_inverted(mask))
    counts = valid.sum(1, keepdims=True)
    shares = np.resize([1 / 2, 0, 1 / 4] if ragged else [1 / 3], counts.shape)
    dropped = np.maximum(shares > 0, np.floor(counts * shares))
    kept = valid & (valid.cumsum(1) <= np.maximum(1, counts - dropped))
    if kept.all() or not kept.any():
        return None
    return {**inputs, name: (kept != is_inverted(mask)).astype(mask.dtype).reshape(mask.shape)}


def moved_left(inputs: Arrays, name: str, inverted: bool) -> Arrays:
    """Each row's padding, from its end to its start, in every input that lines up with the mask."""
    mask = inputs[name]
    shifts = np.atleast_2d((mask != 0) != inverted)[:, ::-1].argmax(1)
    moved = dict(inputs)
    for other, array in inputs.items():
        if array.shape[: mask.ndim] == mask.shape:
            rows = array if mask.ndim == 2 else array[None]
            rolled = [np.roll(row, shift, 0) for row, shift in zip(rows, shifts, strict=True)]
            moved[other] = np.stack(rolled).reshape(array.shape)
    return moved
