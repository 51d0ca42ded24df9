"""Ties in a source's `topk` and sorts. torch promises no order for them, so a port owes none."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor

from exportproof.arrays import Array
from exportproof.judge.allowances import ALLOWANCES

# From a value's place among its equals, and their number, to the place that it is taken from.
Order = Callable[[Array, Array], Array]
MOST_TURNS = 32


def reversed_order(place: Array, count: Array) -> Array:
    return count - 1 - place


def orders(largest: int) -> Iterator[Order]:
    """Reversed, and then turned round step by step, so that every value comes first once."""
    yield reversed_order
    turns = min(largest, MOST_TURNS)
    for turn in range(turns):
        yield functools.partial(_turned, turn, turns)


def _turned(turn: int, turns: int, place: Array, count: Array) -> Array:
    return (place + turn * count // turns) % count


class Ties:
    """Watches one call of a source. With an `order`, it also breaks the ties that way."""

    def __init__(self, order: Order | None = None):
        self.order = order
        self.largest = 1  # the most values that were equal in one ranking

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        # A TorchFunctionMode would turn off torch's fused layers, and so change the reference.
        with contextlib.ExitStack() as patches:
            for owner in (torch, Tensor):
                for name in ("topk", "sort", "argsort"):
                    watched = self._watched(getattr(owner, name), getattr(self, f"_{name}"))
                    patches.enter_context(mock.patch.object(owner, name, watched))
            yield

    def _watched(self, original: Callable[..., Any], ours: Callable[..., Any]) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            try:
                inspect.signature(ours).bind(*args, **kwargs)
            except TypeError:  # such as `out=`
                return result
            other = ours(*args, **kwargs)
            return result if other is None else other

        return call

    def _topk(
        self, input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
    ) -> Any:
        at = self._ranking(input, dim, largest, int(k), sorted)
        return None if at is None else torch.return_types.topk((input.gather(dim, at), at))

    def _sort(self, input: Tensor, dim: int = -1, descending: bool = False, **rest: Any) -> Any:
        at = self._argsort(input, dim, descending, **rest)
        return None if at is None else torch.return_types.sort((input.gather(dim, at), at))

    def _argsort(self, input: Tensor, dim: int = -1, descending: bool = False, **rest: Any) -> Any:
        # A stable sort does promise an order.
        return None if any(rest.values()) else self._ranking(input, dim, descending, None, True)

    def _ranking(
        self, input: Tensor, dim: int, descending: bool, k: int | None, is_sorted: bool
    ) -> Tensor | None:
        """The first `k` indices in this call's order. None leaves torch's own."""
        if input.ndim == 0 or input.numel() == 0 or k == 0:
            return None
        values = input.detach().movedim(dim, -1).double().numpy()
        ranked = np.argsort(-values if descending else values, kind="stable")
        values = np.take_along_axis(values, ranked, -1)
        width = ALLOWANCES["fp32"].rounding if input.is_floating_point() else 0
        tied = np.isclose(values[..., 1:], values[..., :-1], rtol=width, atol=0)
        first, count = _runs(tied)
        self.largest = max(self.largest, int(count[..., :k].max()), 1 if is_sorted else k or 1)
        if self.order is None:
            return None
        places = first + self.order(np.arange(values.shape[-1]) - first, count)
        ranked = np.take_along_axis(ranked, places[..., :k], -1)
        if not is_sorted:
            kept = np.arange(ranked.shape[-1])
            ranked = ranked[..., self.order(kept, np.full_like(kept, len(kept)))]
        return torch.from_numpy(ranked).movedim(-1, dim).contiguous()


def _runs(tied: Array) -> tuple[Array, Array]:
    """For each of some sorted values: where its run of equals starts, and how long that is."""
    size = tied.shape[-1] + 1
    edge, places = np.zeros((*tied.shape[:-1], 1), bool), np.arange(size)
    first = np.maximum.accumulate(np.where(np.concatenate([edge, tied], -1), 0, places), -1)
    ends = np.where(np.concatenate([tied, edge], -1), size, places + 1)
    return first, np.minimum.accumulate(ends[..., ::-1], -1)[..., ::-1] - first
