"""The findings that any format can have, in the same words for all of them."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from exportproof.arrays import Array
from exportproof.records.artifacts import Finding

FP16_LARGEST = float(np.finfo(np.float16).max)


def listing(names: Sequence[str], limit: int = 3) -> str:
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


def unused_inputs(names: Iterable[str]) -> list[Finding]:
    return [
        Finding(
            "warning",
            f"The input {name} is declared, but no output depends on it. If the source uses it, "
            "export with an example on which it matters.",
        )
        for name in names
    ]


def beyond_fp16(values: Array) -> float | None:
    """The most extreme of the values that FP16 cannot hold, if there is one."""
    if values.dtype == np.float16:
        # numpy has no fast FP16 arithmetic, and weights are large. Infinity is one bit pattern.
        outside = values[(values.view(np.uint16) & 0x7FFF) == 0x7C00]
    else:
        # An infinity in a wider type was meant, and survives a cast.
        outside = values[(np.abs(values) > FP16_LARGEST) & np.isfinite(values)]
    return float(outside[np.abs(outside).argmax()]) if outside.size else None


def constants_beyond_fp16(extremes: Mapping[str, float]) -> list[Finding]:
    if not extremes:
        return []
    named = listing([f"{name} ({value:.3g})" for name, value in extremes.items()])
    return [
        Finding(
            "warning",
            f"This FP16 graph has constants beyond FP16's range of ±65,504: {named}. In FP16 "
            "they are infinite, and a row that such a mask covers whole becomes NaN. "
            "Use a smaller constant, such as -1e4, or keep those ops in FP32.",
        )
    ]
