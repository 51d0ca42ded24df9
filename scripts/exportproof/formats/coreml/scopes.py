"""Which source module made each MIL op, and which ops a `keep_fp32` selector picks."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

from coremltools.converters.mil.frontend.torch.internal_graph import InternalTorchIRNode
from coremltools.converters.mil.mil import Operation, Program
from coremltools.converters.mil.mil.scope import ScopeSource

from exportproof.formats.coreml.package import operations
from exportproof.formats.protocol import Positional
from exportproof.formats.selectors import Site, matches, require_sites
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


def _site(op: Operation) -> Site:
    return Site(module_of(op), op.op_type)


def selects(selector: Selector, op: Operation) -> bool:
    return matches(selector, _site(op))


def require_matches(selectors: Sequence[Selector], program: Program) -> None:
    require_sites(selectors, map(_site, computing_ops(program)))
