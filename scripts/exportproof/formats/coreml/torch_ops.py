"""Torch ops that current model code uses, and that coremltools 9 lacks or mistranslates.

Each keeps torch's meaning. None clamps or widens a value to spare FP16.
"""

from typing import Any

import torch
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.frontend.torch import ops as stock
from coremltools.converters.mil.frontend.torch.torch_op_registry import register_torch_op
from coremltools.converters.mil.frontend.torch.utils import NUM_TO_DTYPE_STRING
from coremltools.converters.mil.mil import Var, types
from coremltools.converters.mil.mil.ops.defs._utils import broadcast_shapes, promote_input_dtypes
from coremltools.converters.mil.mil.types.symbolic import any_symbolic, is_symbolic


def _filled(like: Var, size: Any, value: Var | int, dtype: Var | None, name: str) -> Var:
    kind = types.builtin_to_string(like.dtype) if dtype is None else NUM_TO_DTYPE_STRING[dtype.val]
    scalar = mb.cast(x=value, dtype=kind)
    if isinstance(size, list):
        size = mb.concat(values=size, axis=0) if size else None
    if size is None or size.shape == (0,):
        return mb.identity(x=scalar, name=name)
    return mb.fill(shape=size, value=scalar, name=name)


@register_torch_op(override=True)
def new_ones(context: Any, node: Any) -> None:
    like, size, dtype, *_ = stock._get_inputs(context, node)
    context.add(_filled(like, size, 1, dtype, node.name))


@register_torch_op(override=True)
def new_zeros(context: Any, node: Any) -> None:
    """The stock op always makes floats."""
    like, size, dtype, *_ = stock._get_inputs(context, node)
    context.add(_filled(like, size, 0, dtype, node.name))


@register_torch_op(override=True)
def new_full(context: Any, node: Any) -> None:
    """The stock op takes its type from the value, which has to be a constant."""
    like, size, value, dtype, *_ = stock._get_inputs(context, node)
    context.add(_filled(like, size, value, dtype, node.name))


@register_torch_op(override=True)
def tensor(context: Any, node: Any) -> None:
    """The stock op drops `dtype` from `torch.tensor(size, dtype=…)` in a scripted function."""
    value, dtype, *_ = stock._get_inputs(context, node)
    if isinstance(value, list) or dtype is None:
        stock.tensor(context, node)
    else:
        context.add(mb.cast(x=value, dtype=NUM_TO_DTYPE_STRING[dtype.val], name=node.name))


@register_torch_op(torch_alias=["or", "ior"], override=True)
def bitwise_or(context: Any, node: Any) -> None:
    _on_flags(stock.logical_or, context, node)


@register_torch_op(torch_alias=["xor", "ixor"], override=True)
def bitwise_xor(context: Any, node: Any) -> None:
    _on_flags(stock.logical_xor, context, node)


@register_torch_op(override=True)
def iand(context: Any, node: Any) -> None:
    _on_flags(stock.logical_and, context, node)


def _on_flags(logical: Any, context: Any, node: Any) -> None:
    if not all(types.is_bool(argument.dtype) for argument in stock._get_inputs(context, node)):
        raise NotImplementedError(f"Core ML has no {node.kind} of whole numbers")
    logical(context, node)


@register_torch_op(override=True)
def where(context: Any, node: Any) -> None:
    """`select` declares its shape from its two values alone, though the condition may be larger.

    The stock op broadcasts them first, but only when every size is known.
    """
    arguments = stock._get_inputs(context, node)
    if len(arguments) != 3 or not _condition_is_larger(*arguments):
        stock.where(context, node)
        return
    condition = mb.cast(x=arguments[0], dtype="bool")
    a, b = promote_input_dtypes(arguments[1:])
    nowhere = mb.logical_xor(x=condition, y=condition)
    if types.is_bool(b.dtype):
        b = mb.logical_or(x=b, y=nowhere)
    else:
        b = mb.add(x=b, y=mb.cast(x=nowhere, dtype=types.builtin_to_string(b.dtype)))
    context.add(mb.select(cond=condition, a=a, b=b, name=node.name))


def _condition_is_larger(condition: Var, a: Var, b: Var) -> bool:
    if not any_symbolic((*condition.shape, *a.shape, *b.shape)):
        return False
    values = broadcast_shapes(a.shape, b.shape)
    pairs = zip(reversed(condition.shape), reversed(values), strict=False)
    return condition.rank > len(values) or any(ours != 1 == theirs for ours, theirs in pairs)


