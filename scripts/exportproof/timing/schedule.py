"""Which process runs when: rounds in a seeded order, paced by each row's budget."""

import math
import random
from collections.abc import Sequence
from statistics import mean
from typing import TypeVar

from exportproof.records.timings import BenchmarkOptions, Process
from exportproof.timing.statistics import latency

T = TypeVar("T")

# With two processes, Student's t is 12.7, and no interval is of any use.
FEWEST_PROCESSES = 3
# A budget cut any finer would go on starting processes, and leave slow calls no warm-up.
MOST_SHARES = 8


def seconds_per_process(options: BenchmarkOptions) -> float:
    return options.budget / min(options.rounds, MOST_SHARES)


def shuffled(entries: Sequence[T], seed: int, round_: int) -> list[T]:
    return random.Random(f"{seed}/{round_}").sample(entries, len(entries))


def is_due(done: Sequence[Process], round_: int, options: BenchmarkOptions) -> bool:
    """A row that cannot afford every round has its turns spread over them.

    Were they all at the start, a machine that warms up would favour it over the others. With a
    margin, half of its turns fall in the first half, and the rest are left out if they suffice.
    """
    if not done:
        return True
    most = affordable(done, options)
    if not options.margin:
        return len(done) * options.rounds <= round_ * most
    half, first = math.ceil(options.rounds / 2), min(most, max(FEWEST_PROCESSES, most // 2))
    if round_ < half:
        return len(done) * half <= round_ * first
    # One look decides. To look after every process would stop at each run of luck.
    if _is_tight([process for process in done if process.round < half], options.margin):
        return False
    later, left = len(done) - first, options.rounds - half
    return len(done) < most and later * left <= (round_ - half) * (most - first)


def _is_tight(done: Sequence[Process], margin: float) -> bool:
    if len(done) < FEWEST_PROCESSES:
        return False
    low, high = latency([process.counted_ms for process in done]).ci95
    return high / low <= (1 + margin) ** 2


def affordable(done: Sequence[Process], options: BenchmarkOptions) -> int:
    """As many processes as fit the budget. Only a slow start, never slow calls, can overdraw it."""
    whole = mean(process.seconds for process in done)
    calling = mean(
        process.seconds - (process.import_ms + process.load_ms) / 1000 for process in done
    )
    fewest = min(FEWEST_PROCESSES, int(options.budget / max(calling, 1e-3)))
    return min(options.rounds, max(int(options.budget / whole), fewest, 1))
