"""Seeded simulations of a machine whose processes differ by more than their calls do."""

import numpy as np
import pytest

from exportproof.timing.statistics import latency, speedup, student_t, weighted_sum

TRIALS = 400


def timed(random, processes, ms=10.0, spread=0.02, disturbed=0.0, drift=(1,)):
    """The true p50 is `ms`, but for the share of processes that a neighbour slows by half."""
    levels = ms * random.lognormal(0, spread, processes)
    levels *= np.where(random.random(processes) < disturbed, 1.5, 1)
    levels *= np.take(drift, np.arange(processes) * len(drift) // processes)
    return latency(levels[:, None] * random.lognormal(0, 0.02, (processes, 20)))


def share(outcome, seed, baseline, row, count=TRIALS):
    random = np.random.default_rng(seed)
    trials = (speedup(timed(random, **baseline), timed(random, **row)) for _ in range(count))
    return np.mean([trial.outcome == outcome for trial in trials])


def test_the_figures_are_those_of_all_calls():
    result = latency([range(1, 51), range(51, 102)])
    assert (result.min, result.p50, result.mean, result.p90, result.p95) == (1, 51, 51, 91, 96)
    assert result.stdev == pytest.approx((101 * 102 / 12) ** 0.5)
    assert (result.samples, result.processes) == (101, 2)


@pytest.mark.parametrize(
    ("freedom", "published"), [(1, 12.706), (4, 2.776), (5, 2.571), (10, 2.228), (120, 1.980)]
)
def test_students_t_is_the_published_one(freedom, published):
    assert student_t(freedom) == pytest.approx(published, abs=0.001)


@pytest.mark.parametrize("processes", [2, 3, 5, 8, 15])
def test_the_interval_holds_the_true_p50_in_95_of_100(processes):
    random = np.random.default_rng(processes)
    intervals = [timed(random, processes).ci95 for _ in range(TRIALS)]
    # Three standard errors of the simulation itself, either way.
    assert 0.917 <= np.mean([low <= 10 <= high for low, high in intervals]) <= 0.983


def test_more_calls_in_the_same_processes_do_not_narrow_the_interval():
    assert latency([[9] * 1000, [10] * 1000, [11] * 1000]).ci95 == latency([[9], [10], [11]]).ci95


@pytest.mark.parametrize(
    ("baseline", "row"),
    [
        ({"processes": 3}, {"processes": 3}),
        ({"processes": 8}, {"processes": 8}),
        ({"processes": 3, "spread": 0.1}, {"processes": 8}),
        ({"processes": 8, "disturbed": 0.15}, {"processes": 8, "disturbed": 0.15}),
    ],
)
def test_a_backend_shows_no_difference_from_itself(baseline, row):
    assert share("no difference", 1, baseline, row, 3000) >= 0.94


@pytest.mark.parametrize("disturbed", [0, 0.02])
def test_a_slow_down_of_a_tenth_shows(disturbed):
    machine = {"processes": 8, "spread": 0.03, "disturbed": disturbed}
    assert share("slower", 2, machine, machine | {"ms": 11}) >= 0.9


@pytest.mark.parametrize("processes", [24, 12])
@pytest.mark.parametrize(
    ("ms", "outcome", "least"), [(10, "no difference", 0.94), (11, "slower", 0.9)]
)
def test_a_machine_that_drifts_neither_hides_a_difference_nor_makes_one(
    processes, ms, outcome, least
):
    machine = {"processes": 24, "drift": (1, 1.25, 1.5, 1.25, 1, 1.25)}
    assert share(outcome, 4, machine, machine | {"processes": processes, "ms": ms}) >= least


def test_no_outcome_contradicts_the_two_p50s():
    # Faster in every round but one, which holds most of the calls.
    row = latency([[9]] * 13 + [[12] * 100])
    assert speedup(latency([[10]] * 14), row).outcome == "no difference"


def test_one_process_supports_no_comparison():
    alone, several = latency([[1, 2, 4]]), latency([[100], [101], [102]])
    assert alone.ci95 == (1, 4)
    assert (speedup(several, alone), speedup(alone, several)) == (None, None)


def test_the_interval_of_a_sum_holds_the_true_sum():
    random = np.random.default_rng(3)
    sums = [
        weighted_sum([(1, timed(random, 3, 100)), (4, timed(random, 8, 10))]) for _ in range(TRIALS)
    ]
    assert np.mean([low <= 140 <= high for low, high in (s.ci95 for s in sums)]) >= 0.93
