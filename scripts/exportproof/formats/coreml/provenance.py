"""Where a package's ops came from. Ours record it in the model's user-defined metadata."""

import json
import posixpath
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from exportproof.formats.coreml.package import read

MODULES_KEY = "exportproof.modules"  # JSON: {module path: [the values that its own ops make]}
AXES_KEY = "exportproof.axes"  # JSON: {input: [each axis's name]}, as Core ML has no such names
FARTHEST = 16  # ops between one without weights and the layer that it is placed by


def source_modules(path: Path) -> dict[str, str]:
    """For each op's output, by name, the dotted path of the module that made it ("" is the root).

    Constants are left out, and a package made elsewhere gives an empty table.
    """
    stored = read(path).spec.description.metadata.userDefined.get(MODULES_KEY, "{}")
    return {value: module for module, values in json.loads(stored).items() for value in values}


class Origins:
    """The source's module for an op: from our record, or else from the names of its weights."""

    def __init__(self, path: Path, weighted: Sequence[str]):
        self._recorded = source_modules(path)
        longest_first = sorted(weighted, key=len, reverse=True)
        self._by_prefix = {f"_{path.replace('.', '_')}_": path for path in longest_first}

    def module_of(self, op: Any) -> str | None:
        """An op with no weight is put in the module that holds the layers on both sides of it."""
        if self._recorded:
            return self._recorded.get(op.outputs[0].name)
        if own := self._owner(op):
            return own
        sides = [self._nearest(op, neighbours) for neighbours in (_earlier, _later)]
        paths = [owner.replace(".", "/") for side in sides for owner in side]
        return (posixpath.commonpath(paths).replace("/", ".") or None) if all(sides) else None

    def _nearest(self, op: Any, neighbours: Callable[[Any], list[Any]]) -> list[str]:
        waiting = {op}
        for _ in range(FARTHEST):
            waiting = {other for op in waiting for other in neighbours(op)}
            if owners := list(filter(None, map(self._owner, waiting))):
                return owners
        return []

    def _owner(self, op: Any) -> str | None:
        """coremltools names a weight by its path, with underscores for the dots."""
        names = [f"_{own.name}" for own in _earlier(op) if own.op_type.startswith("const")]
        weights = " ".join(name for name in names if "weight" in name)
        return next((path for prefix, path in self._by_prefix.items() if prefix in weights), None)


def _earlier(op: Any) -> list[Any]:
    return [var.op for var in op.get_flattened_inputs() if var.op is not None]


def _later(op: Any) -> list[Any]:
    return [user for var in op.outputs for user in var.child_ops]
