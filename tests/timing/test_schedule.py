import dataclasses

import pytest

from exportproof.records.timings import BenchmarkOptions, Process
from exportproof.timing.schedule import is_due, seconds_per_process, shuffled

OPTIONS = BenchmarkOptions(threads=1, runs=20, warmup=3, rounds=8, seed=0, budget=15)


@pytest.mark.parametrize(
    ("starting", "calling", "expected"),
    [
        (0.5, 1, [0, 1, 2, 3, 4, 5, 6, 7]),
        (1, 2.5, [0, 2, 4, 6]),
        (7, 1, [0, 3, 6]),  # a slow start alone does not cost a row its interval
        (1, 6, [0, 4]),
        (1, 17, [0]),
    ],
)
def test_a_row_gets_the_rounds_that_it_can_afford_spread_evenly(starting, calling, expected):
    process = Process(starting * 1000, 0, 0, 0, (), 0, seconds=starting + calling)
    rounds = []
    for round_ in range(OPTIONS.rounds):
        if is_due([process] * len(rounds), round_, OPTIONS):
            rounds.append(round_)
    assert rounds == expected


@pytest.mark.parametrize(("rounds", "seconds"), [(2, 8), (8, 2), (24, 2), (1000, 2)])
def test_many_rounds_do_not_leave_a_process_without_time(rounds, seconds):
    assert seconds_per_process(dataclasses.replace(OPTIONS, rounds=rounds, budget=16)) == seconds


def test_the_order_depends_on_the_seed_and_the_round_alone():
    rows = list(range(10))
    assert shuffled(rows, 0, 0) == shuffled(rows, 0, 0)
    orders = {tuple(shuffled(rows, seed, round_)) for seed in (0, 1) for round_ in (0, 1)}
    assert len(orders) == 4
    assert all(sorted(order) == rows for order in orders)
