"""Find the point at which the output's error comes in.

The source runs on the port's values up to some point, and on its own from there. Moving that
point on by one changes the output by exactly what one module's own error does to it. So an error
that never reaches the output, as in padding, blames nobody.
"""

import bisect
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from exportproof.arrays import Array
from exportproof.diagnose.matching import Match
from exportproof.diagnose.replay import Replay, TracePoint
from exportproof.diagnose.scopes import lineage
from exportproof.diagnose.symptom import Symptom
from exportproof.diagnose.trace import Values

# The own error, relative to the signal, that rounding gives a sound module at most.
ROUNDING = {"fp32": 2e-5, "fp16": 4e-3, "quantised": 0.1}
GROSS = 10  # times that
# Shares of the output's error. A gross fault may be the first of many, as when every layer has it.
SOME, MUCH = 0.04, 0.25
SUSPECTS = 6


@dataclass(frozen=True)
class Origin:
    position: int  # among the matches; one past them for the code after the last
    share: float  # of the output's error


def spliced(
    replay: Replay, values: Values, names: Mapping[TracePoint, str], symptom: Symptom
) -> Array:
    """The source's output when it is given the named values at those points."""
    try:
        outputs = replay.run(lambda point, _: values[names[point]] if point in names else None)
        return symptom.counted(outputs[symptom.expected.name])
    except Exception:  # the source cannot go on from the port's values
        return np.full_like(symptom.counted(symptom.port), np.nan)


class Splices:
    """The output when the source has the port's values at the first so many matches."""

    def __init__(
        self, replay: Replay, matches: Sequence[Match], values: Values, symptom: Symptom, own: Array
    ):
        self.replay, self.matches, self.values, self.symptom = replay, matches, values, symptom
        self._outputs = {0: symptom.counted(own), len(matches) + 1: symptom.counted(symptom.port)}

    def output(self, count: int) -> Array:
        count = min(count, len(self.matches) + 1)
        if count not in self._outputs:
            names = {match.point: match.value for match in self.matches[:count]}
            self._outputs[count] = spliced(self.replay, self.values, names, self.symptom)
        return self._outputs[count]

    def share(self, start: int, end: int) -> float:
        """How much of the output's error the matches from `start` to before `end` bring in."""
        whole = _distance(self.output(0), self.output(len(self.matches) + 1))
        if math.isinf(whole):
            before, after = (_distance(self.output(0), self.output(n)) for n in (start, end))
            return float(math.isinf(after) and not math.isinf(before))
        return _distance(self.output(start), self.output(end)) / whole if whole else 0.0


def locate(splices: Splices, precision: str) -> Origin | None:
    """Where the error comes in. None where it builds up little by little."""
    matches, limit = splices.matches, ROUNDING[precision]
    for position in _suspects(splices, limit):
        least = SOME if matches[position].own_error > GROSS * limit else MUCH
        share = splices.share(position, position + 1)
        if share >= least and _lasts(splices, position, least / 2):
            return Origin(position, share)
    # An error of ordinary size can still be the one that the rest of the model magnifies.
    positions = range(len(matches) + 1)
    position = bisect.bisect_left(positions, True, key=lambda n: splices.share(0, n + 1) >= 0.5)
    position = min(position, len(matches))
    share = splices.share(position, position + 1)
    return Origin(position, share) if share >= MUCH and _lasts(splices, position, SOME) else None


def _suspects(splices: Splices, limit: float) -> Iterator[int]:
    """Those with more own error than rounding explains: the first that matter, and the largest."""
    errors = [match.own_error for match in splices.matches]
    beyond = [position for position, error in enumerate(errors) if error > limit]
    if len(beyond) > SUSPECTS and splices.share(0, beyond[0] + 1) < SOME:
        first = bisect.bisect_left(beyond, True, key=lambda n: splices.share(0, n + 1) >= SOME)
        beyond = beyond[first:]
    largest = sorted(beyond, key=lambda position: -errors[position])
    yield from sorted({*beyond[:SUSPECTS], *largest[:SUSPECTS]})


def _lasts(splices: Splices, position: int, least: float) -> bool:
    """An export may move a factor from one module to the next. That difference is soon undone."""
    matches = splices.matches
    if position == len(matches):
        return True
    ends = {position + 1, position + 2}
    if around := lineage(matches[position].point.owner.module)[:-1]:
        end = position + 1
        while end < len(matches) and around[-1] in lineage(matches[end].point.owner.module):
            end += 1
        ends.add(end)
    return all(splices.share(0, end) >= least for end in sorted(ends))


def _distance(before: Array, after: Array) -> float:
    if before.shape != after.shape:
        return math.inf
    finite = np.isfinite(before)
    distance = float(np.linalg.norm(after[finite] - before[finite]))
    return distance if math.isfinite(distance) else math.inf
