"""Masked attention, spelled out as two products and a softmax, with a mask that FP16 can hold.

From iOS 18 on, coremltools writes one fused op. The Neural Engine is reported to drop that op's
mask, and the CPU to answer a wholly masked row with NaN (github.com/ironblock/sidekick).
"""

import functools
import math
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any
from unittest import mock

import numpy as np
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.frontend import _utils
from coremltools.converters.mil.frontend.torch import ops as stock
from coremltools.converters.mil.frontend.torch.torch_op_registry import _TORCH_OPS_REGISTRY
from coremltools.converters.mil.mil import Var, types
from coremltools.converters.mil.mil.block import curr_block
from coremltools.converters.mil.mil.ops.defs._utils import promote_input_dtypes

from exportproof.formats.coreml.package import MASK_CARRIERS

HIDDEN = -3e4  # a softmax makes it exactly 0, and FP16 holds the sum of two
_FP16_LOWEST, _FP32_LOWEST = float(np.finfo(np.float16).min), np.finfo(np.float32).min


@dataclass(frozen=True)
class _Mask:
    """What is added to the scores, and what torch makes of a row that is hidden throughout."""

    added: Var
    infinite: bool = False  # it gives 0, as under False or -inf
    is_given: bool = False  # the caller's own, which may hold -inf
    averages: bool = False  # it gives the mean of the values, as `finfo.min` swallows the scores
    seen: Var | None = None  # 1 for each key in view, where that is known without `added`

    @property
    def zeroes(self) -> bool:
        return self.infinite or self.is_given


def spelled_out_attention(fp16: bool) -> AbstractContextManager[Any]:
    """Have the torch frontend translate `scaled_dot_product_attention` in our way."""

    infinite: set[Var] = set()

    def constant(context: Any, node: Any) -> None:
        stock.constant(context, node)  # which writes -inf as `finfo.min`
        if isinstance(value := node.attr.get("value"), float) and value == -np.inf:
            infinite.add(context[node.name])

    @functools.cache  # most models give every layer the same mask
    def prepared(mask: Var, _block: Any) -> tuple[_Mask, Var | None]:
        if types.is_bool(mask.dtype):
            result = _of_flags(mask)
        else:
            result = _Rebuilder(infinite, fp16).mask(mask)
            result = result if fp16 or not result.zeroes else _within_fp32(result.added)
        return result, _rows_that_see(result)

    def translate(context: Any, node: Any) -> None:
        q, k, v, mask, dropout, is_causal, scale, *_ = stock._get_inputs(context, node)
        if dropout.val != 0 or (mask is not None) == bool(is_causal.val):
            stock.scaled_dot_product_attention(context, node)  # it has no mask, or is refused
            return
        if mask is None:
            hiding, rows = _of_flags(_causal(q, k)), None
        else:
            hiding, rows = prepared(mask, curr_block())
        if rows is not None and hiding.averages:
            q = mb.mul(x=q, y=rows)
        # coremltools' own spelling refuses a head size that it has lost track of, scale or none.
        q, k, v = promote_input_dtypes([q, k, v])
        number = types.nptype_from_builtin(q.dtype)
        factor = number(1 / math.sqrt(q.shape[-1])) if scale is None else scale
        scores = mb.matmul(x=mb.mul(x=q, y=factor), y=k, transpose_y=True)
        result = mb.matmul(x=mb.softmax(x=mb.add(x=scores, y=hiding.added)), y=v, name=node.name)
        if rows is not None and not hiding.averages:
            result = mb.mul(x=result, y=rows)
        context.add(result, node.name)

    translations = _TORCH_OPS_REGISTRY.name_to_func_mapping
    return mock.patch.dict(translations, scaled_dot_product_attention=translate, constant=constant)


def _causal(q: Var, k: Var) -> Var:
    sizes = [_utils.pymil_value_at(mb.shape(x=x), -2) for x in (q, k)]
    everything = mb.fill(shape=mb.concat(values=sizes, axis=0), value=True)
    return mb.band_part(x=everything, lower=-1, upper=0)


def _of_flags(flags: Var) -> _Mask:
    seen = mb.cast(x=flags, dtype="fp32")
    return _Mask(mb.mul(x=HIDDEN, y=mb.sub(x=1.0, y=seen)), infinite=True, seen=seen)


def _within_fp32(mask: Var) -> _Mask:
    seen = mb.cast(x=mb.greater_equal(x=mask, y=_FP32_LOWEST), dtype="fp32")
    return _Mask(mb.maximum(x=mask, y=_FP32_LOWEST), infinite=True, seen=seen)


class _Rebuilder:
    """Makes a mask again, with HIDDEN for each constant that FP16 cannot hold.

    To clamp the finished mask would be too late: `(1 - flags) * finfo.min` is NaN by then.
    For FP32 it only puts back the source's -inf.
    """

    def __init__(self, infinite: set[Var], fp16: bool) -> None:
        self._infinite, self._fp16 = infinite, fp16
        self.mask = functools.cache(self._mask)

    def _mask(self, var: Var) -> _Mask:
        if not types.is_float(var.dtype):
            return _Mask(var)
        if var.op is None:
            floor = types.nptype_from_builtin(var.dtype)(HIDDEN)
            return _Mask(mb.maximum(x=var, y=floor) if self._fp16 else var, is_given=True)
        # coremltools writes `triu` as a difference, in which -inf would become NaN.
        if var.op.op_type in MASK_CARRIERS and (self._fp16 or var.op.op_type != "sub"):
            return self._carried(var)
        return _Mask(var) if var.val is None else self._constant(var)

    def _constant(self, var: Var) -> _Mask:
        values = np.asarray(-np.inf if var in self._infinite else var.val, var.val.dtype)
        is_low, is_infinite = values < _FP16_LOWEST, values == -np.inf
        if not (is_low if self._fp16 else is_infinite).any():
            return _Mask(var)
        held = np.where(is_low, HIDDEN, values) if self._fp16 else values
        infinite = bool(is_infinite.any())
        return _Mask(mb.const(val=held[()]), infinite, averages=not infinite)

    def _carried(self, var: Var) -> _Mask:
        sources: list[_Mask] = []

        def again(source: Any) -> Any:
            if isinstance(source, list | tuple):
                return [again(item) for item in source]
            sources.append(self.mask(source))
            return sources[-1].added

        inputs = {name: again(source) for name, source in var.op.inputs.items()}
        infinite, averages = any(s.infinite for s in sources), any(s.averages for s in sources)
        # An input that is multiplied by a fill holds flags, and no mask.
        is_given = any(s.is_given for s in sources) and var.op.op_type != "mul"
        if not (infinite or is_given or averages):
            return _Mask(var)
        return _Mask(getattr(mb, var.op.op_type)(**inputs), infinite, is_given, averages)


def _rows_that_see(mask: _Mask) -> Var | None:
    """1 for a query that sees any key, and else 0. None when no row needs putting right."""
    if not mask.zeroes and not mask.averages:
        return None
    seen = mask.seen
    if seen is None:
        seen = mb.cast(x=mb.greater(x=mask.added, y=HIDDEN / 2), dtype="fp32")
    rows = mb.reduce_max(x=seen, axes=[-1], keep_dims=True)
    return None if rows.val is not None and rows.val.all() else rows
