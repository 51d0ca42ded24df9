"""Whether a row is slower than in another run, by more than a machine differs between runs.

A run's intervals know nothing of the next run. What disturbs a machine only ever adds time, so
the rows' least disturbed processes are compared, and the others tell how disturbed they may be.
"""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from exportproof.records.timings import Latency
from exportproof.timing.statistics import PROCESSES_PER_TRIM

DRIFT = 1.3  # what an undisturbed machine is allowed to differ by, from one run to the next
USUAL_DRIFT = 1.1  # so much of a slowdown, up to half of it, noise need not explain
FALSE_ALARMS = 0.03  # for a whole comparison; the rest of 1 in 20 is left for more drift than that


class Slowdown(NamedTuple):
    factor: float  # of the least disturbed processes
    is_certain: bool  # the noise in the two runs is unlikely to have made it


def slowdowns(pairs: Sequence[tuple[Latency, Latency]]) -> list[Slowdown]:
    """For every pair of an old and a new latency in one comparison, each of 2 processes or more."""
    noise = [_noise(pair) for pair in pairs]
    pooled = [ratio for own in noise for ratio in own]
    found = []
    for (old, new), own in zip(pairs, noise, strict=True):
        # One lucky process must not set a mark that no later run can meet.
        mark = sorted(old.by_process)[old.processes // PROCESSES_PER_TRIM]
        factor = min(new.by_process) / mark
        rest = factor / min(USUAL_DRIFT, factor**0.5)
        shares = (fmean(r >= rest for r in ratios) for ratios in (own, pooled))
        # Never 0: a few processes cannot show that there is no such noise.
        share = max(*shares, 0.25 / len(pooled))
        found.append(Slowdown(factor, share**new.processes * len(pairs) <= FALSE_ALARMS))
    return found


def _noise(pair: tuple[Latency, Latency]) -> list[float]:
    """How much longer each process took than the fastest of its own row and run."""
    return [ms / min(side.by_process) for side in pair for ms in sorted(side.by_process)[1:]]
