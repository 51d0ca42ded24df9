"""A port's outputs in the source's form: a classifier's scores, and channels that come last."""

import numpy as np

from exportproof.arrays import Array, Arrays
from exportproof.judge.metrics import sigmoid, softmax
from exportproof.records.artifacts import Reading

CLEARLY = 10  # how much closer a transposed output must be, where both layouts have one shape


def as_the_source(
    reading: Reading, reference: Arrays, port: Arrays, precision: str
) -> dict[str, Array]:
    """The port's outputs in the source's form. They have its names already, where those pair."""
    port = dict(port)
    for name in reference.keys() & port.keys() if reading.channels_last else ():
        if is_channels_last(reference[name], port[name]):
            port[name] = np.moveaxis(port[name], -1, 1)
    if reading.scores is None or not port:
        return port
    given = reading.scores if reading.scores in port else next(iter(port))
    unpaired = [name for name in reference if name == given or name not in port]
    for name in unpaired:
        if reference[name].size == port[given].size == len(reading.order):
            scores = _scores(reading, name, reference[name].ravel(), port.pop(given), precision)
            return port | {name: scores.reshape(reference[name].shape)}
    return port


def layout_problems(reference: Arrays, port: Arrays) -> list[str]:
    """A hint for each output that is wrong as it is, and seems to have its channels last."""
    return [
        f'output "{name}" seems to have its channels last (NHWC), where the source has them '
        "second. That layout is the likely cause: transpose it in the port"
        for name, values in reference.items()
        if name in port and is_channels_last(values, port[name])
    ]


def is_channels_last(reference: Array, port: Array) -> bool:
    if port.ndim < 3 or (moved := np.moveaxis(port, -1, 1)).shape != reference.shape:
        return False
    if port.shape != reference.shape:
        return True
    return CLEARLY * _distance(reference, moved) < _distance(reference, port)


def _scores(reading: Reading, name: str, reference: Array, port: Array, precision: str) -> Array:
    """A package may hold the softmax that turns the source's logits into probabilities, or not."""
    reference = reference.astype(np.float64)
    scores = port.ravel()[list(reading.order)].astype(np.float64)
    plain = _unshared(reading, reference, scores)
    if name not in reading.logits or not ((scores >= 0) & (scores <= 1)).all():
        return plain
    wanted = (softmax if reading.squash == "softmax" else sigmoid)(reference)
    scores = _unshared(reading, wanted, scores)
    if _distance(reference, plain) <= _distance(wanted, scores):
        return plain

    # Compared as logits, where an unlikely class counts as much as a likely one. A probability
    # is rounded once more than its logit, and one below the smallest normal number says nothing.
    kind = np.finfo(np.float32 if precision == "fp32" else np.float16)
    tiny, step = float(kind.tiny), float(kind.eps)
    equal = np.abs(scores - wanted) <= 2 * step * wanted + tiny
    change = np.log(np.maximum(scores, tiny) / np.maximum(wanted, tiny))
    if reading.squash == "sigmoid":
        change -= np.log(np.maximum(1 - scores, step) / np.maximum(1 - wanted, step))
    return reference + np.where(equal, 0, change)


def _unshared(reading: Reading, wanted: Array, scores: Array) -> Array:
    """Where classes share a label and so one score, that score must be one of theirs."""
    scores = scores.copy()
    for group in map(list, reading.shared):
        if np.ptp(scores[group]) == 0:
            others = np.delete(group, np.abs(wanted[group] - scores[group]).argmin())
            scores[others] = wanted[others]
    return scores


def _distance(reference: Array, port: Array) -> float:
    finite = np.isfinite(reference)
    return float(np.abs(port[finite] - reference[finite] * 1.0).sum())
