"""Figures that compare two arrays of one shape. All are computed in FP64."""

import math

import numpy as np

from exportproof.arrays import Array

MASK_CONSTANT = -1000  # none is higher
# Threads may sum in another order from call to call. Anything more is state or chance.
REPEAT_TOLERANCE = 1e-4


def rms(values: Array) -> float:
    if values.size == 0:
        return 0.0
    peak = float(np.abs(values).max())
    return peak * math.sqrt(float(np.mean(np.square(values / peak)))) if peak else 0.0


def decibels(signal: float, error: float) -> float:
    return float(row_decibels(np.asarray(signal), np.asarray(error)))


def cosine(reference: Array, port: Array) -> float:
    return float(row_cosines(reference.reshape(1, -1), port.reshape(1, -1))[0])


def row_rms(rows: Array, count: Array | int) -> Array:
    """Over `count` values a row; the others must be zero."""
    peak = np.abs(rows).max(1)
    return peak * np.sqrt(np.square(rows / np.where(peak, peak, 1)[:, None]).sum(1) / count)


def row_decibels(signal: Array, error: Array) -> Array:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(error == 0, np.inf, 20 * (np.log10(signal) - np.log10(error)))


def row_cosines(reference: Array, port: Array) -> Array:
    """1 for two rows of zeros, and 0 for one."""
    lengths = row_rms(reference, 1), row_rms(port, 1)
    ours, theirs = (
        a / np.where(n, n, 1)[:, None] for a, n in zip((reference, port), lengths, strict=True)
    )
    return np.where(lengths[0] + lengths[1] == 0, 1.0, (ours * theirs).sum(1).clip(-1, 1))


def row_medians(rows: Array, counted: Array) -> Array:
    ordered, count = np.sort(np.where(counted, rows, np.inf), 1), counted.sum(1)
    return np.take_along_axis(ordered, np.stack([(count - 1) // 2, count // 2], 1), 1).mean(1)


def softmax(logits: Array) -> Array:
    shifted = np.exp(logits.astype(np.float64) - logits.max(-1, keepdims=True))
    return shifted / shifted.sum(-1, keepdims=True)


def sigmoid(logits: Array) -> Array:
    return 0.5 * (1 + np.tanh(logits.astype(np.float64) / 2))


def signal_positions(reference: Array) -> Array:
    """Everything but mask constants, such as the -10000 of an unused option.

    They would pass for a huge signal, beside which any error in the real values is small.
    """
    lowest = reference.min(initial=0)
    constants = reference <= 0.9 * lowest
    rest = np.abs(reference[~constants])
    if lowest <= MASK_CONSTANT and rest.size and rest.max() < -lowest / 30:
        return ~constants
    return np.ones(reference.shape, bool)


def signal_rms(reference: Array) -> float:
    return rms(_signal(reference))


def signal_spread(reference: Array) -> float:
    values = _signal(reference)
    return float(values.std()) if values.size else 0.0


def signal_peak(reference: Array) -> float:
    return float(np.abs(_signal(reference)).max(initial=0))


def _signal(reference: Array) -> Array:
    values = as_real(reference)
    values = values[np.isfinite(values)]
    return values[signal_positions(values)]


def distance(values: Array, other: Array | None) -> float:
    """The largest difference between two answers of one reference."""
    if other is None or other.shape != values.shape:
        return math.inf
    values, other = as_real(values), as_real(other)
    # FP64 has another lowest number, which models use as their mask constant.
    counted = np.abs(values) < 1e38
    gaps = np.nan_to_num(np.abs(values[counted] - other[counted]), nan=np.inf, posinf=np.inf)
    return float(gaps.max(initial=0))


def has_moved(values: Array, other: Array | None) -> bool:
    """Whether two answers of one reference differ by more than the order of a sum explains."""
    allowed = REPEAT_TOLERANCE * signal_rms(values) if values.dtype.kind in "fc" else 0
    return distance(values, other) > allowed


def as_real(array: Array) -> Array:
    """FP64, with a complex number as its two parts."""
    if array.dtype.kind == "c":
        array = np.stack([array.real, array.imag], -1)
    return array.astype(np.float64)
