"""Read a saved `.mlpackage` without importing coremltools, which loads torch and takes seconds."""

import importlib
import importlib.util
import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import Any

from google.protobuf.message import DecodeError

from exportproof.errors import ExportproofError

MANIFEST = "Manifest.json"
# The ops through which a mask's constant reaches the attention.
MASK_CARRIERS = frozenset(
    {"add", "band_part", "cast", "concat", "expand_dims", "fill", "fill_like", "identity", "mul"}
    | {"pad", "reshape", "select", "slice_by_index", "squeeze", "sub", "tile", "transpose"}
)


@cache
def messages(name: str) -> ModuleType:
    """One of coremltools' generated protobuf modules, such as `Model` or `MIL`."""
    alias = f"{__name__}_proto"
    if alias not in sys.modules:
        found = importlib.util.find_spec("coremltools")
        assert found is not None and found.origin is not None
        sys.modules[alias] = ModuleType(alias)
        sys.modules[alias].__path__ = [str(Path(found.origin).with_name("proto"))]
    return importlib.import_module(f"{alias}.{name}_pb2")


@dataclass(frozen=True)
class Package:
    spec: Any  # a Model message
    spec_path: Path

    @property
    def entry(self) -> str:
        """The function that a prediction calls."""
        return self.spec.description.defaultFunctionName or "main"

    @property
    def description(self) -> Any:
        whole = self.spec.description
        return next((part for part in whole.functions if part.name == self.entry), whole)

    @property
    def block(self) -> Any:
        """The entry function's body. It is empty for a model that is no ML Program."""
        if self.entry not in self.spec.mlProgram.functions:
            return messages("MIL").Block()
        function = self.spec.mlProgram.functions[self.entry]
        return function.block_specializations[function.opset]


def read(path: Path) -> Package:
    try:
        manifest = json.loads((path / MANIFEST).read_bytes())
        root = manifest["itemInfoEntries"][manifest["rootModelIdentifier"]]["path"]
        spec_path = inside(path / "Data", root, path)
        spec = messages("Model").Model.FromString(spec_path.read_bytes())
    except OSError as error:
        raise damaged(path, f"its {Path(error.filename).name} cannot be read") from error
    except (ValueError, KeyError, TypeError) as error:
        raise damaged(path, f"its {MANIFEST} names no model") from error
    except DecodeError as error:
        raise damaged(path, "its model is cut short or of another kind") from error
    package = Package(spec, spec_path)
    if spec.WhichOneof("Type") is None or not package.description.output:
        raise damaged(path, "its model is empty")
    return package


def damaged(path: Path, cause: str) -> ExportproofError:
    return ExportproofError(
        f"{path.name} is not a whole Core ML model: {cause}. It must be an .mlpackage or "
        ".mlmodelc folder. Export or download it again."
    )


def inside(folder: Path, location: str, model: Path) -> Path:
    """A file that a model names, which must not lead out of the model."""
    place = PurePosixPath(location.removeprefix("@model_path/"))
    if place.is_absolute() or ".." in place.parts or "\0" in location:
        raise ExportproofError(
            f"{model.name} refers to {location!r}, which is not inside the model's folder. "
            "Save the model again, with its weights in it."
        )
    return folder / place


def operations(block: Any) -> Iterator[Any]:
    """A block's ops, and those of the blocks inside them: in a spec, a MIL program or a plan."""
    for operation in block.operations:
        yield operation
        for inner in operation.blocks:
            yield from operations(inner)
