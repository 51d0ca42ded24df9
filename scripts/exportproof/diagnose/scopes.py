"""Which source module each node of a graph belongs to."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
from torch import nn

from exportproof.arrays import Array
from exportproof.diagnose.trace import WEIGHTED, Node, Trace

FP16_TOLERANCE = 1e-3
FEWEST_VALUES = 4  # in a weight that is to be told from all others


class Scopes:
    """Each node's module: as the file says or, if it is silent, the one whose weight it reads."""

    def __init__(self, trace: Trace, modules: Mapping[str, nn.Module]):
        self.trace, self._paths = trace, tuple(modules)
        resolve = functools.cache(self._resolve)
        self.of = {node: resolve(node.scope) for node in trace.nodes if node.scope is not None}
        self.declared = any(self.of.values())
        if not self.declared:
            self.of = dict(_by_weights(trace, modules))
        self._inside: dict[str, set[Node]] = defaultdict(set)
        for node, path in self.of.items():
            # Weights say nothing of the code between a module's children.
            for outer in lineage(path) if self.declared else [path]:
                self._inside[outer].add(node)
        # A norm that is folded into the layer before it can give that layer's node its name.
        self._folded = {
            path
            for node, path in self.of.items()
            if node.op.lower() in WEIGHTED and hasattr(modules.get(path), "running_var")
        }

    def leaving(self, module: str) -> set[str]:
        """The values that the module's nodes hand to others."""
        nodes = self._inside[module]
        return {
            name
            for name in self.made_in(module)
            if name in self.trace.outputs or not nodes.issuperset(self.trace.consumers[name])
        }

    def entering(self, module: str) -> set[str]:
        """The values that its nodes are handed. A folded norm's own input is never computed."""
        nodes = () if module in self._folded else self._inside[module]
        return {name for node in nodes for name in node.inputs} - self.made_in(module)

    def made_in(self, module: str) -> set[str]:
        return {name for node in self._inside[module] for name in node.outputs}

    def _resolve(self, scope: tuple[str, ...]) -> str:
        """The deepest module that the scopes lead to.

        The exported module may have been a wrapper around the source, or a part of it. TorchScript
        names a module by the tail of its path, and numbers its later calls.
        """
        if len(scope) == 1 and scope[0] in self._paths:
            return scope[0]
        path = ""
        for name in filter(None, scope):
            parts = name.split(".")
            spellings = [".".join(parts[start:]) for start in range(len(parts))]
            spellings.insert(1, re.sub(r"_\d+$", "", name))
            within = [p for p in self._paths if p != path and (not path or path in lineage(p))]
            for spelling in spellings:
                found = [p for p in within if f".{p}".endswith(f".{spelling}")]
                nearest = min((p.count(".") for p in found), default=0)
                if len(found := [p for p in found if p.count(".") == nearest]) == 1:
                    path = found[0]
                    break
        return path


def lineage(path: str) -> list[str]:
    """A module and those around it, outermost first, without the model itself."""
    parts = path.split(".") if path else []
    return [".".join(parts[: end + 1]) for end in range(len(parts))]


def _by_weights(trace: Trace, modules: Mapping[str, nn.Module]) -> Iterator[tuple[Node, str]]:
    owners: dict[int, list[tuple[Array, str]]] = defaultdict(list)
    for path, module in modules.items():
        if path and next(module.children(), None) is None:
            for weight in module.parameters():
                owners[weight.numel()].append((_fingerprint(weight.detach().numpy()), path))
    for node in trace.nodes:
        found = set()
        for values in map(trace.constant, node.inputs):
            if values is not None and values.dtype.kind == "f" and values.size >= FEWEST_VALUES:
                mark = _fingerprint(values)
                limit = FP16_TOLERANCE * mark[0]
                alike = {
                    path
                    for other, path in owners[values.size]
                    if np.allclose(mark, other, FP16_TOLERANCE, limit)
                }
                found |= alike if len(alike) == 1 else set()
        if len(found) == 1:
            yield node, found.pop()


def _fingerprint(weight: Array) -> Array:
    """Figures that neither a transposition nor a reshape changes."""
    values = weight.astype(np.float32, copy=False)
    return np.array([np.abs(values).mean(), values.mean(), values.min(), values.max()])
