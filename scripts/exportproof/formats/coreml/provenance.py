"""What our packages record of their origin, in the model's user-defined metadata."""

import json
from pathlib import Path

from exportproof.formats.coreml.package import read

MODULES_KEY = "exportproof.modules"  # JSON: {module path: [the values that its own ops make]}
AXES_KEY = "exportproof.axes"  # JSON: {input: [each axis's name]}, as Core ML has no such names


def source_modules(path: Path) -> dict[str, str]:
    """For each op's output, by name, the dotted path of the module that made it ("" is the root).

    Constants are left out, and a package made elsewhere gives an empty table.
    """
    stored = read(path).spec.description.metadata.userDefined.get(MODULES_KEY, "{}")
    return {value: module for module, values in json.loads(stored).items() for value in values}
