"""The random generators that a source may draw from."""

import pickle
import random
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from torch import nn


def seed_everything(seed: int = 0) -> None:
    import torch

    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)  # torch.manual_seed takes milliseconds for GPUs


class Generators:
    """The generators of Python, numpy and torch, and any that the layers keep as attributes."""

    def __init__(self, module: "nn.Module"):
        import torch

        kept = [value for layer in module.modules() for value in vars(layer).values()]
        self._torch = [torch.default_generator, *(g for g in kept if type(g) is torch.Generator)]
        self._numpy = [g.bit_generator for g in kept if isinstance(g, np.random.Generator)]

    def seed(self, seed: int) -> None:
        seed_everything(seed)
        for number, own in enumerate(self._torch[1:], 1):
            own.manual_seed(seed + (number << 16))
        for number, bits in enumerate(self._numpy):
            bits.state = type(bits)([seed, number]).state

    def state(self) -> bytes:
        """A snapshot of them all, which changes whenever one is drawn from."""
        states = [generator.get_state().numpy() for generator in self._torch]
        others = [random.getstate(), np.random.get_state(), *(bits.state for bits in self._numpy)]
        return pickle.dumps([states, others])
