"""Which source module made each MIL op, and which ops a `keep_fp32` selector picks."""

import difflib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from fnmatch import fnmatchcase
from typing import Any
from unittest import mock

from coremltools.converters.mil.frontend.torch.internal_graph import InternalTorchIRNode
from coremltools.converters.mil.mil import Operation, Program
from coremltools.converters.mil.mil.scope import ScopeSource

from exportproof.errors import ExportproofError
from exportproof.formats.coreml.package import operations
from exportproof.formats.protocol import Positional
from exportproof.records.artifacts import Selector


def full_module_paths() -> AbstractContextManager[Any]:
    """Have the torch frontend record whole paths.

    Its own scopes name only the modules that are called, so `layers.11.attention` would lose
    the ModuleList, and be `11.attention`. The tracer's scope has every part.
    """
    original = InternalTorchIRNode.from_torchscript_node

    def from_torchscript_node(node: Any, parent: Any) -> InternalTorchIRNode:
        converted = original(node, parent)
        path = node.scopeName().rpartition("__module.")[2]
        parts = path.translate(str.maketrans("()", "__")).split(".") if path else []
        converted.model_hierarchy = ".".join(f"{part}(Module)" for part in parts)
        return converted

    return mock.patch.object(InternalTorchIRNode, "from_torchscript_node", from_torchscript_node)


def module_of(op: Operation) -> str:
    """The dotted path of the op's module, as in `named_modules()`. The root's is ""."""
    *path, _node = op.scopes.get(ScopeSource.TORCHSCRIPT_MODULE_NAME) or [""]
    return Positional.source_path(".".join(path))


def all_ops(program: Program) -> Iterator[Operation]:
    return operations(program.functions["main"])


def computing_ops(program: Program) -> list[Operation]:
    return [op for op in all_ops(program) if not op.op_type.startswith("const")]


def selects(selector: Selector, op: Operation) -> bool:
    if op.op_type in selector.except_op or (selector.op and op.op_type not in selector.op):
        return False
    return selector.module is None or _is_within(module_of(op), selector.module)


def _is_within(path: str, glob: str) -> bool:
    # With a dot at each end, "*.layer.5.*" takes in the ops of `layer.5` itself too.
    spellings = (path, f"{path}.", f".{path}", f".{path}.")
    patterns = (glob, f"{glob}.*") if glob else (glob,)
    return any(fnmatchcase(text, pattern) for text in spellings for pattern in patterns)


def require_matches(selectors: Sequence[Selector], program: Program) -> None:
    """Refuse a selector that picks nothing: the artifact would silently be plain FP16."""
    ops = computing_ops(program)
    for number, selector in enumerate(selectors, 1):
        if not any(selects(selector, op) for op in ops):
            raise ExportproofError(f"keep_fp32 selector {number} {_why_not(selector, ops)}")


def _why_not(selector: Selector, ops: Sequence[Operation]) -> str:
    within = [op for op in ops if selects(Selector(selector.module), op)]
    if within:
        place = "This model" if selector.module is None else f'"{selector.module}"'
        wanted = ", ".join(selector.op) or f"anything but {', '.join(selector.except_op)}"
        types = ", ".join(sorted({op.op_type for op in within}))
        return f"matches no op: it asks for {wanted}. {place} has these ops: {types}."
    parts = [module_of(op).split(".") for op in ops]
    paths = sorted({".".join(path[: end + 1]) for path in parts for end in range(len(path))})
    nearest = difflib.get_close_matches(selector.module or "", paths, n=1, cutoff=0)
    hint = f' Did you mean "{nearest[0]}"?' if any(nearest) else ""
    return f'matches no op: no module called "{selector.module}" has any.{hint}'
