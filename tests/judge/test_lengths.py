"""The long probe of each dynamic axis, and the rules that every probe keeps."""

import numpy as np
import pytest
import torch

from exportproof.config.probes import resolve_probes
from exportproof.config.schema import ProbesConfig
from exportproof.errors import ExportproofError
from exportproof.fixtures import lengths
from exportproof.fixtures.specs import Tie
from tests.judge.ports import Checked
from tests.workflow.tiny import noise

FRAMES, TIME = [{"x": noise(0, 1, 12, 4)}], {"x": {1: "time"}}
TABLE = torch.tensor(noise(1, 40, 4))


def longest(checked, name="x", axis=1):
    return max(inputs[name].shape[axis] for inputs in checked.inputs().values())


def windowed(window):
    def mean(ids, mask):
        totals = (TABLE[ids] * mask[..., None]).cumsum(1)
        return (
            totals - totals.roll(window, 1) * (torch.arange(ids.shape[1]) >= window)[:, None]
        ) / (torch.arange(1, ids.shape[1] + 1).clamp(max=window)[:, None])

    return mean


@pytest.mark.parametrize("window", [64, 512, 4096])
def test_a_dropped_window_fails_though_the_case_is_short_and_padded(tmp_path, window):
    case = {"ids": np.array([[4, 9, 2, 7, 5, 3, 0, 0]]), "mask": np.array([[1] * 6 + [0] * 2])}
    checked = Checked(tmp_path, windowed(window), [case], dict.fromkeys(case, TIME["x"]))
    assert checked.judge(windowed(window)).fidelity == "exact"
    parity = checked.judge(windowed(10**6))
    assert (parity.verdict, parity.max_abs_error) == ("fail", 0)
    assert (parity.decided_by.sample, parity.decided_by.breach.measure) == ("time=4200", "error")
    assert parity.max_probe_error == parity.decided_by.max_abs_error > 0.005


def test_the_probe_goes_up_to_exactly_what_the_source_takes(tmp_path):
    def positioned(limit):
        return lambda x: x + torch.tensor(noise(2, 300, 4))[:limit][torch.arange(x.shape[1])]

    checked = Checked(tmp_path, positioned(300), FRAMES, TIME)
    assert longest(checked) == 300
    assert checked.judge(positioned(299)).reasons[0].startswith("probe time=300: the port broke")


def test_a_source_that_takes_only_multiples_gets_a_long_one(tmp_path):
    cases = [{"x": noise(0, 1, 32, 4)}]
    assert longest(Checked(tmp_path, lambda x: x.unflatten(1, (-1, 16)), cases, TIME)) == 4224


def test_the_first_axis_gets_a_long_size_too(tmp_path):
    checked = Checked(tmp_path, lambda x: x.tanh(), FRAMES, {"x": {0: "batch"}})
    assert checked.judge(lambda x: x[:64].tanh()).verdict == "fail"


def test_the_size_follows_a_budget_of_values_and_no_clock(tmp_path, monkeypatch):
    monkeypatch.setattr(lengths, "BUDGETS", {4200: 100_000})
    assert longest(Checked(tmp_path, lambda x: (x @ x.mT) @ x, FRAMES, TIME)) == 192
    monkeypatch.setattr(lengths, "BUDGETS", {4200: 100})
    assert "budget" in Checked(tmp_path, lambda x: x + 1, FRAMES, TIME).fixture.skipped[0].reason


def test_a_length_that_depends_on_the_values_is_not_left_baked_in(tmp_path):
    cases = [{"x": noise(0, 1, 12)}]
    count = int((cases[0]["x"] > 0).sum())
    checked = Checked(tmp_path, lambda x: torch.arange(int((x > 0).sum())), cases)
    assert "has the shape" in checked.judge(lambda x: torch.arange(count)).reasons[0]


def lenient(past, mask):
    """It cuts a mask of any length to fit, where a sound port need not."""
    fitted = torch.ones(1, past.shape[1] + 1)
    fitted[:, : mask.shape[1]] = mask[:, : fitted.shape[1]]
    return (past * fitted[:, :-1, None]).mean(1)


def strict(past, mask):
    return (past * mask[:, :-1, None]).mean(1)


STEP = [{"past": noise(0, 1, 6, 4), "mask": np.ones((1, 7), np.int64)}]


@pytest.mark.parametrize(
    ("mask_axis", "probes"), [("total", {"tie": "mask.1 = past.1 + 1"}), ("past + 1", {})]
)
def test_tied_axes_keep_their_rule_in_every_probe(tmp_path, mask_axis, probes):
    axes = {"past": {1: "past"}, "mask": {1: "total"}}
    assert Checked(tmp_path, lenient, STEP, axes).judge(strict).verdict == "fail"
    checked = Checked(tmp_path, lenient, STEP, {**axes, "mask": {1: mask_axis}}, **probes)
    assert checked.judge(strict).verdict == "pass"
    assert longest(checked, "past") == longest(checked, "mask") - 1 == 4200
    baked = checked.judge(lambda past, mask: strict(past, mask) * past.shape[1] / 6)
    assert baked.reasons[0].startswith("probe past=")


def test_a_pinned_input_keeps_its_values_in_every_probe(tmp_path):
    cases = [{"x": noise(0, 2, 4), "gain": np.array([1.5, 2.5], "f")}]
    axes = {"x": {0: "batch"}, "gain": {0: "batch"}}

    def model(x, gain):
        return x * gain[:, None]

    def snapped(x, gain):
        return model(x, gain.floor() + 0.5)

    assert Checked(tmp_path, model, cases, axes).judge(snapped).verdict == "fail"
    checked = Checked(tmp_path, model, cases, axes, pin="gain")
    parity = checked.judge(snapped)
    assert (parity.verdict, parity.warnings) == ("pass", ())
    assert longest(checked, "gain", 0) > 100


@pytest.mark.parametrize(
    ("probes", "message"),
    [
        ({"pin": "scale"}, 'names "scale", but the inputs are past, mask'),
        ({"tie": "mask.2 = past.1"}, r"mask.2, but mask is \[1, 7\]"),
        ({"tie": "mask.1 = past.1 - 1"}, "the size 5, but in the cases themselves it is 7"),
        ({"tie": "mask = past + 1"}, "no rule between axes"),
        ({"tie": "mask.1 = 7"}, "no rule between axes"),
        ({"tie": ["mask.1 = past.1 + 1", "past.1 = mask.1 - 1"]}, "before it is set"),
    ],
)
def test_a_rule_that_cannot_hold_is_named(tmp_path, probes, message):
    with pytest.raises(ExportproofError, match=message):
        Checked(tmp_path, lenient, STEP, **probes)


def test_an_inputs_name_may_hold_dots():
    (tie,) = resolve_probes("", ProbesConfig(tie="mask.1 = past.0.key.2 + ids.1 - 1")).ties
    assert tie == Tie(("mask", 1), (("past.0.key", 2), ("ids", 1)), -1)
