"""The config's word for what a file holds, from the signs that a format finds in it."""

from collections.abc import Iterable

COARSEST_FIRST = ("int4", "palette4", "palette6", "int8", "palette8", "bf16", "fp16")


def integers(bits: int) -> str:
    """The config's nearest word for integers: it has none for 2 or 16 bits, or for 8-bit floats."""
    return "int4" if bits <= 4 else "int8"


def palette(bits: int) -> str:
    return "palette4" if bits <= 4 else "palette6" if bits <= 6 else "palette8"


def coarsest(signs: Iterable[str | None]) -> str | None:
    """The coarsest precision among the signs, or None for a file that is FP32 throughout."""
    found = set(signs)
    return next((word for word in COARSEST_FIRST if word in found), None)
