"""How far a port's value is from the source's, and how such figures are written."""

import math

import numpy as np

from exportproof.arrays import Array
from exportproof.judge.metrics import MASK_CONSTANT, rms, signal_positions

FP16_SMALLEST_NORMAL = float(np.finfo(np.float16).smallest_normal)


def relative_error(source: Array, port: Array) -> float:
    """RMS error over RMS signal. It is infinite where only the port is not finite."""
    source, port = (np.asarray(a, np.result_type(a, np.float32)).ravel() for a in (source, port))
    with np.errstate(all="ignore"):
        error, signal = float(np.linalg.norm(port - source)), float(np.linalg.norm(source))
    if not (math.isfinite(error + signal) and signal and source.min() > MASK_CONSTANT):
        finite = np.isfinite(source)
        source, port = source[finite].astype(np.float64), port[finite].astype(np.float64)
        if not np.isfinite(port).all():
            return math.inf
        real = signal_positions(source)
        error = rms((port - source)[real | (port > MASK_CONSTANT)])
        signal = rms(source[real]) or error
    return error / signal if error else 0.0


def peak(values: Array) -> float:
    """The largest finite magnitude."""
    return float(np.abs(values).max(initial=0, where=np.isfinite(values)))


def percent(share: float) -> str:
    return f"{100 * share:,.0f}%" if share >= 0.1 else f"{100 * share:.2g}%"


def number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.3g}"
