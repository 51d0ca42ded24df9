"""Which process runs when: rounds in a seeded order, paced by each row's budget."""

import random
from collections.abc import Sequence
from statistics import mean
from typing import TypeVar

from exportproof.records.timings import BenchmarkOptions, Process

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

    Were they all at the start, a machine that warms up would favour it over the others.
    """
    if not done:
        return True
    return len(done) * options.rounds <= round_ * affordable(done, options)


def affordable(done: Sequence[Process], options: BenchmarkOptions) -> int:
    """As many processes as fit the budget. Only a slow start, never slow calls, can overdraw it."""
    whole = mean(process.seconds for process in done)
    calling = mean(
        process.seconds - (process.import_ms + process.load_ms) / 1000 for process in done
    )
    fewest = min(FEWEST_PROCESSES, int(options.budget / max(calling, 1e-3)))
    return min(options.rounds, max(int(options.budget / whole), fewest, 1))
