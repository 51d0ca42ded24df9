"""An episode's outputs, stacked over its steps, against a reference that made one pass."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from exportproof.arrays import Array, Arrays
from exportproof.judge.metrics import distance
from exportproof.judge.outputs import Expected, Judged, judge_output
from exportproof.records.fixtures import Episode
from exportproof.records.verdicts import Gates


def compared(episode: Episode, reference: Arrays, port: Arrays) -> Arrays:
    """The port's outputs, less those for its own use that the reference does not give."""
    inner = [name for name in port if name in (*episode.carried, *episode.fed)]
    outputs = {
        name: array for name, array in port.items() if name not in inner or name in reference
    }
    for name in reversed(inner):
        if (plain := name.partition("/")[2]) in reference:
            outputs.setdefault(plain, port[name])
    # A filter's one output can be its state too.
    return outputs or {name: port[name] for name in inner if name in episode.carried}


def joined(expected: Expected, stacked: Array, is_state: bool = False) -> tuple[Expected, Array]:
    """The port's steps end to end, on the axis along which the reference has them.

    Of a state, the reference may have only the last. Otherwise, with no such axis, both come back
    as they are, and their shapes will not match.
    """
    wanted, fitting = expected.values.shape, {}
    for axis in range(len(wanted)) if stacked.ndim else ():
        count, shape = len(stacked), list(stacked.shape[1:])
        spread = (*shape[:axis], count, *shape[axis:])
        longer = tuple(size * count if at == axis else size for at, size in enumerate(shape))
        if wanted == spread or (wanted == longer and axis < len(shape)):
            fitting[axis] = np.moveaxis(stacked, 0, axis).reshape(wanted)
    if not fitting:
        return expected, stacked[-1] if is_state and stacked.shape[1:] == wanted else stacked
    axis = min(fitting, key=lambda axis: distance(expected.values, fitting[axis]))
    return dataclasses.replace(expected, steps=(axis, len(stacked))), fitting[axis]


def judge_steps(expected: Expected, port: Array, gates: Gates, word: str) -> Judged:
    """The whole output, and then each step on its own: a loud one must not hide a quiet one."""
    whole = judge_output(expected, port, gates)
    if expected.steps is None or expected.has_nan or port.shape != expected.values.shape:
        return whole
    if not whole.problems:
        # Agreement is a share, and of the few values in one step it would allow no change at all.
        if expected.values.dtype.kind not in "fc":
            return whole
        expected = dataclasses.replace(expected, argmax=False)
    for number, (part, values) in enumerate(_steps(expected, port), 1):
        if (own := judge_output(part, values, gates)).problems:
            place = f"is first wrong in {word} {number} of {expected.steps and expected.steps[1]}"
            breach = whole.result.breach or own.result.breach
            result = dataclasses.replace(whole.result, breach=breach, first_wrong_step=number)
            how = f"and {whole.problems[0]}" if whole.problems else f"where it {own.problems[0]}"
            return Judged(result, [f"{place}, {how}", *whole.problems[1:]])
    return whole


def _steps(expected: Expected, port: Array) -> Iterator[tuple[Expected, Array]]:
    assert expected.steps is not None
    axis, count = expected.steps
    # An argmax is over the last axis, so it means nothing in a part of that.
    argmax = expected.argmax and axis < port.ndim - 1
    valid = expected.valid
    is_cut = valid is not None and valid.ndim > axis
    masks = np.split(valid, count, axis) if valid is not None and is_cut else [valid] * count
    parts = (np.split(array, count, axis) for array in (expected.values, port))
    for reference, values, mask in zip(*parts, masks, strict=True):
        yield dataclasses.replace(expected, values=reference, valid=mask, argmax=argmax), values
