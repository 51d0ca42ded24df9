"""The fewest choices that pass, by bisection."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence

from exportproof.exporting.onnx_search.choices import Choice


def fewest(
    effects: Mapping[Choice, float], passes: Callable[[Sequence[Choice]], bool]
) -> list[Choice]:
    """What to keep, given that keeping nothing fails. It is empty if nothing else passes either.

    It takes at most 2 log2(choices) + 3 trials. One linear layer always stays quantised.
    """
    products = [layer for c in effects for layer in c.layers if not layer.is_lookup]
    holders = [c for c in effects if not products or not c.layers.isdisjoint(products)]
    mildest = min(holders, key=effects.__getitem__)
    others = [choice for choice in effects if choice.layers.isdisjoint(mildest.layers)]
    if not others or not passes(others):
        return []

    def shortest(ranked: list[Choice]) -> list[Choice]:
        return ranked[: bisect_left(range(len(ranked)), True, 1, key=lambda n: passes(ranked[:n]))]

    kept = shortest(sorted(others, key=lambda choice: -effects[choice] / choice.size))
    # That order puts small layers early, though they may matter little.
    return shortest(sorted(kept, key=lambda choice: -effects[choice]))
