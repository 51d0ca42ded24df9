"""Sizes and lengths written as products of named numbers, such as `chunk * hop / rate`."""

import re
from collections.abc import Mapping
from fractions import Fraction

from exportproof.errors import ExportproofError


class QuantityError(ExportproofError):
    """Its message reads on from "which "."""

    def __init__(self, problem: str, unknown: str | None = None):
        super().__init__(problem)
        self.unknown = unknown


def quantity(text: str, numbers: Mapping[str, float]) -> Fraction:
    """Exact, so that a whole result is seen to be whole."""
    parts = [part.strip() for part in re.split(r"([*×/])", text)]
    value = Fraction(1)
    for operator, term in zip(["*", *parts[1::2]], parts[::2], strict=True):
        if term in numbers:
            factor = Fraction(str(numbers[term]))
        elif re.fullmatch(r"-?\d{1,15}(\.\d{1,15})?", term):
            factor = Fraction(term)
        elif re.fullmatch(r"[^\W\d]\w*", term):
            raise QuantityError(f'needs "{term}"', unknown=term)
        else:
            raise QuantityError("is no product: join numbers and names with * and /")
        if factor <= 0:
            raise QuantityError(f"needs {term} to be greater than 0")
        value = value / factor if operator == "/" else value * factor
    if value > 2**63:
        raise QuantityError("is too large")
    return value


def whole(text: str, numbers: Mapping[str, float]) -> int:
    value = quantity(text, numbers)
    if value.denominator != 1:
        raise QuantityError(f"comes to {float(value):g}, and a size is a whole number")
    return int(value)
