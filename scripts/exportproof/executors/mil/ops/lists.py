"""Lists of tensors, which loops use to collect their results. No op changes a list in place."""

from collections.abc import Sequence
from typing import TypeAlias

import torch
from torch import Tensor

from exportproof.errors import ExportproofError
from exportproof.executors.mil.kernels import moving_op

Items: TypeAlias = list[Tensor | None]  # None for an item that has no shape yet


@moving_op
def make_list(
    elem_shape: Sequence[int | str],
    init_length: int = 1,
    dynamic_length: bool = True,
    dtype: str = "fp32",
) -> Items:
    sizes = [size for size in elem_shape if isinstance(size, int)]
    # Items start as zeros, when their shape is known. A string stands for a size that is not.
    return [torch.zeros(sizes) if len(sizes) == len(elem_shape) else None] * init_length


@moving_op
def list_length(ls: Items) -> Tensor:
    return torch.tensor(len(ls))


@moving_op
def list_write(ls: Items, index: int, value: Tensor) -> Items:
    return list_scatter(ls, [index], value[None])


@moving_op
def list_scatter(ls: Items, indices: Sequence[int], value: Tensor) -> Items:
    items = ls + [torch.zeros_like(value[0])] * (max(indices) + 1 - len(ls))
    for index, item in zip(indices, value, strict=True):
        items[index] = item
    return items


@moving_op
def list_read(ls: Items, index: int) -> Tensor:
    item = ls[index]
    if item is None:
        raise ExportproofError(f"item {index} of its list was never written.")
    return item


@moving_op
def list_gather(ls: Items, indices: Sequence[int]) -> Tensor:
    return torch.stack([list_read(ls, index) for index in indices])
