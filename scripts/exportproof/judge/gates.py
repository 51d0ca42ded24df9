"""The default limits of each precision. docs/gates.md gives the reasons."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass

from exportproof.records.verdicts import Gates

DEFAULTS = {
    "fp32": Gates("fp32", 0.005, 0.005, 46.0, 0.995, max_probability_error=0.005),
    "fp16": Gates("fp16", 0.05, 0.05, 26.0, 0.995, max_probability_error=0.05),
    "quantised": Gates("quantised", None, None, 12.0, 0.9),
}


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
NOISE_MULTIPLE = 8  # sound FP32 ports reach about 4 times the reference's own noise
NOISE_CAP = 0.005  # of a row's RMS: a noisy reference buys no more than this


def gates_for(precision: str, dtype: str, written: Mapping[str, float]) -> Gates:
    """The defaults of the lower of an artifact's and a backend's precision, under the user's."""
    if precision == "q8_0":  # its reference has the same weights; the loss has limits of its own
        precision = "fp32"
    if precision == "fp32" and dtype == "float16":
        precision = "fp16"
    gates = DEFAULTS.get(precision, DEFAULTS["quantised"])
    limits: dict[str, float | None] = {}
    if gates.atol is None and {"atol", "rtol"} & set(written):
        limits |= {"atol": 0.0, "rtol": 0.0}
    # The default SNR is the default rtol in decibels, and the probability limit is the default
    # atol. They follow a looser tolerance, which would otherwise have no effect.
    if rtol := written.get("rtol"):
        limits["min_snr_db"] = min(gates.min_snr_db, round(-20 * math.log10(rtol), 1))
    if gates.max_probability_error is not None:
        limits["max_probability_error"] = max(gates.max_probability_error, written.get("atol", 0))
    changes: dict = {**limits, **written}
    return dataclasses.replace(gates, **changes, written=tuple(sorted(written)))
