import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from exportproof.judge.gates import gates_for
from exportproof.judge.outputs import Expected, judge_output
from tests.workflow.tiny import noise

quick = settings(derandomize=True, max_examples=150, deadline=None, database=None)
references = arrays.arrays(
    np.float32,
    arrays.array_shapes(min_dims=0, max_dims=3),
    elements=st.floats(-(2.0**40), 2.0**40, width=32),
)
any_gates = st.builds(
    gates_for,
    st.sampled_from(["fp32", "fp16", "int8"]),
    st.just("float32"),
    st.sampled_from([{}, {"atol": 1e30, "rtol": 1e30, "min_snr_db": -1e3, "min_agreement": 0}]),
)


def judged(reference, port, precision="fp32", written=None, **expected):
    gates = gates_for(precision, "float32", written or {})
    return judge_output(Expected("y", np.asarray(reference), **expected), np.asarray(port), gates)


def problem(*arguments, **keywords):
    return " ".join(judged(*arguments, **keywords).problems)


@quick
@given(references, any_gates)
def test_an_exact_port_passes(reference, gates):
    assert (
        judge_output(Expected("y", reference, argmax=True), reference.copy(), gates).problems == []
    )


@quick
@given(
    references,
    any_gates,
    st.sampled_from([np.nan, np.inf, -np.inf]),
    st.integers(0),
    st.sets(st.integers(0, 1), min_size=1),
)
def test_of_values_that_are_not_finite_only_equal_infinities_agree(
    reference, gates, value, at, sides
):
    pair = [reference.copy(), reference.copy()]
    for side in sides:
        pair[side].flat[at % reference.size] = value
    problems = judge_output(Expected("y", pair[0], noise=1e30), pair[1], gates).problems
    assert bool(problems) == (len(sides) == 1 or np.isnan(value))


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_an_infinity_is_met_by_no_other_value_and_hides_no_other_error(precision):
    reference = np.array([[1.0, -2.0, 0.5, -np.inf]])
    assert not problem(reference, reference, precision, argmax=True)
    for other in (np.inf, -3e38, -1e4, 0):
        port = np.where(np.isinf(reference), other, reference)
        assert "where the reference is -inf" in problem(reference, port, precision)
    assert problem(reference, reference * 1.5, precision)


@quick
@given(arrays.mutually_broadcastable_shapes(num_shapes=2, max_dims=3), any_gates)
def test_no_shape_that_merely_broadcasts_can_pass(shapes, gates):
    ours, theirs = shapes.input_shapes
    problems = judge_output(Expected("y", np.ones(ours)), np.ones(theirs), gates).problems
    assert bool(problems) == (ours != theirs)


@quick
@given(arrays.array_shapes(min_side=0, max_side=2).filter(lambda shape: 0 in shape), any_gates)
def test_an_empty_output_agrees_only_with_its_equal_and_counts_for_nothing(shape, gates):
    same = judge_output(Expected("y", np.ones(shape), argmax=True), np.ones(shape), gates)
    assert (same.problems, same.result.compared) == ([], 0)
    for other in ((*shape, 0), tuple(max(1, size) for size in shape)):
        assert judge_output(Expected("y", np.ones(shape)), np.ones(other), gates).problems


@quick
@given(
    st.integers(-20, 8),
    st.sampled_from([0.0, 0.6, 1.4, -1.0]),
    st.sampled_from(["fp32", "fp16", "int8"]),
)
def test_a_port_that_is_zero_or_far_off_fails_at_every_scale(exponent, gain, precision):
    reference = noise(0, 2, 32) * np.float32(10.0**exponent)
    assert problem(reference, reference * gain, precision, typical=10.0**exponent)


def test_a_loud_row_does_not_hide_a_quiet_one():
    reference = noise(0, 2, 32) * [[1e3], [1e-3]]
    assert "SNR" in problem(reference, reference * [[1], [0.6]], typical=1e3)
    assert "in row 1" in problem(reference, reference * [[1], [0.6]], typical=1e3)


