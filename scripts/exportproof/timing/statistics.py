"""Intervals whose unit is the process, as the calls in one process are not independent.

A percentile bootstrap of a few processes is far too narrow. So processes are resampled by
leaving one out (the jackknife), and that standard error is widened by Student's t. Noise
multiplies a time, and a speed-up divides two, so the work is done in logarithms.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from exportproof.records.timings import Latency, Speedup

Interval = tuple[float, float]

# From this many processes on, the fastest and the slowest do not count towards an interval.
PROCESSES_PER_TRIM = 7
# Resampling cannot see what all of a row's processes share, such as where its file lies in memory.
LEAST_MARGIN = 1.01


class Total(NamedTuple):
    """Several latencies added up, overall and side by side."""

    p50: float
    by_process: tuple[float, ...]

    @property
    def ci95(self) -> Interval | None:
        return _interval(self.p50, self.by_process) if len(self.by_process) > 1 else None


def latency(processes: Sequence[Sequence[float]]) -> Latency:
    """From each process's calls, in milliseconds and in the order of the rounds."""
    calls = np.concatenate([np.asarray(process, float) for process in processes])
    p50, p90, p95 = map(float, np.percentile(calls, (50, 90, 95)))
    medians = tuple(float(np.median(process)) for process in processes)
    return Latency(
        p50=p50,
        p95=p95,
        ci95=Total(p50, medians).ci95 or (float(calls.min()), float(calls.max())),
        min=float(calls.min()),
        mean=float(calls.mean()),
        stdev=float(calls.std(ddof=1)) if calls.size > 1 else 0.0,
        p90=p90,
        samples=calls.size,
        processes=len(processes),
        by_process=medians,
    )


def spread(timed: Latency) -> float:
    """The standard deviation of the processes' medians, as a share.

    Those that an interval trims are pulled in to the rest: they harm neither it nor p50.
    """
    logs, trim = np.sort(np.log(timed.by_process)), timed.processes // PROCESSES_PER_TRIM
    return float(logs.clip(logs[trim], logs[-1 - trim]).std(ddof=1))


def speedup(baseline: Latency | Total, row: Latency | Total) -> Speedup | None:
    """Compared round by round, so that what slowed the whole machine for a while cancels.

    One process says nothing of the next, so it supports no comparison.
    """
    before, after = _side_by_side([baseline.by_process, row.by_process])
    if len(before) < 2:
        return None
    ratio = baseline.p50 / row.p50
    low, high = _interval(ratio, before / after)
    low, high = min(low, ratio / LEAST_MARGIN), max(high, ratio * LEAST_MARGIN)
    if low <= 1 <= high:
        return Speedup(ratio, (low, high), "no difference")
    return Speedup(ratio, (low, high), "faster" if low > 1 else "slower")


def weighted_sum(terms: Sequence[tuple[int, Latency]]) -> Total:
    counts = np.array([count for count, _ in terms])
    sums = counts @ _side_by_side([term.by_process for _, term in terms])
    return Total(sum(count * term.p50 for count, term in terms), tuple(sums.tolist()))


def student_t(freedom: int) -> float:
    """The 97.5% point: tabulated where the Cornish-Fisher series is not yet good to 0.001."""
    if freedom <= 4:
        return (12.706, 4.303, 3.182, 2.776)[freedom - 1]
    series = (1.95996, 2.37227, 2.82250, 2.55585, 1.58953)
    return sum(term / freedom**power for power, term in enumerate(series))


def _side_by_side(series: Sequence[Sequence[float]]) -> np.ndarray:
    """One row for each series, and one column for each process of the shortest.

    Every series is spread over all rounds, so a longer one has its neighbours merged.
    """
    count = min(map(len, series))

    def merged(values: Sequence[float]) -> list[float]:
        edges = (index * len(values) // count for index in range(count + 1))
        return [float(np.median(values[start:end])) for start, end in itertools.pairwise(edges)]

    return np.array([merged(values) for values in series])


def _interval(estimate: float, values: Sequence[float] | np.ndarray) -> Interval:
    """Around the values' trimmed mean, and stretched to hold the figure that is reported."""
    logs = np.log(values)
    count, trim = len(logs), len(logs) // PROCESSES_PER_TRIM

    def centre(values: np.ndarray) -> float:
        return float(np.sort(values)[trim : len(values) - trim].mean())

    resampled = [centre(np.delete(logs, left_out)) for left_out in range(count)]
    margin = student_t(count - 2 * trim - 1) * math.sqrt((count - 1) * np.var(resampled))
    low, high = math.exp(centre(logs) - margin), math.exp(centre(logs) + margin)
    return min(low, estimate), max(high, estimate)
