"""Products whose running sum is rounded to FP16 after every term.

To round a large result once a term would take some thirty times as long as the product. So its
terms are added in a few runs, and the rounding after a run of n terms counts √n times, as n
independent roundings would. That gives the size of the error, and the overflow of a partial sum.
It does not give the stall of a long sum of small terms of one sign. Only a small result of a
`linear` or a `matmul` shows that, as it is added up term by term.
"""

import itertools
import math
from collections.abc import Callable

import numpy as np
import torch
from coremltools.converters.mil.mil import Operation
from torch import Tensor

from exportproof.executors.mil.kernels import Computation
from exportproof.executors.mil.units.quirks import Inputs
from exportproof.executors.mil.values import Value

SMALL_RESULT = 256  # values
SHORTEST_RUN, MOST_RUNS = 32, 8


def linear(op: Operation, inputs: Inputs, plain: Computation) -> list[Value]:
    x, weight = inputs["x"].float(), inputs["weight"]

    def part(run: slice) -> Tensor:
        return plain({"x": x[..., run], "weight": weight[:, run]})[0]

    is_small = x[..., :1].numel() * len(weight) <= SMALL_RESULT
    total = _term_by_term(x[..., None, :] * weight) if is_small else _summed(part, x.shape[-1])
    return [total + inputs.get("bias", 0)]


def matmul(op: Operation, inputs: Inputs, plain: Computation) -> list[Value]:
    x, y = inputs["x"].float(), inputs["y"].float()
    x = x.mT if inputs.get("transpose_x") and x.ndim > 1 else x
    y = y.mT if inputs.get("transpose_y") and y.ndim > 1 else y

    def part(run: slice) -> Tensor:
        return x[..., run] @ (y[..., run, :] if y.ndim > 1 else y[run])

    if min(x.ndim, y.ndim) > 1 and part(slice(0)).numel() <= SMALL_RESULT:
        return [_term_by_term(x[..., None, :] * y.mT[..., None, :, :])]
    return [_summed(part, x.shape[-1])]


def conv(op: Operation, inputs: Inputs, plain: Computation) -> list[Value]:
    """A run is some of a group's input channels, with all of the kernel's taps."""
    weight = inputs["weight"]
    groups = inputs["x"].float().unflatten(1, (-1, weight.shape[1]))
    settings = {name: value for name, value in inputs.items() if name != "bias"}

    def part(run: slice) -> Tensor:
        return plain(settings | {"x": groups[:, :, run].flatten(1, 2), "weight": weight[:, run]})[0]

    total = _summed(part, weight.shape[1], weight[0, 0].numel())
    return [
        total + inputs["bias"].reshape(-1, *[1] * (total.ndim - 2)) if "bias" in inputs else total
    ]


def _term_by_term(terms: Tensor) -> Tensor:
    """Over the last axis. numpy rounds every partial sum, where torch would keep them in FP32."""
    with np.errstate(all="ignore"):
        sums = torch.from_numpy(terms.detach().half().numpy().cumsum(-1))
    return sums[..., -1:].float().sum(-1)  # which is 0 for no terms


def _summed(part: Callable[[slice], Tensor], length: int, taps: int = 1) -> Tensor:
    """`part` sums a run of the `length` places, of `taps` terms each."""
    runs = max(min(math.ceil(length * taps / SHORTEST_RUN), MOST_RUNS, length), 1)
    total = lost = torch.zeros(())
    for start, end in itertools.pairwise(length * run // runs for run in range(runs + 1)):
        exact = part(slice(start, end)).add_(total)
        total = exact.half().float()
        lost = exact.sub_(total).mul_(1 - math.sqrt((end - start) * taps)).add_(lost)
    return total.add_(lost.nan_to_num_(0, 0, 0))  # a sum that has overflowed stays infinite
