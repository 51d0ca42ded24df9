"""Find the value in the port that stands for each of the source's tensors.

Values decide, so a graph needs no names. Scopes settle ties, and find the counterpart of a tensor
that the port gets so wrong that nothing resembles it.
"""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from exportproof.arrays import Array
from exportproof.diagnose.figures import peak, relative_error
from exportproof.diagnose.replay import Replay, TracePoint
from exportproof.diagnose.scopes import Scopes
from exportproof.formats.findings import FP16_LARGEST
from exportproof.judge.metrics import MASK_CONSTANT

SKETCH = 1024  # the elements of a value that are looked at to recognise it
ALIKE = 0.5  # in relative error; unrelated values of one scale are 1.4 apart
SAME = 0.02  # for a value that may resemble a tensor by chance, or that has a tensor already
FEW_VALUES = 16
CLEARLY = 3  # times nearer


@dataclass(frozen=True)
class Match:
    point: TracePoint
    value: str
    own_error: float  # with the port's values in place of all the earlier points
    error: float  # against the source left alone
    peak: float


def match(replay: Replay, scopes: Scopes) -> tuple[list[Match], dict[str, Array]]:
    """The matches in the order of execution, and the outputs of the source left alone."""
    matcher = _Matcher(scopes)
    replay.run(matcher.survey)
    matches, outputs = _follow(replay, matcher, set())
    if refuted := _refuted(matches):
        return _follow(replay, matcher, refuted)
    return matches, outputs


def _refuted(matches: Sequence[Match]) -> set[TracePoint]:
    """Points whose value only looked right, such as one with two axes of one size swapped.

    A real error carries on. After a false one the port is sound again, and it is the source, fed
    that value, that goes wrong.
    """
    return {
        found.point
        for found, following in itertools.pairwise(matches)
        if ALIKE <= min(found.own_error, found.error) < math.inf
        and following.own_error > max(SAME, CLEARLY**2 * following.error)
    }


def _follow(
    replay: Replay, matcher: "_Matcher", left_out: set[TracePoint]
) -> tuple[list[Match], dict[str, Array]]:
    values = matcher.scopes.trace.values
    matcher.taken.clear()
    chosen: dict[TracePoint, tuple[str, float]] = {}

    def follow(point: TracePoint, tensor: Array) -> Array | None:
        if point in left_out or (name := matcher.choose(point, tensor)) is None:
            return None
        error = relative_error(tensor, values[name])
        chosen[point] = name, error
        # Nothing after a NaN could be recognised, so the source keeps its own values there.
        port = values[name].reshape(tensor.shape)
        return port if math.isfinite(error) else np.where(np.isfinite(port), port, tensor)

    replay.run(follow)
    matches = []

    def measure(point: TracePoint, tensor: Array) -> None:
        if point in chosen and values[chosen[point][0]].size == tensor.size:
            name, own = chosen[point]
            error = relative_error(tensor, values[name])
            matches.append(Match(point, name, own, error, peak(tensor)))

    return matches, replay.run(measure)


