"""What rounding alone may do at each precision. docs/gates.md gives the reasons."""

from dataclasses import dataclass

import numpy as np

from exportproof.arrays import Array
from exportproof.judge import metrics
from exportproof.records.verdicts import Gates

NOISE_MULTIPLE = 8  # sound FP32 ports reach about 4 times the reference's own noise
NOISE_CAP = 0.005  # of a row's RMS: a noisy reference buys no more than this


@dataclass(frozen=True)
class Allowance:
    """What rounding alone may do at one precision, as shares of an output's size."""

    rounding: float  # the floor under the default atol, and the width of a near tie
    cancellation: float  # the least signal that a row of a few values is taken to have
    flatness: float  # the least that a row is taken to vary about its mean


ALLOWANCES = {
    "fp32": Allowance(rounding=64 * 2**-23, cancellation=0.001, flatness=0.01),
    "fp16": Allowance(rounding=4 * 2**-10, cancellation=0.05, flatness=0.2),
    "quantised": Allowance(rounding=4 * 2**-10, cancellation=0.5, flatness=1.0),
}


def settled_argmax(reference: Array, port: Array, noise: float | None, gates: Gates) -> Array:
    """The port's argmax, but the reference's own wherever that is a near tie between the two."""
    reference = reference.astype(np.float64)
    ours, theirs = reference.argmax(-1), port.argmax(-1)
    top = reference.max(-1)
    with np.errstate(invalid="ignore"):  # between two infinities
        gap = top - np.take_along_axis(reference, np.expand_dims(theirs, -1), -1)[..., 0]
    return np.where(gap <= tie_width(reference, noise, gates), ours, theirs)


def tie_width(reference: Array, noise: float | None, gates: Gates) -> Array:
    """How far below the top of the last axis another value still ties with it."""
    least = min(NOISE_MULTIPLE * (noise or 0), NOISE_CAP * metrics.signal_rms(reference))
    if gates.near_tie:
        least = max(least, gates.near_tie * metrics.signal_spread(reference))
    return np.maximum(ALLOWANCES[gates.precision].rounding * np.abs(reference.max(-1)), least)
