"""Each hazard, just past its threshold and just short of it, and each unit's model of it."""

import coremltools as ct
import numpy as np
import pytest
from coremltools.converters.mil import Builder as mb

from exportproof.backends.coreml_emulated import EmulatedSession
from exportproof.executors.mil import MilExecutor
from exportproof.executors.mil.units.hazards import RULES
from exportproof.executors.mil.units.screening import Screen
from exportproof.records.hazards import CPU, GPU, NEURAL_ENGINE
from tests.executors.mil.programs import program, saved

HALF = np.float16
NOISE = np.random.default_rng(0).standard_normal((1, 4, 64))
NOISE /= NOISE.std()
MIXING = np.random.default_rng(1).normal(0, 1 / 8, (64, 64)).astype(HALF)


def filled(value, *shape):
    return np.full(shape or (1, 4, 64), value)


def attention(mask=None):
    given = {} if mask is None else {"attn_mask": mask.astype(HALF)}
    return lambda x: mb.scaled_dot_product_attention(query=x, key=x, value=x, **given)


def rows_hidden_by(fill):
    return attention(np.outer([0, 0, 0, 1], np.ones(4)) * fill)


def masked_with(fill):
    """No value here is negative, so only the program shows the fill."""
    return lambda x: mb.softmax(x=mb.select(cond=mb.less(x=x, y=HALF(0)), a=HALF(fill), b=x))


def added_mask(x):
    return mb.softmax(x=mb.add(x=x, y=HALF(1)))


def summing(x):
    return mb.linear(x=x, weight=np.full((2, 64), 1 / 8, HALF))


def mixing(x):
    return mb.linear(x=x, weight=MIXING)


def over_last(name):
    return lambda x: getattr(mb, name)(x=x, axes=[-1])


def each(name, **more):
    return lambda x: getattr(mb, name)(x=x, **more)


def mean_square(x):
    return mb.reduce_mean(x=mb.pow(x=x, y=HALF(2)), axes=[-1])


NE, LOG = NEURAL_ENGINE, each("log", epsilon=HALF(0))
LARGEST, LEAST = over_last("reduce_max"), over_last("reduce_min")
# A rule and a unit; a program and an input that trip it; a pair that does not, where None is the
# same program; and what is said.
EXAMPLES = [
    ("fused-attention-mask", NE, attention(np.eye(4) * -3e4), NOISE, attention(), NOISE, "mask"),
    ("large-product", NE, summing, filled(4096), summing, filled(4094), "reaches 32,768"),
    ("small-input", NE, mixing, NOISE * 0.029, mixing, NOISE * 0.031, "RMS of 0.029"),
    ("softplus", NE, each("softplus"), filled(10.5), each("softplus"), filled(10.3), "gets 10.5"),
    ("log-sum-exp", NE, over_last("reduce_log_sum_exp"), filled(7), None, filled(6.9), "0.069"),
    ("activation-table", NE, each("gelu"), NOISE * 0.11, None, NOISE * 0.13, "11%"),
    ("activation-table", NE, each("silu"), NOISE * 0.27, None, NOISE * 0.31, "11%"),
    ("invalid-operation", NE, LOG, filled(0), LOG, filled(1e-7), "For 256"),
    ("invalid-operation", NE, each("sqrt"), filled(-1e-7), None, filled(0), "For 256"),
    ("infinite-mask", NE, masked_with(-np.inf), filled(1), masked_with(-65504), filled(1), "-inf"),
    ("infinite-mask", CPU, added_mask, filled(-np.inf), None, filled(-65504), "-inf"),
    ("masked-row", CPU, rows_hidden_by(-8192), NOISE, rows_hidden_by(-8188), NOISE, "-65,536"),
    ("one-signed-extreme", CPU, LARGEST, filled(-1, 256), None, filled(-1, 255), "256 neg"),
    ("one-signed-extreme", CPU, LEAST, filled(1, 256), None, filled(0, 256), "256"),
    ("rms-norm", CPU, mean_square, filled(256), None, filled(255), "squares 256"),
]  # fmt: skip
PLAIN_FAULTS = ("infinite-mask", "rms-norm")  # which no unit's model adds to
each_example = pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example[0])


def executor_of(body, x, units=GPU, dtype=HALF):
    return MilExecutor(program(body, ct.target.iOS18, x=x.astype(dtype)), units=units)


def screened(body, x, units=GPU, dtype=HALF):
    executor = executor_of(body, x, units, dtype)
    screen = Screen(executor.ops, executor.interface.signature)
    executor.run({"x": x.astype(dtype)}, screen)
    return screen.screening(lambda op: "its module")


def result(body, x, units, dtype=HALF):
    (values,) = executor_of(body, x, units, dtype).run({"x": x.astype(dtype)}).values()
    return values.astype(np.float64)


def test_every_rule_has_an_example():
    assert {example[0] for example in EXAMPLES} == {rule.name for rule in RULES}