class _Matcher:
    def __init__(self, scopes: Scopes):
        self.scopes, trace = scopes, scopes.trace
        self.names: dict[int, list[str]] = defaultdict(list)  # by size, in the order of execution
        self.shapes: dict[str, tuple[int, ...]] = {}
        sketches = defaultdict(list)
        for name in (*trace.inputs, *trace.producers):
            if name in trace.values and (value := trace.values[name]).dtype.kind == "f":
                self.names[value.size].append(name)
                self.shapes[name] = value.shape
                sketches[value.size].append(_sketch(value))
        self.sketches = {size: np.stack(rows) for size, rows in sketches.items()}
        self.surveyed: dict[TracePoint, dict[str, float]] = {}
        self.nearest: dict[str, tuple[float, int]] = {}  # by value: its likeliest point
        self.taken: set[str] = set()

    def survey(self, point: TracePoint, tensor: Array) -> None:
        self.surveyed[point] = self._distances(tensor)
        for name, distance in self.surveyed[point].items():
            self.nearest[name] = min(self.nearest.get(name, (ALIKE, -1)), (distance, point.index))

    def choose(self, point: TracePoint, tensor: Array) -> str | None:
        distances = {n: d for n, d in self._distances(tensor).items() if self._is_free(n, point)}
        hinted, passed = self._hints(point, tensor, distances)
        loosest = ALIKE if tensor.size >= FEW_VALUES else SAME
        alike = [
            name
            for name, distance in distances.items()
            if name not in passed and distance < (SAME if name in self.taken else loosest)
        ]
        best = min(alike, key=distances.__getitem__, default=None)
        if hinted:
            named = min(hinted, key=distances.__getitem__)
            if distances[named] >= ALIKE:  # resemblance says nothing, so go by the order of calls
                named = next((name for name in hinted if name not in self.taken), named)
            is_sure = best is not None and CLEARLY * distances[best] < distances[named]
            if not is_sure or distances[best or named] > SAME:
                best = named
        if best is not None:
            self.taken.add(best)
        return best

    def _is_free(self, name: str, point: TracePoint) -> bool:
        """A convolution with a batch norm folded in gives the norm's output, and not its own."""
        distance, index = self.nearest.get(name, (ALIKE, -1))
        return (
            index <= point.index or self.surveyed[point].get(name, 0) <= CLEARLY * distance + 1e-6
        )

    def _hints(
        self, point: TracePoint, tensor: Array, free: dict[str, float]
    ) -> tuple[list[str], set[str]]:
        """The values on the border of the point's modules; and those before it, which then lose."""
        for side in ("out", "in"):
            for role in (role for role in point.roles if role.side == side):
                module = role.call.module
                border = (self.scopes.leaving if side == "out" else self.scopes.entering)(module)
                hinted = [n for n in free if n in border and _alike(self.shapes[n], tensor.shape)]
                if hinted:
                    before = self.scopes.made_in(module) | self.scopes.entering(module) | self.taken
                    return hinted, before - border if side == "out" else set()
        return [], set()

    def _distances(self, tensor: Array) -> dict[str, float]:
        if tensor.size not in self.sketches:
            return {}
        source, ports = _sketch(tensor), self.sketches[tensor.size]
        with np.errstate(all="ignore"):
            gaps = ports - source
            distances = _shares(np.sqrt(np.vecdot(gaps, gaps)), np.linalg.norm(source))
            odd = ~np.isfinite(gaps.sum(1)) | (source.min() < 10 * MASK_CONSTANT)
            distances[odd] = _distances_of_extremes(source, ports[odd])
        return dict(zip(self.names[tensor.size], distances.tolist(), strict=True))


def _distances_of_extremes(source: Array, ports: Array) -> Array:
    """An overflow of a huge number, or another mask constant, is still the same value."""
    same = (np.abs(source) > FP16_LARGEST) & (ports == np.sign(source) * np.inf)
    masking = source < 10 * MASK_CONSTANT
    same |= masking & (ports < MASK_CONSTANT) & (masking | (source == 0)).all()
    known = np.isfinite(ports) & np.isfinite(source) | same
    error = np.linalg.norm(np.where(known & ~same, ports - source, 0), axis=1)
    signal = np.linalg.norm(np.where(known & np.isfinite(source), source, 0), axis=1)
    # A value that is mostly NaN, or that agrees only in being zero there, shows little.
    unknown = 1 - known.mean(1)
    return _shares(error, signal) + np.where((signal > 0) | (unknown == 0), SAME * unknown, 1)


def _shares(error: Array, signal: Any) -> Array:
    return np.where(error == 0, 0, np.minimum(error / signal, 1e6))


def _alike(port: tuple[int, ...], source: tuple[int, ...]) -> bool:
    """Of two shapes with one size: whether one only merges axes of the other."""
    ends = [set(np.cumprod((1, *shape)).tolist()) for shape in (port, source)]
    return ends[0] <= ends[1] or ends[1] <= ends[0]


def _sketch(values: Array) -> Array:
    if values.size <= SKETCH:
        return values.ravel().astype(np.float64)
    return values[np.unravel_index(_positions(values.size), values.shape)].astype(np.float64)


@functools.cache
def _positions(size: int) -> Array:
    return np.sort(np.random.default_rng(0).integers(size, size=SKETCH))
