"""The interval of a change in quality, in seeded simulations of 200 cases."""

import functools

import numpy as np
import pytest

from exportproof.judge.intervals import of_change, of_share
from exportproof.records.verdicts import Score

CASES = 200
RIGHT, WRONG = Score(1, 1), Score(0, 1)


@functools.cache
def interval(gained, lost, cases=CASES):
    same = [RIGHT] * (cases - gained - lost)
    return of_change(
        [WRONG] * gained + [RIGHT] * lost + same, [RIGHT] * gained + [WRONG] * lost + same
    )


def coverage(gain, loss):
    trials = np.random.default_rng(0).multinomial(CASES, [gain, loss, 1 - gain - loss], 10_000)
    found = (interval(gained, lost) for gained, lost, _ in trials.tolist())
    return np.mean([low <= gain - loss <= high for low, high in found])


@pytest.mark.parametrize("gain", [0, 0.002, 0.01])
def test_it_covers_the_true_change_in_accuracy_when_few_cases_flip(gain):
    for loss in (0, 0.001, 0.005, 0.01, 0.015, 0.02, 0.03, 0.05):
        assert coverage(gain, loss) >= 0.93, loss


@pytest.mark.parametrize(("gain", "loss"), [(0, 0.1), (0.05, 0.05), (0.02, 0.08), (0.2, 0.1)])
def test_it_is_no_wider_than_it_must_be_when_many_flip(gain, loss):
    assert 0.93 <= coverage(gain, loss) <= 0.97


@pytest.mark.parametrize("flipping", [0.005, 0.02, 0.1, 0.4])
def test_it_covers_the_true_change_in_word_error_rate(flipping):
    """Clips have 5 to 35 words. One that changes gets up to 4 more errors, or one fewer."""
    random, steps, covered = np.random.default_rng(0), [-1, 1, 1, 2, 4], []
    true = flipping * np.mean(steps) / 20
    for _ in range(1000):
        words = random.integers(5, 36, CASES)
        errors = 1 + random.binomial(words, 0.05)
        more = random.choice(steps, CASES) * (random.random(CASES) < flipping)
        sides = (list(map(Score, e.tolist(), words.tolist())) for e in (errors, errors + more))
        low, high = of_change(*sides)
        covered.append(low <= true <= high)
    assert 0.93 <= np.mean(covered) <= (0.97 if flipping >= 0.1 else 1)


@pytest.mark.parametrize("cases", [1, 2, CASES, 5000])
def test_it_has_a_width_though_no_case_flips_or_all_do(cases):
    # With no flip, Tango's interval is z² / (n + z²) either way, before its correction.
    low, high = interval(0, 0, cases)
    assert -low == high and 1 < high / (3.8415 / (cases + 3.8415)) < 1.1
    low, high = interval(0, cases, cases)
    assert pytest.approx(low) == -1 and low < high


def test_a_share_has_wilsons_interval():
    from scipy.stats import binomtest

    for count in (0, 5, CASES):
        wanted = binomtest(count, CASES).proportion_ci(method="wilson")
        assert of_share(count, CASES) == pytest.approx(tuple(wanted), abs=1e-7)
