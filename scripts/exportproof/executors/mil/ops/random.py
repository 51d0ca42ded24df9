"""Random numbers: the declared distributions, but not the numbers that Core ML would draw."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from exportproof.executors.mil.kernels import op


def _generator(seed: int) -> torch.Generator:
    """A fresh generator: a caller's torch seed must not make a random model look repeatable."""
    generator = torch.Generator()
    generator.manual_seed(generator.seed() if seed == -1 else seed)
    return generator


@op
def random_uniform(
    shape: Sequence[int], low: float = 0.0, high: float = 1.0, seed: int = -1
) -> Tensor:
    return low + (high - low) * torch.rand(shape, generator=_generator(seed))


@op
def random_normal(
    shape: Sequence[int], mean: float = 0.0, stddev: float = 1.0, seed: int = -1
) -> Tensor:
    return mean + stddev * torch.randn(shape, generator=_generator(seed))


@op
def random_bernoulli(shape: Sequence[int], prob: float = 0.5, seed: int = -1) -> Tensor:
    return random_uniform(shape, seed=seed) < prob


@op
def random_categorical(
    x: Tensor, mode: Literal["logits", "probs"] = "logits", size: int = 1, seed: int = -1
) -> Tensor:
    weights = (x.softmax(-1) if mode == "logits" else x).reshape(-1, x.shape[-1])
    draws = weights.multinomial(size, replacement=True, generator=_generator(seed))
    return draws.reshape(*x.shape[:-1], size)