@pytest.mark.parametrize(("precision", "offset"), [("fp32", 1000), ("fp16", 60)])
def test_an_offset_that_all_values_share_does_not_hide_the_rest(precision, offset):
    reference, unrelated = (offset + 0.6 * noise(seed, 1, 64) for seed in (0, 1))
    assert "about its mean" in problem(reference, unrelated, precision)
    assert not problem(reference, unrelated, precision, written={"rtol": 0.1})
    rounded = np.nextafter(reference.astype(f"float{precision[2:]}"), 0)
    assert not problem(reference, rounded, precision)


def test_padding_may_hold_any_number_but_no_nan():
    reference, valid = noise(0, 1, 4, 8), np.array([[True, True, False, False]])
    garbage = np.where(valid[..., None], reference, 99)
    assert problem(reference, garbage)
    assert not problem(reference, garbage, valid=valid)
    assert "NaN" in problem(reference, np.where(valid[..., None], reference, np.nan), valid=valid)
    assert judged(reference, reference, valid=valid & False).result.compared == 0


def test_the_references_noise_lifts_the_default_limit_up_to_a_cap():
    reference = np.array([[10.0, -10.0, 10.0, 0.0] * 4])
    port = reference + np.eye(1, 16, 3) * 0.02
    assert problem(reference, port)
    assert judged(reference, port, noise=0.003).result.atol == pytest.approx(0.024)
    assert not problem(reference, port, noise=0.003)
    assert judged(reference, port, noise=1e3).result.atol == pytest.approx(0.005 * 75**0.5)


def test_no_floor_raises_a_limit_that_the_user_wrote():
    reference = np.array([[1e6, -1e6, 1e6, 0.0] * 4])
    port = reference + 0.1
    assert not problem(reference, port)
    assert "limit 0.005" in problem(reference, port, written={"atol": 0.005}, noise=0.1)


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_mask_constants_are_no_signal(precision):
    reference = np.array([[1.0, -2.0, *[-1e4] * 18]])
    assert problem(reference, np.array([[-2.0, 1.0, *[-1e4] * 18]]), precision)


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
@pytest.mark.parametrize("constant", [-1e4, -1e9])
@pytest.mark.parametrize("row", [0, 1])
def test_a_masked_position_has_to_stay_masked(precision, constant, row):
    reference = np.array([[1.0, -2.0, *[constant] * 38], [constant] * 40])
    for value in (50, 0, -20):
        port = reference.copy()
        port[row, 5] = value
        assert problem(reference, port, precision)


def test_a_quantised_port_may_round_a_mask_constant_or_use_another():
    reference = np.array([[1.0, -2.0, *[-1e9] * 18]])
    for constant in (-0.98e9, -65504, -1e4):
        assert not problem(reference, np.where(reference < -10, constant, reference), "int8")


def test_a_flip_is_excused_only_at_a_near_tie_and_always_counted():
    tie = judged([[2.0, 2.0 - 1e-7, 0.0]], [[2.0 - 1e-7, 2.0, 0.0]], argmax=True)
    assert (tie.problems, tie.result.flips, tie.result.near_ties) == ([], 1, 1)
    close = judged([[2.0, 1.998, 0.0]], [[1.998, 2.0, 0.0]], argmax=True)
    assert (close.result.flips, close.result.near_ties) == (1, 0)
    assert "another argmax" in close.problems[0]


def test_ids_that_are_off_by_one_are_wrong_however_large():
    assert "differs in 2 of 2" in problem([50_000, 60_000], [50_001, 60_001])


def test_the_figures_are_right_and_the_tolerance_that_is_named_passes():
    reference, port = np.array([[3.0, 4.0]]), np.array([[3.0, 4.5]])
    result = judged(reference, port).result
    assert (result.max_abs_error, result.mean_abs_error) == (0.5, 0.25)
    assert result.snr_db == pytest.approx(20)
    assert result.cosine == pytest.approx(27 / (5 * 29.25**0.5))
    assert result.tolerance_needed == pytest.approx(0.1)
    assert not problem(reference, port, written={"atol": 0.101, "rtol": 0.101})
