"""The default limits of each precision. docs/gates.md gives the reasons."""

import dataclasses
import math
from collections.abc import Mapping
from typing import NamedTuple

from exportproof.records.verdicts import Gates
from exportproof.registry import FORMATS

DEFAULTS = {
    "fp32": Gates("fp32", 0.005, 0.005, 46.0, 0.995, max_probability_error=0.005),
    "fp16": Gates("fp16", 0.05, 0.05, 26.0, 0.995, max_probability_error=0.05),
    "quantised": Gates("quantised", None, None, 12.0, 0.9),
}


class TokenLimits(NamedTuple):
    """What stands in for the numeric gates of a model that generates, below FP32."""

    max_mean_kl: float
    max_p99_kl: float
    min_agreement: float
    min_snr_db: float  # of a quantised port, only where the logits are too flat for KL to tell
    near_tie: float | None


# By the bits of a weight's significand. docs/generation.md says what they rest on.
TOKEN_LIMITS = {
    11: TokenLimits(0.001, 0.01, 0.99, 26.0, None),
    8: TokenLimits(0.01, 0.1, 0.95, 16.0, 2**-5),
    6: TokenLimits(0.05, 0.5, 0.9, 10.0, 2**-4),
    4: TokenLimits(0.2, 1.5, 0.75, 5.0, 2**-2),
}
BITS = {"fp16": 11, "bf16": 8, "int8": 8, "palette8": 8, "palette6": 6}  # all others have 4


def gates_for(
    precision: str, dtype: str, written: Mapping[str, float], generates: bool = False
) -> Gates:
    """The defaults of the lower of an artifact's and a backend's precision, under the user's."""
    formats = [format for format in FORMATS.values() if precision in format.precisions]
    if formats and all(format.graph for format in formats):  # only a file of weights can have it
        precision = "fp32"  # its reference has the same weights; the loss has limits of its own
    if precision == "fp32" and dtype == "float16":
        precision = "fp16"
    gates = DEFAULTS.get(precision, DEFAULTS["quantised"])
    if generates and gates.precision != "fp32":
        gates = _for_tokens(gates, TOKEN_LIMITS[BITS.get(precision, 4)], written)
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


def _for_tokens(gates: Gates, own: TokenLimits, written: Mapping[str, float]) -> Gates:
    """The other limits on error follow a looser `max_mean_kl`, which would else have no effect."""
    looser = max(1, written.get("max_mean_kl", 0) / own.max_mean_kl)
    snr = round(own.min_snr_db - 10 * math.log10(looser), 1)
    own = own._replace(max_p99_kl=own.max_p99_kl * looser, min_snr_db=snr)
    return Gates(gates.precision, None, None, **own._asdict())
