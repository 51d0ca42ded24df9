"""Whether a timed call did the work that was qualified: the same port, input and outputs."""

import numpy as np

from exportproof.arrays import Array, Arrays

# One runtime may sum in another order from call to call, and differs by no more than that.
FP32_TOLERANCE = 1e-3
LOWER_TOLERANCE = 2e-2


def tolerance_for(precision: str, dtype: str) -> float:
    return FP32_TOLERANCE if (precision, dtype) == ("fp32", "float32") else LOWER_TOLERANCE


def difference(stored: Arrays, timed: Arrays, tolerance: float) -> str | None:
    """The first way in which they differ, as part of a sentence."""
    if set(stored) != set(timed):
        return f"the outputs are {', '.join(timed) or 'none'}, and were {', '.join(stored)}"
    for name, before in stored.items():
        after = timed[name]
        if after.shape != before.shape:
            return f'"{name}" has the shape {list(after.shape)}, and had {list(before.shape)}'
        if wrong := np.count_nonzero(~_close(before, after, tolerance)):
            return f'{wrong} of the {before.size} values of "{name}" differ'
    return None


def _close(before: Array, after: Array, tolerance: float) -> Array:
    if before.dtype.kind not in "fc":
        return np.asarray(before == after)
    wide = np.result_type(before, np.float32)
    before, after = before.astype(wide, copy=False), after.astype(wide, copy=False)
    # The median, as a few huge mask constants would make any mean excuse everything else.
    sizes = np.abs(before[np.isfinite(before) & (before != 0)])
    floor = tolerance * min(float(np.median(sizes)), 1.0) if sizes.size else 0.0
    return np.asarray(np.isclose(after, before, rtol=tolerance, atol=floor, equal_nan=True))
