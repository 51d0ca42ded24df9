"""What a row compares, what it says that it did not, and whether it is exact."""

import pytest
import torch
from torch.nn import functional

from tests.judge.ports import Checked
from tests.workflow.tiny import noise

CASES, TIME = [{"x": noise(seed, 1, 24)} for seed in (0, 1)], {"x": {1: "time"}}


def test_a_probe_with_an_empty_answer_is_kept(tmp_path):
    checked = Checked(tmp_path, lambda x: x[:, 16:], CASES, TIME)
    assert (checked.judge(lambda x: x[:, 16:]).verdict, checked.fixture.skipped) == ("pass", ())
    never_empty = checked.judge(lambda x: x[:, min(16, x.shape[1] - 1) :])
    assert never_empty.reasons[0].startswith("probe time=12")


def test_a_probe_with_infinities_is_kept(tmp_path):
    def model(length=None):
        return lambda x: (x / (length or x.shape[1])).masked_fill(x < 0, -torch.inf)

    checked = Checked(tmp_path, model(), CASES, TIME)
    assert checked.judge(model()).fidelity == "exact"
    assert checked.judge(model(24)).reasons[0].startswith("probe time=12")


def test_a_row_that_compared_nothing_does_not_pass(tmp_path):
    parity = Checked(tmp_path, lambda x: x[:, :0], CASES).judge(lambda x: x[:, :0])
    assert (parity.verdict, "nothing was compared" in parity.reasons[0]) == ("fail", True)


def test_nan_in_the_reference_fails_a_case_and_is_said_of_a_probe(tmp_path):
    assert Checked(tmp_path, lambda x: x.log(), CASES).judge(lambda x: x.log()).verdict == "fail"
    for model in (
        lambda x: x[:, 16:].mean(1),
        lambda x: {"all": x, "tail": x[:, 16:].mean(1)},
    ):
        parity = Checked(tmp_path, model, CASES, TIME).judge(model)
        assert parity.verdict == "pass"
        assert "gives NaN" in parity.warnings[0] and "probe time=12" in parity.warnings[0]


def test_an_output_that_only_the_port_has_is_named_unless_it_is_ignored(tmp_path):
    checked = Checked(tmp_path, lambda x: {"y": x}, CASES)
    (warning,) = checked.judge(lambda x: {"y": x, "extra": x + 1}).warnings
    assert '"extra"' in warning and "not checked" in warning
    assert checked.judge(lambda x: {"y": x, "extra": x / 0 * 0}).verdict == "fail"
    parity = checked.judge(lambda x: {"y": x, "extra": x / 0 * 0}, ignore=["extra"])
    assert (parity.verdict, parity.warnings) == ("pass", ())


def test_a_cache_that_the_source_returns_is_named_unless_it_is_ignored(tmp_path):
    class Cache:
        pass

    checked = Checked(tmp_path, lambda x: {"y": x, "past": Cache(), "loss": None}, CASES)
    (warning,) = checked.judge(lambda x: x).warnings
    assert '"past", a Cache, which was not checked' in warning
    assert checked.judge(lambda x: x, ignore=["past"]).warnings == ()


def test_complex_values_may_come_as_pairs_but_in_the_right_order(tmp_path):
    def pairs(x):
        return torch.view_as_real(torch.fft.rfft(x))

    checked = Checked(tmp_path, lambda x: torch.fft.rfft(x), CASES)
    assert checked.judge(pairs).fidelity == "exact"
    for wrong in (lambda p: p.flip(-1), lambda p: p * torch.tensor([1, -1]), lambda p: p[..., 0]):
        assert checked.judge(lambda x, wrong=wrong: wrong(pairs(x))).verdict == "fail"
    assert Checked(tmp_path, pairs, CASES).judge(lambda x: torch.fft.rfft(x)).verdict == "pass"


def gelu(form):
    return lambda x: functional.gelu(x.float(), approximate=form) @ torch.tensor(noise(2, 24, 24))


def test_other_arithmetic_inside_the_gates_is_approximate_and_fails_only_if_asked(tmp_path):
    checked = Checked(tmp_path, gelu("none"), CASES)
    sound = checked.judge(
        lambda x: (
            (x.double() * 0.5 * (1 + (x.double() / 2**0.5).erf())).float()
            @ torch.tensor(noise(2, 24, 24))
        ),
        exact=True,
    )
    assert (sound.verdict, sound.fidelity, sound.warnings) == ("pass", "exact", ())
    other = checked.judge(gelu("tanh"))
    assert (other.verdict, other.fidelity) == ("pass", "approximate")
    assert "approximate" in other.warnings[0]
    refused = checked.judge(gelu("tanh"), exact=True)
    assert (refused.verdict, refused.fidelity) == ("fail", "approximate")
    assert refused.decided_by.breach.value > 100


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_fidelity_is_not_told_below_fp32(tmp_path, precision):
    parity = Checked(tmp_path, gelu("none"), CASES).judge(gelu("tanh"), precision, exact=True)
    assert (parity.verdict, parity.fidelity) == ("pass", None)


def test_a_plain_sum_over_a_long_probe_is_still_rounding(tmp_path):
    def plain(x):
        return torch.tensor((x.numpy() + 3).cumsum(1))

    assert (
        Checked(tmp_path, lambda x: (x + 3).cumsum(1), CASES, TIME).judge(plain).fidelity == "exact"
    )
