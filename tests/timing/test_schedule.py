import dataclasses

import numpy as np
import pytest

from exportproof.config.schema import BenchmarkConfig
from exportproof.records.timings import BenchmarkOptions, Process
from exportproof.timing.schedule import is_due, seconds_per_process, shuffled
from exportproof.timing.statistics import latency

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


def timed(medians, seconds):
    """The processes that a row gets under the default options, if these are their medians."""
    options, done = dataclasses.replace(OPTIONS, rounds=24, margin=0.05), []
    for round_ in range(options.rounds):
        if is_due(done, round_, options):
            calls = (medians[len(done)],)
            done.append(Process(0, 0, 0, 0, calls, 0, round=round_, seconds=seconds))
    return done


@pytest.mark.parametrize(
    ("other", "seconds", "expected"),
    [
        (101, 2.5, [0, 4, 8]),
        (120, 2.5, [0, 4, 8, 12, 16, 20]),
        (101, 0.1, list(range(12))),
        (150, 0.1, list(range(24))),
    ],
)
def test_a_row_stops_half_way_only_if_its_interval_is_tight(other, seconds, expected):
    assert [process.round for process in timed([100, other] * 12, seconds)] == expected


@pytest.mark.parametrize("spread", [0.02, 0.05])
def test_an_interval_still_holds_the_true_p50_when_a_row_may_stop(spread):
    trials = np.random.default_rng(0).lognormal(0, spread, (1000, 6))
    intervals = [latency([p.calls_ms for p in timed(trial, 2.5)]).ci95 for trial in trials]
    assert 0.91 <= np.mean([low <= 1 <= high for low, high in intervals]) <= 0.97


@pytest.mark.parametrize(
    ("written", "margin"),
    [({}, 0.05), ({"budget": 60}, 0), ({"rounds": 8}, 0), ({"budget": 60, "margin": 0.01}, 0.01)],
)
def test_rounds_or_a_budget_that_are_asked_for_are_spent(written, margin):
    assert BenchmarkConfig(**written).resolved()["margin"] == margin


@pytest.mark.parametrize(("rounds", "seconds"), [(2, 8), (8, 2), (24, 2), (1000, 2)])
def test_many_rounds_do_not_leave_a_process_without_time(rounds, seconds):
    assert seconds_per_process(dataclasses.replace(OPTIONS, rounds=rounds, budget=16)) == seconds


def test_the_order_depends_on_the_seed_and_the_round_alone():
    rows = list(range(10))
    assert shuffled(rows, 0, 0) == shuffled(rows, 0, 0)
    orders = {tuple(shuffled(rows, seed, round_)) for seed in (0, 1) for round_ in (0, 1)}
    assert len(orders) == 4
    assert all(sorted(order) == rows for order in orders)
