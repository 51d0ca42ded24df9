"""Where a package's ops came from. Ours record it in the model's user-defined metadata."""

import json
import posixpath
from collections.abc import Sequence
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
        self._by_weight = {f"_{path.replace('.', '_')}_weight": path for path in longest_first}

    def module_of(self, op: Any) -> str | None:
        """An op with no weight belongs to the module around the nearest layers before it."""
        if self._recorded:
            return self._recorded.get(op.outputs[0].name)
        if own := self._owner(op):
            return own
        waiting, seen = [op], {op}
        for _ in range(FARTHEST):
            sources = (var.op for later in waiting for var in later.get_flattened_inputs())
            waiting = [op for op in dict.fromkeys(sources) if op is not None and op not in seen]
            seen.update(waiting)
            if owners := list(filter(None, map(self._owner, waiting))):
                around = (owner.rpartition(".")[0].replace(".", "/") for owner in owners)
                return posixpath.commonpath(list(around)).replace("/", ".") or None
        return None

    def _owner(self, op: Any) -> str | None:
        names = [f"_{var.name}" for var in op.get_flattened_inputs()]
        return next((p for key, p in self._by_weight.items() if any(key in n for n in names)), None)
