"""A seeded sample of ONNX's node tests. `python -m tests.conformance.onnx_nodes` runs them all."""

import random
from copy import deepcopy

import numpy as np
import pytest

from tests.conformance.onnx_nodes import is_expanded, load_cases, run_case

SAMPLE = 800


@pytest.fixture(scope="module")
def cases():
    return {case.name: case for case in load_cases() if not is_expanded(case.name)}


def test_each_case_passes_or_is_refused_by_name(cases, branches):
    outcomes = [run_case(case) for case in random.Random(0).sample(list(cases.values()), SAMPLE)]
    assert [outcome for outcome in outcomes if outcome.verdict not in ("pass", "refused")] == []
    passed = [outcome for outcome in outcomes if outcome.verdict == "pass"]
    assert len(passed) >= 0.68 * SAMPLE
    assert len({outcome.op_type for outcome in passed}) >= 120


@pytest.mark.parametrize(
    "spoil",
    [lambda y: y * np.float32(1.002), lambda y: y[None], np.float64, lambda y: y * np.nan],
    ids=["value", "shape", "type", "NaN"],
)
def test_the_driver_notices_a_wrong_answer(cases, spoil):
    case = deepcopy(cases["test_add"])
    ((inputs, (expected,)),) = case.data_sets
    case.data_sets = [(inputs, [spoil(expected)])]
    assert run_case(case).verdict == "wrong"