@each_example
def test_hazard_is_drawn_past_its_threshold_and_not_short_of_it(example):
    rule, units, body, past, other_body, short, said = example
    for arithmetic in (GPU, units):
        hazards = screened(body, past, arithmetic).hazards
        (found,) = (h for h in hazards if (h.rule, h.compute_units) == (rule, units))
        assert found.module == "its module" and found.node
        assert ("one source" in found.text) == found.one_source
    assert said in next(h.text for h in screened(body, past).hazards if h.rule == rule)
    assert rule not in [hazard.rule for hazard in screened(other_body or body, short).hazards]


@pytest.mark.parametrize(
    "example", [e for e in EXAMPLES if e[0] not in PLAIN_FAULTS], ids=lambda e: e[0]
)
def test_only_that_units_model_has_the_fault(example):
    _, units, body, past, *_ = example
    plain = result(body, past, GPU)

    def agrees(units):
        size = np.abs(plain[np.isfinite(plain)]).max(initial=0)
        return np.allclose(result(body, past, units), plain, 0, size / 250, equal_nan=True)

    assert not agrees(units)
    assert agrees(CPU if units == NE else GPU)


def test_ordinary_values_draw_no_hazard():
    def layers(x):
        return mb.softmax(x=mixing(mb.silu(x=mixing(mb.gelu(x=mixing(attention()(x)))))))

    assert screened(layers, NOISE).hazards == ()


def test_overflow_before_a_softmax_is_no_mask():
    assert screened(lambda x: mb.softmax(x=mb.mul(x=x, y=HALF(-9))), filled(1e4)).hazards == ()


@pytest.mark.parametrize("units", [GPU, CPU, NE])
def test_program_with_a_list_is_screened(units):
    def body(x):
        empty = mb.make_list(init_length=1, elem_shape=x.shape, dtype="fp16")
        return mixing(mb.list_read(ls=mb.list_write(ls=empty, index=0, value=x), index=0))

    assert [hazard.rule for hazard in screened(body, NOISE / 99, units).hazards] == ["small-input"]


def test_fault_of_our_own_in_screening_costs_only_the_hazards(tmp_path, monkeypatch):
    session = EmulatedSession(saved(program(mixing, x=NOISE.astype(HALF)), tmp_path))
    monkeypatch.setattr(Screen, "__call__", lambda *_: 1 / 0)
    session.screen(True)
    assert session.run({"x": NOISE.astype(HALF)}) and session.screening(()) is None


def test_long_sum_of_small_terms_stalls_in_the_cpu_model():
    def total(x):
        return mb.linear(x=x, weight=np.ones((1, 4096), HALF))

    assert [result(total, filled(1, 1, 4096), u).item() for u in (GPU, CPU)] == [4096, 2048]


def test_op_in_fp32_has_no_hazard_and_no_fault_but_is_off_the_neural_engine():
    def body(x):
        large = mb.linear(x=x, weight=np.full((6, 64), 1 / 8, np.float32))
        return large, summing(mb.cast(x=mb.tanh(x=x), dtype="fp16"))

    found = screened(body, filled(5000), dtype=np.float32)
    assert found.hazards == ()
    assert [(b.reason, b.ops, b.share) for b in found.blockers] == [("FP32", 2, 0.75)]
    assert result(lambda x: body(x)[0], filled(5000), NE, np.float32).max() == 40_000


@pytest.mark.parametrize(
    ("body", "blocked", "free", "reason"),
    [
        (each("relu"), (1,) * 6, (1,) * 5, "more than 5 axes"),
        (each("relu"), (16_385,), (16_384,), "above 16,384"),
        (lambda x: mb.conv(x=x, weight=np.ones(x.shape, HALF)), (1, 1, 14), (1, 1, 13), "wider"),
        (lambda x: mb.topk(x=x)[0] if x.shape[0] > 1 else mb.relu(x=x), (2,), (1,), "topk"),
    ],
)
def test_what_keeps_an_op_off_the_neural_engine_is_named(body, blocked, free, reason):
    assert reason in screened(body, filled(1, *blocked)).blockers[0].reason
    assert screened(body, filled(1, *free)).blockers == ()


def test_cpu_model_has_the_error_of_a_sum_taken_term_by_term():
    x = np.random.default_rng(2).standard_normal((1, 64, 1024)).astype(HALF)
    weight = np.random.default_rng(3).normal(0, 1 / 32, (32, 1024)).astype(HALF)
    exact, total = x.astype(float) @ weight.T.astype(float), HALF(0)
    for at in range(1024):
        total = (total + x[..., at, None].astype(np.float32) * weight[:, at]).astype(HALF)
    ours, plain = (result(lambda x: mb.linear(x=x, weight=weight), x, u) for u in (CPU, GPU))
    assert (ours - exact).std() == pytest.approx((total - exact).std(), rel=0.25)
    assert (ours - exact).std() > 10 * (plain - exact).std()
