"""Spare torch's ONNX exporter the work that changes no graph."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

from onnxscript import TracedOnnxFunction
from onnxscript.rewriter.pattern import RewriteRule
from sympy import Expr


@contextmanager
def shortcuts() -> Iterator[None]:
    # torch asks this of the same few sizes over and over, and each time sympy walks their trees.
    is_number = property(functools.cache(Expr.is_number.fget))
    with (
        mock.patch.object(Expr, "is_number", is_number),
        mock.patch.object(TracedOnnxFunction, "function_ir", property(_Signature), create=True),
        mock.patch.object(RewriteRule, "try_rewrite", _tried_by_op_type(RewriteRule.try_rewrite)),
    ):
        yield


class _Signature:
    """torch compiles the source of each of 500 functions, only to read its domain."""

    def __init__(self, function: TracedOnnxFunction):
        self.domain = function.opset.domain


def _tried_by_op_type(original: Any) -> Any:
    """The optimiser tries each rule on each node, and for some it first walks the whole graph."""

    @functools.cache
    def may_match(rule: RewriteRule, op_type: str) -> bool:
        try:
            return rule._target_pattern.output_nodes[0].op.matches(op_type)
        except (AttributeError, IndexError):  # in another version of onnxscript
            return True

    def try_rewrite(rule: RewriteRule, model: Any, graph: Any, node: Any, **options: Any) -> Any:
        if may_match(rule, node.op_type):
            return original(rule, model, graph, node, **options)
        return None

    return try_rewrite
