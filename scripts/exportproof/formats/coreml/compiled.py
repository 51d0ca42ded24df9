"""Inspect an `.mlmodelc` folder, which has no spec: from metadata.json, or else from model.mil."""

import json
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from exportproof.errors import ExportproofError
from exportproof.formats.coreml.blobs import Blob, check_blobs
from exportproof.formats.coreml.package import damaged
from exportproof.formats.coreml.precision import of_text
from exportproof.formats.coreml.shapes import declared_input
from exportproof.formats.findings import beyond_fp16, constants_beyond_fp16, unused_inputs
from exportproof.records.artifacts import Finding, Inspection
from exportproof.signature import Input, Signature

# func main<ios17>(tensor<int32, [1, ?]> ids) [attributes] { statements } -> (logits);
_MAIN = re.compile(
    r"func main<\w+>\((?P<inputs>[^)]*)\)(?P<attributes>[^\n]*)\n"
    r"(?P<body>.*?)\} -> \((?P<outputs>[^)]*)\);\s*(?:func |\}\s*\Z)",
    re.DOTALL,
)
_PARAMETER = re.compile(r"(?<!<)tensor<(\w+), \[([^\]]*)\]> (\w+)")
_STATE = re.compile(r"state<tensor<(\w+), \[([^\]]*)\]>> (\w+)")
_STATEMENT = re.compile(r"^[^=\n]*?(\w+) = (\w+)\((.*)$", re.MULTILINE)
_BLOB = re.compile(r'BLOBFILE\(path = [^"]*"([^"]*)"\), offset = [^(]*\((\d+)\)')
_FLOAT = re.compile(r"(?<![\w\"])-?(?:0x[\da-f.]+p[+-]\d+|inf)(?![\w\"])")
_SHAPE_KEYS = ("shape", "shapeRange", "enumeratedShapes")  # each is JSON inside a string


def inspect_compiled(path: Path) -> Inspection:
    metadata, source = path / "metadata.json", path / "model.mil"
    if not (metadata.is_file() or source.is_file()):
        raise damaged(path, "it has neither metadata.json nor model.mil")
    try:
        text = source.read_text() if source.is_file() else ""
        main = _MAIN.search(text)
        described = json.loads(metadata.read_bytes())[0] if metadata.is_file() else {}
        features = [*described.get("inputSchema", ()), *described.get("outputSchema", ())]
        if " = classify(" in text or {"Image", "Dictionary"} & {f.get("type") for f in features}:
            raise ExportproofError(
                f"{path.name} has an image or is a classifier, which is read only from a package. "
                "Give the .mlpackage that it was compiled from."
            )
        if metadata.is_file():
            found = _from_metadata(described)
        elif main:
            found = _from_program(main)
        else:
            raise damaged(path, "its model.mil has no whole function called main")
        if main is None:
            return found
        ops = Counter(op for _, op, _ in _STATEMENT.findall(main["body"]) if op != "const")
        findings = _findings(main, found, path)
        return replace(
            found,
            ops=dict(sorted(ops.items())),
            findings=tuple(findings),
            precision=of_text(main["body"]),
            states=_states(main),
        )
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise damaged(path, "it does not describe its inputs as multi-arrays") from error


def compiled_states(path: Path) -> Signature:
    source = path / "model.mil"  # only an ML Program has one, or any state
    main = _MAIN.search(source.read_text()) if source.is_file() else None
    return _states(main) if main else ()


def _states(main: re.Match[str]) -> Signature:
    found = _STATE.findall(main["inputs"])
    return tuple(_parameter(name, dtype, sizes, "") for dtype, sizes, name in found)


def _from_metadata(model: dict[str, Any]) -> Inspection:
    inputs = tuple(
        declared_input(
            feature["name"],
            np.dtype(feature["dataType"].lower()).name,
            *(json.loads(feature.get(key, "[]")) for key in _SHAPE_KEYS),
        )
        for feature in model["inputSchema"]
    )
    return Inspection(inputs, tuple(feature["name"] for feature in model["outputSchema"]))


def _from_program(main: re.Match[str]) -> Inspection:
    inputs = tuple(
        _parameter(name, dtype, sizes, main["attributes"])
        for dtype, sizes, name in _PARAMETER.findall(main["inputs"])
    )
    return Inspection(inputs, tuple(re.findall(r"\w+", main["outputs"])))


def _parameter(name: str, dtype: str, sizes: str, attributes: str) -> Input:
    def listed(section: str) -> list[Any]:
        text = attributes.partition(f'("{section}"')[2].partition(")")[0]
        pattern = rf'\{{"{name}", (\[[-\d, \[\]]*\])\}}'
        return [json.loads(found) for found in re.findall(pattern, text)]

    declared = [(1, -1) if size == "?" else (int(size),) * 2 for size in sizes.split(", ") if size]
    ranges = next(iter(listed("RangeDims")), declared)
    # Each enumerated case lists every input, the fixed ones too.
    choices = sorted({tuple(shape) for shape in listed("EnumeratedShapes") if "?" in sizes})
    return declared_input(name, np.dtype(dtype.replace("fp", "float")).name, (), ranges, choices)


def _findings(main: re.Match[str], found: Inspection, path: Path) -> list[Finding]:
    statements = _STATEMENT.findall(main["body"])
    is_fp16 = "<fp16," in main["body"]
    blobs = [
        Blob(name, file, int(offset))
        for name, _, rest in statements
        for file, offset in _BLOB.findall(rest)
    ]
    findings, extremes = check_blobs(blobs, path, path, scan=is_fp16)
    for name, op, rest in statements if is_fp16 else ():
        numbers = np.array([float.fromhex(n) for n in _FLOAT.findall(rest) if op == "const"])
        extreme = beyond_fp16(numbers.astype(np.float16 if "fp16" in rest else np.float32))
        if extreme is not None:
            extremes[name] = extreme

    # The converter gives an unused input an identity op, whose result is unused in turn.
    used = set(found.outputs)
    for name, op, rest in reversed(statements):
        if op != "identity" or name in used:
            used.update(re.findall(r"\w+", re.sub(r"\w+ = ", "", rest.partition(")[")[0])))
    unused = unused_inputs(i.name for i in found.inputs if i.name not in used)
    return [*findings, *constants_beyond_fp16(extremes), *unused]
