"""What a Core ML model declares, and what is wrong with it before any run.

An ML Program has no dropout and no training mode. A trace of live dropout loses the op, and
parity is what shows any difference.
"""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from exportproof.arrays import Array
from exportproof.errors import ExportproofError
from exportproof.formats.coreml.blobs import Blob, check_blobs
from exportproof.formats.coreml.classifier import classifier_of
from exportproof.formats.coreml.compiled import inspect_compiled
from exportproof.formats.coreml.package import Package, damaged, messages, operations, read
from exportproof.formats.coreml.precision import of_package
from exportproof.formats.coreml.provenance import AXES_KEY
from exportproof.formats.coreml.shapes import INPUT_KINDS, feature_input, feature_state
from exportproof.formats.findings import beyond_fp16, constants_beyond_fp16, unused_inputs
from exportproof.records.artifacts import Inspection
from exportproof.signature import Input


def inspect(path: Path) -> Inspection:
    if path.suffix == ".mlmodelc":
        return inspect_compiled(path)
    package = read(path)
    inputs = tuple(_input(feature, package, path) for feature in package.description.input)
    ops = list(operations(package.block))
    half = messages("MIL").FLOAT16
    is_fp16 = any(value.type.tensorType.dataType == half for op in ops for value in op.outputs)

    constants = [(op.outputs[0].name, value) for op in ops if op.outputs for value in _values(op)]
    blobs = [
        Blob(name, value.blobFileValue.fileName, value.blobFileValue.offset)
        for name, value in constants
        if value.HasField("blobFileValue")
    ]
    findings, extremes = check_blobs(blobs, package.spec_path.parent, path, scan=is_fp16)
    for name, value in constants if is_fp16 else ():
        if (extreme := beyond_fp16(_inline_floats(value))) is not None:
            extremes[name] = extreme
    findings += constants_beyond_fp16(extremes)
    if package.block.outputs:
        used = _needed(package.block)
        findings += unused_inputs(i.name for i in inputs if i.name not in used)

    counts = Counter(op.type for op in ops if op.type != "const")
    counts.update(layer.WhichOneof("layer") for layer in package.spec.neuralNetwork.layers)
    return Inspection(
        inputs=inputs,
        outputs=tuple(feature.name for feature in package.description.output),
        findings=tuple(findings),
        ops=dict(sorted(counts.items())),
        precision=of_package(package),
        classifier=classifier_of(package, path),
        states=tuple(map(feature_state, package.description.state)),
    )


def companions(path: Path) -> list[str]:
    """The files that it needs beside it: none, as a package holds its weights."""
    return []


def _input(feature: Any, package: Package, path: Path) -> Input:
    if (kind := feature.type.WhichOneof("Type")) not in INPUT_KINDS:
        raise ExportproofError(
            f"{path.name}: the input {feature.name} is of the kind {kind}, and only multi-arrays "
            "and images can be given to a source. Convert the model with ct.TensorType inputs."
        )
    try:
        axes = json.loads(package.spec.description.metadata.userDefined.get(AXES_KEY, "{}"))
        return feature_input(feature, axes.get(feature.name, ()))
    except ValueError as error:
        raise damaged(path, f"the description of {feature.name} cannot be read") from error


def _arguments(op: Any) -> Iterator[Any]:
    for name in sorted(op.inputs):  # protobuf's own order of a map differs between processes
        yield from op.inputs[name].arguments


def _values(op: Any) -> Iterator[Any]:
    yield from (op.attributes[name] for name in sorted(op.attributes))
    yield from (argument.value for argument in _arguments(op) if argument.HasField("value"))


def _inline_floats(value: Any) -> Array:
    tensor = value.immediateValue.tensor
    if value.type.tensorType.dataType == messages("MIL").FLOAT16 and tensor.HasField("bytes"):
        return np.frombuffer(tensor.bytes.values, np.float16, len(tensor.bytes.values) // 2)
    return np.array(tensor.floats.values, np.float32)


def _needed(block: Any) -> set[str]:
    """The values that the block's outputs depend on, those of enclosing blocks included."""
    needed = set(block.outputs)
    for op in reversed(block.operations):
        # An op without outputs, such as a write to a state, is there for its effect.
        if not op.outputs or any(output.name in needed for output in op.outputs):
            needed.update(argument.name for argument in _arguments(op))
            needed.update(*(_needed(inner) for inner in op.blocks))
    return needed
