"""Equal values may come in any order from a sort. Nothing else about the order is excused."""

import numpy as np
import pytest
import torch

from tests.judge.ports import Checked
from tests.workflow.tiny import noise

# Each row is a score and a box. Six are sure, and three more share a lower score.
SCORES = [1, 0.2, 1, 0.5, 1, 0.1, 0.5, 1, 0.7, 1, 0.5, 1]


def case(seed, rows=2):
    x = noise(seed, rows, len(SCORES), 5)
    x[..., 0] = [np.roll(SCORES, seed + row) for row in range(rows)]
    return {"x": x}


CASES = [case(0), case(1)]


def last_first(scores, k):
    """The other way to break ties."""
    return scores.shape[-1] - 1 - scores.flip(-1).argsort(descending=True, stable=True)[..., :k]


def detections(x, best):
    picked = x.gather(1, best[..., None].expand(-1, -1, 5))
    return {"scores": picked[..., 0], "boxes": picked[..., 1:], "indices": best}


RANKINGS = {
    "topk": lambda scores, k: scores.topk(k).indices,
    "function": lambda scores, k: torch.topk(scores, k=k, dim=1)[1],
    "sort and slice": lambda scores, k: torch.sort(scores, descending=True).indices[:, :k],
    "argsort": lambda scores, k: (-scores).argsort(-1)[:, :k],
}


def source(k, ranking="topk", only=None):
    return port(k, rank=RANKINGS[ranking], only=only)


def port(k, spoil=lambda found: found, rank=last_first, only=None):
    def model(x):
        found = spoil(detections(x, rank(x[..., 0], k)))
        return found[only] if only else found

    return model


@pytest.mark.parametrize("ranking", RANKINGS)
@pytest.mark.parametrize("k", [1, 4, 8, 10], ids=["alone", "cut", "second-cut", "whole"])
def test_ties_may_come_in_another_order_and_other_equals_may_make_the_cut(tmp_path, ranking, k):
    parity = Checked(tmp_path, source(k, ranking), CASES).judge(port(k))
    assert (parity.verdict, parity.warnings, parity.max_abs_error) == ("pass", (), 0)


@pytest.mark.parametrize("only", ["boxes", "indices"])
def test_the_scores_need_not_be_an_output(tmp_path, only):
    checked = Checked(tmp_path, source(10, only=only), CASES)
    assert checked.judge(port(10, only=only)).verdict == "pass"
    swapped = port(10, lambda found: {n: t.flip(1) for n, t in found.items()}, only=only)
    assert checked.judge(swapped).verdict == "fail"


def reordered(order, names=("scores", "boxes", "indices")):
    return lambda found: {n: t[:, order] if n in names else t for n, t in found.items()}


@pytest.mark.parametrize("k", [4, 10])
@pytest.mark.parametrize(
    "fault",
    ["one twice", "boxes without their indices", "wrong boxes", "coordinates", "another row's"],
)
def test_a_tie_excuses_no_fault_inside_it(tmp_path, k, fault):
    spoil = {
        "one twice": reordered([0, 0, *range(2, k)]),
        "boxes without their indices": reordered([1, 0, *range(2, k)], ["boxes"]),
        "wrong boxes": lambda found: {**found, "boxes": found["boxes"] * 1.05},
        "coordinates": lambda found: {**found, "boxes": found["boxes"].flip(-1)},
        "another row's": lambda found: {name: t.flip(0) for name, t in found.items()},
    }[fault]
    assert Checked(tmp_path, source(k), CASES).judge(port(k, spoil)).verdict == "fail"


def test_values_that_do_not_tie_keep_their_order(tmp_path):
    spoil = reordered([0, 1, 2, 3, 4, 6, 5, 7, 8, 9])
    assert Checked(tmp_path, source(10), CASES).judge(port(10, spoil)).verdict == "fail"


def test_a_stable_sort_promises_its_order(tmp_path):
    stable = port(10, rank=lambda scores, k: (-scores).argsort(stable=True)[:, :k])
    assert Checked(tmp_path, stable, CASES).judge(port(10)).verdict == "fail"


def test_equal_scores_without_a_sort_excuse_nothing(tmp_path):
    def model(x):
        return {"scores": torch.ones(x.shape[:2]), "boxes": x}

    assert Checked(tmp_path, model, CASES).judge(lambda x: model(x.flip(1))).verdict == "fail"


def test_an_unsorted_topk_may_come_in_any_order_but_is_the_same_set(tmp_path):
    cases = [{"x": noise(seed, 2, 12)} for seed in (0, 1)]
    checked = Checked(tmp_path, lambda x: x.topk(4, sorted=False).values, cases)
    assert checked.judge(lambda x: x.topk(4).values[:, [2, 0, 3, 1]]).verdict == "pass"
    assert checked.judge(lambda x: x.topk(5).values[:, 1:]).verdict == "fail"


def test_watching_leaves_torch_as_it_was(tmp_path):
    before = torch.topk, torch.Tensor.sort
    Checked(tmp_path, source(4), CASES)
    assert (torch.topk, torch.Tensor.sort) == before
