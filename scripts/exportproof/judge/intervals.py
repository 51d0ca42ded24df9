"""95% intervals for what a port does to a set of cases. Neither is ever of zero width."""

import math
from collections.abc import Sequence

from exportproof.records.verdicts import Score

Z = 1.959964
# Counts are whole, so coverage dips at some rates. At 200 cases this lifts it from 93% to 94%.
CONTINUITY = 0.1
Interval = tuple[float, float]


def of_share(count: int, total: int) -> Interval:
    """Wilson's score interval."""
    middle = count + Z**2 / 2
    half = Z * math.sqrt(count * (total - count) / total + Z**2 / 4)
    return max(0.0, (middle - half) / (total + Z**2)), min(1.0, (middle + half) / (total + Z**2))


def ratio(scores: Sequence[Score]) -> float:
    return sum(score.earned for score in scores) / sum(score.possible for score in scores)


def of_change(reference: Sequence[Score], port: Sequence[Score]) -> Interval:
    """For the port's ratio less the reference's, on the same cases.

    For answers that are right or wrong, this is Tango's score interval. Other scores are first
    written as so many steps up and down, of one size that keeps their mean and their variance.
    """
    change = ratio(port) - ratio(reference)
    parts = [change + b - a for a, b in zip(_pulls(reference), _pulls(port), strict=True)]
    moved = sum(map(abs, parts))
    step = sum(part**2 for part in parts) / moved if moved else 0.0
    # A few small changes do not show that a whole case is never lost, so the step starts at that.
    seen = sum(a != b for a, b in zip(reference, port, strict=True))
    step += max(0.0, 1 - step) * 0.5**seen
    step = step or 1.0
    up, down = (sum(max(0.0, sign * part) for part in parts) / step for sign in (1, -1))
    return step * -_upper(down, up, len(parts)), step * _upper(up, down, len(parts))


def _pulls(scores: Sequence[Score]) -> list[float]:
    """How far each case moves the ratio, to first order and times the number of cases."""
    whole, mean = ratio(scores), sum(score.possible for score in scores) / len(scores)
    return [(score.earned - whole * score.possible) / mean for score in scores]


def _upper(up: float, down: float, total: int) -> float:
    """The largest true change that Tango's test does not reject, by bisection."""
    low, high = (up - down) / total, 1.0
    for _ in range(60):
        change = (low + high) / 2
        slope = (2 * total - up + down) * change - up - down
        root = math.sqrt(max(0.0, slope**2 + 8 * total * down * change * (1 - change)))
        falls = (root - slope) / (4 * total)  # the likeliest share of steps down, given that change
        variance = total * (2 * falls + change * (1 - change))
        if max(0.0, total * change - up + down - CONTINUITY) ** 2 <= Z**2 * variance:
            low = change
        else:
            high = change
    return low
