"""Write an ML Program as a package whose bytes depend on the program alone."""

import json
import shutil
import uuid
from collections import defaultdict
from pathlib import Path
from typing import Any

import coremltools as ct
from coremltools.converters.mil.mil import Program
from coremltools.converters.mil.mil.passes.pass_pipeline import PassPipeline

from exportproof.errors import ExportproofError
from exportproof.formats.coreml.package import MANIFEST, read
from exportproof.formats.coreml.provenance import AXES_KEY, MODULES_KEY
from exportproof.formats.coreml.scopes import computing_ops, module_of
from exportproof.formats.protocol import Exportable
from exportproof.formats.quiet import quiet
from exportproof.signature import Axis

# The program is already optimised. coremltools skips, in its backend, any default pass that the
# pipeline lacks, so these are the ones that the backend needs.
_LAST_PASSES = [
    "common::const_elimination",
    "common::const_deduplication",
    "common::cast_optimization",
    "common::dead_code_elimination",
    "common::dedup_op_and_var_names",
]


def save(program: Program, model: Exportable, folder: Path) -> Path:
    """Write the package. This changes `program`, which then has the package's value names."""
    path = folder / f"{model.name}.mlpackage"
    folder.mkdir(parents=True, exist_ok=True)
    shutil.rmtree(path, ignore_errors=True)
    with quiet():
        ct.convert(
            program,
            convert_to="mlprogram",
            minimum_deployment_target=program.functions["main"].opset_version,
            compute_precision=ct.precision.FLOAT32,  # that is: add no casts
            pass_pipeline=PassPipeline(list(_LAST_PASSES)),
            skip_model_load=True,
            package_dir=str(path),
        )
    package = read(path)
    _require_names(package.description, model)
    metadata = package.spec.description.metadata.userDefined
    metadata.clear()  # of the date, above all
    metadata["com.github.apple.coremltools.version"] = ct.__version__
    metadata[MODULES_KEY] = _compact(_values_by_module(program))
    metadata[AXES_KEY] = _compact(
        {
            declared.name: [a.name if isinstance(a, Axis) else "" for a in declared.shape or ()]
            for declared in model.signature
        }
    )
    package.spec_path.write_bytes(package.spec.SerializeToString(deterministic=True))
    _fix_identifiers(path / MANIFEST)
    return path


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def _values_by_module(program: Program) -> dict[str, list[str]]:
    values: dict[str, list[str]] = defaultdict(list)
    for op in computing_ops(program):
        values[module_of(op)] += [output.name for output in op.outputs]
    return values


def _require_names(description: Any, model: Exportable) -> None:
    declared = {
        feature.name for feature in (*description.input, *description.output, *description.state)
    }
    for name in (*model.example, *model.outputs, *model.states):
        if name not in declared:
            raise ExportproofError(
                f'Core ML cannot call an input or output "{name}". Rename it: a name is letters, '
                "digits and _, starts with no digit, and is no MIL keyword such as state or tensor."
            )


def _fix_identifiers(path: Path) -> None:
    """The manifest keys its items by random UUIDs. Derive each from its item's path instead."""
    manifest = json.loads(path.read_text())
    items = manifest["itemInfoEntries"]
    fixed = {key: str(uuid.uuid5(uuid.NAMESPACE_URL, item["path"])) for key, item in items.items()}
    manifest["itemInfoEntries"] = {fixed[key]: item for key, item in items.items()}
    manifest["rootModelIdentifier"] = fixed[manifest["rootModelIdentifier"]]
    path.write_text(json.dumps(manifest, indent=4, sort_keys=True) + "\n")