@register_torch_op(override=True)
def group_norm(context: Any, node: Any) -> None:
    """The stock op's arithmetic, for a batch of any size."""
    x, groups, weight, bias, epsilon, *_ = stock._get_inputs(context, node)
    if not is_symbolic(x.shape[0]):
        stock.group_norm(context, node)
        return
    shape = mb.shape(x=x)
    batch = mb.slice_by_size(x=shape, begin=[0], size=[1])
    grouped = mb.reshape(x=x, shape=mb.concat(values=[batch, [groups.val, -1]], axis=0))
    centred = mb.sub(x=grouped, y=mb.reduce_mean(x=grouped, axes=[2], keep_dims=True))
    variance = mb.reduce_mean(x=mb.square(x=centred), axes=[2], keep_dims=True)
    normal = mb.real_div(x=centred, y=mb.sqrt(x=mb.add(x=variance, y=epsilon)))
    result = mb.reshape(x=normal, shape=shape)
    per_channel = [1, x.shape[1], *[1] * (x.rank - 2)]
    if weight is not None:
        result = mb.mul(x=result, y=mb.reshape(x=weight, shape=per_channel))
    if bias is not None:
        result = mb.add(x=result, y=mb.reshape(x=bias, shape=per_channel))
    context.add(result, node.name)


@register_torch_op(override=True)
def multiply(context: Any, node: Any) -> None:
    stock.mul(context, node)


@register_torch_op(override=True)
def mt(context: Any, node: Any) -> None:
    (x,) = stock._get_inputs(context, node)
    perm = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
    context.add(mb.transpose(x=x, perm=perm, name=node.name))


@register_torch_op(override=True)
def prod(context: Any, node: Any) -> None:
    x, *rest = stock._get_inputs(context, node)
    axes, keep = ([rest[0].val], rest[1].val) if len(rest) > 1 else (None, False)
    context.add(mb.reduce_prod(x=x, axes=axes, keep_dims=keep, name=node.name))


@register_torch_op(override=True)
def unfold(context: Any, node: Any) -> None:
    x, dimension, size, step = stock._get_inputs(context, node)
    axis = int(dimension.val) % x.rank
    windows = mb.sliding_windows(x=x, axis=axis, size=size.val, stride=step.val)
    # MIL puts each window's values on the next axis, and torch on the last.
    others = [index for index in range(x.rank + 1) if index != axis + 1]
    context.add(mb.transpose(x=windows, perm=[*others, axis + 1], name=node.name))


@register_torch_op(override=True)
def cdist(context: Any, node: Any) -> None:
    """From the differences, as the shortcut through a product cancels badly in FP16."""
    a, b, power, *_ = stock._get_inputs(context, node)
    norms = {1: mb.reduce_l1_norm, 2: mb.reduce_l2_norm}
    if power.val not in norms:
        raise NotImplementedError(f"cdist with p={power.val}")
    gaps = mb.sub(x=mb.expand_dims(x=a, axes=[-2]), y=mb.expand_dims(x=b, axes=[-3]))
    context.add(norms[power.val](x=gaps, axes=[-1], name=node.name))


@register_torch_op(override=True)
def pad(context: Any, node: Any) -> None:
    """The stock op has no circular mode."""
    x, widths, mode, *_ = stock._get_inputs(context, node)
    if mode.val != "circular":
        stock.pad(context, node)
        return
    sizes = _constants(widths)
    if None in sizes or min(sizes) < 0:
        raise NotImplementedError("circular padding needs widths that are fixed and not negative")
    for index, (before, after) in enumerate(zip(sizes[::2], sizes[1::2], strict=True)):
        axis = x.rank - 1 - index
        parts = [_sliced(x, axis, -before, None)] if before else []
        parts += [x, _sliced(x, axis, 0, after)] if after else [x]
        x = mb.concat(values=parts, axis=axis)
    context.add(x, node.name)


def _sliced(x: Var, axis: int, start: int, end: int | None) -> Var:
    return mb.slice_by_index(
        x=x,
        begin=[start if index == axis else 0 for index in range(x.rank)],
        end=[end or 0] * x.rank,
        end_mask=[index != axis or end is None for index in range(x.rank)],
    )


@register_torch_op(override=True)
def upsample_bicubic2d(context: Any, node: Any) -> None:
    """Core ML has no bicubic resize. It is linear along each axis, so two products give it."""
    x, size, corners, scales, *_ = stock._get_inputs(context, node)
    sizes = [] if size is None else _constants(size)
    factors = [] if scales is None else _constants(scales)
    if any_symbolic(x.shape[2:]) or None in (sizes or factors or [None]):
        raise NotImplementedError("a bicubic resize needs sizes that are fixed")

    def weights(axis: int) -> Any:
        identity = torch.eye(x.shape[2 + axis])[None, :, :, None]
        target = {"size": (int(sizes[axis]), 1)} if sizes else {"scale_factor": (factors[axis], 1)}
        resized = torch.nn.functional.interpolate(
            identity, mode="bicubic", align_corners=bool(corners.val), **target
        )
        return resized[0, :, :, 0].numpy()

    rows = mb.matmul(x=weights(0).T.copy(), y=x)
    context.add(mb.matmul(x=rows, y=weights(1), name=node.name))


def _constants(values: Any) -> Any:
    if isinstance(values, list):
        return [value.val for value in values]
    return [None] if values.val is None else values.val.tolist()
