"""The default limits of each precision. docs/gates.md gives the reasons."""

import dataclasses
import math
from collections.abc import Mapping

from exportproof.records.verdicts import Gates
from exportproof.registry import FORMATS

DEFAULTS = {
    "fp32": Gates("fp32", 0.005, 0.005, 46.0, 0.995, max_probability_error=0.005),
    "fp16": Gates("fp16", 0.05, 0.05, 26.0, 0.995, max_probability_error=0.05),
    "quantised": Gates("quantised", None, None, 12.0, 0.9),
}


def gates_for(precision: str, dtype: str, written: Mapping[str, float]) -> Gates:
    """The defaults of the lower of an artifact's and a backend's precision, under the user's."""
    formats = [format for format in FORMATS.values() if precision in format.precisions]
    if formats and all(format.graph for format in formats):  # only a file of weights can have it
        precision = "fp32"  # its reference has the same weights; the loss has limits of its own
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
