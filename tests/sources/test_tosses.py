import pytest
import torch

from exportproof.sources.tosses import unused_tosses_undone


@pytest.mark.parametrize(
    ("forward", "has_drawn"),
    [
        (lambda: [torch.rand([]), torch.rand([])], False),
        (lambda: torch.rand([]) < 0.5, True),
        (lambda: bool(torch.rand([])), True),
        (lambda: torch.full((3,), torch.rand([])), True),
        (lambda: torch.as_tensor(torch.rand([]), dtype=torch.float64), True),
        (lambda: torch.stack([torch.ones([]), torch.rand([])]), True),
        (lambda: [torch.rand([]), torch.randn(3)], True),
        (lambda: [torch.randn(3), torch.rand([])], True),
        (lambda: [torch.rand([]), torch.rand(3), torch.rand([])], True),
    ],
)
def test_only_tosses_that_nothing_looks_at_do_not_count_as_draws(forward, has_drawn):
    before = torch.get_rng_state()
    with unused_tosses_undone():
        forward()
    assert before.equal(torch.get_rng_state()) != has_drawn


def test_a_toss_that_is_used_has_its_usual_value():
    torch.manual_seed(0)
    expected = torch.rand([]) + 1
    torch.manual_seed(0)
    with unused_tosses_undone():
        found = torch.rand([]) + 1
    assert type(found) is torch.Tensor
    assert found == expected
