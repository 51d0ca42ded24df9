"""Rounding, overflow and underflow, which Apple's tests are too lenient to see."""

import coremltools as ct
import numpy as np
import pytest
import torch
from coremltools.converters.mil import Builder as mb

from exportproof.executors.mil import MilExecutor, evaluate
from exportproof.executors.mil.kernels import KERNELS
from exportproof.executors.mil.ops import linear
from tests.executors.mil.programs import half, program, run, single

EVERY_HALF = np.arange(2**16, dtype=np.uint16).view(np.float16)
TINY = 2.0**-24  # the smallest subnormal


def to_half(*values):
    return run(lambda x: mb.cast(x=x, dtype="fp16"), x=single(*values)).tolist()


def test_a_tie_rounds_to_the_even_neighbour():
    assert to_half(2049, 2051, 2049.01, 18_625) == [2048, 2052, 2050, 18_624]


def test_overflow_starts_half_a_step_above_the_largest_value():
    assert to_half(65_519.9, 65_520, -65_520, -3.4e38) == [65_504, np.inf, -np.inf, -np.inf]


def test_small_values_become_subnormal_and_then_zero():
    assert to_half(3.4 * TINY, 0.51 * TINY, 0.5 * TINY, 1e-12) == [3 * TINY, TINY, 0, 0]


def test_every_intermediate_value_is_rounded():
    def add_and_take_away(x):
        return mb.sub(x=mb.add(x=x, y=np.float16(2048)), y=np.float16(2048))

    assert run(add_and_take_away, x=half(0.9, 1.1, 3)).tolist() == [0, 2, 4]


def test_an_overflow_in_the_middle_reaches_the_output():
    def root_of_square(x):
        return mb.sqrt(x=mb.square(x=x))

    assert run(root_of_square, x=half(255, 256, 1e-4)).tolist() == [255, np.inf, 0]


def test_an_op_accumulates_in_fp32_and_rounds_once():
    def total(x):
        return mb.linear(x=x, weight=np.ones((1, 4096), np.float16))

    assert run(total, x=np.ones(4096, np.float16)).tolist() == [4096]  # FP16 sums stall at 2048


def test_an_epsilon_that_underflowed_no_longer_guards_a_division():
    def normalise(x):
        return mb.layer_norm(x=x, axes=[0], epsilon=np.float16(1e-12))

    assert np.isnan(run(normalise, x=half(3, 3, 3))).all()


def test_a_row_masked_with_minus_infinity_is_nan_in_attention():
    def attend(x, mask):
        return mb.scaled_dot_product_attention(query=x, key=x, value=x, attn_mask=mask)

    mask = half([[0, -np.inf], [-np.inf, -np.inf]])
    result = run(attend, ct.target.iOS18, x=half([[1, 2], [3, 4]]), mask=mask)
    np.testing.assert_array_equal(result, [[[1, 2], [np.nan, np.nan]]])


@pytest.mark.parametrize("name", ["relu", "relu6", "sign", "sigmoid", "reduce_max", "softmax"])
def test_no_op_turns_a_nan_into_a_number(name):
    assert np.isnan(run(lambda x: getattr(mb, name)(x=x), x=half(np.nan, 1))).any()


def test_a_weight_that_is_widened_in_pieces_is_summed_in_fp32(monkeypatch):
    monkeypatch.setattr(linear, "PIECE", 6)
    weight, bias = half([2048, 1, 1], [1, 2, 3], [2048, 1, 0]), half(0, 1, 1)
    result = run(lambda x: mb.linear(x=x, weight=weight, bias=bias), x=half([1, 1, 1]))
    assert result.tolist() == [[2050, 7, 2050]]


@pytest.mark.parametrize(
    "name", [n for n, kernel in KERNELS.items() if kernel.floats == torch.float16 and n != "linear"]
)
def test_torchs_fp16_kernels_equal_fp32_rounded_once(name):
    inputs = {"x": EVERY_HALF, "y": np.random.default_rng(0).permutation(EVERY_HALF)}

    def apply(x, y):
        operands = {"x": x, "y": y} if "y" in KERNELS[name].parameters else {"x": x}
        return getattr(mb, name)(**operands)

    seen = []
    MilExecutor(program(apply, **inputs)).run(
        inputs, lambda op, given, outputs: seen.append((outputs[0], evaluate(op, given)[0]))
    )
    [(rounded, exact)] = seen
    assert exact.dtype == torch.float32
    finite = np.isfinite(EVERY_HALF)
    ours, wanted = rounded.numpy()[finite], exact.half().numpy()[finite]
    # Two sound FP32 versions of erf can fall on either side of a tie.
    differ = (ours != wanted) & ~(np.isnan(ours) & np.isnan(wanted))
    assert differ.sum() <= 2
    np.testing.assert_array_max_ulp(ours[differ], wanted[differ], 1)
