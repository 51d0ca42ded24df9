"""What an ONNX file declares, and what is wrong with it before any run."""

import dataclasses
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto

from exportproof.errors import ExportproofError
from exportproof.formats.findings import beyond_fp16, constants_beyond_fp16, unused_inputs
from exportproof.formats.onnx import graphs
from exportproof.formats.onnx.precision import held_precision
from exportproof.formats.onnx.provenance import NOTE_KEY, frozen_axes
from exportproof.formats.onnx.tensors import extent_of, values_of
from exportproof.formats.onnx.training import training_findings
from exportproof.records.artifacts import Finding, Inspection
from exportproof.signature import Axis, Input

_FLOATS = (TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE)


def inspect(path: Path) -> Inspection:
    model = graphs.read(path)
    graph = model.graph
    stored = {t.name for t in graph.initializer} | {t.values.name for t in graph.sparse_initializer}
    frozen = frozen_axes(model)
    inputs = tuple(
        dataclasses.replace(_input(value, path), frozen=frozen.get(value.name, ()))
        for value in graph.input
        if value.name not in stored
    )
    used = graphs.needed(graph)
    missing = _missing_data(model, path)
    findings = [
        *missing,
        *training_findings(model, path),
        *unused_inputs(declared.name for declared in inputs if declared.name not in used),
        *(_fp16_range(model, path) if not missing and _is_fp16(model) else ()),
    ]
    ops = Counter(node.op_type for node in graphs.all_nodes(model))
    return Inspection(
        inputs=inputs,
        outputs=tuple(value.name for value in graph.output),
        findings=tuple(findings),
        ops=dict(sorted(ops.items())),
        notes=tuple(entry.value for entry in model.metadata_props if entry.key == NOTE_KEY),
        precision=None if missing else held_precision(model, path),
        left_padding="GroupQueryAttention" not in ops,  # it is told only each row's length
    )


def companions(path: Path) -> list[str]:
    """The external data files that the model names, whether or not they are there."""
    return sorted(_external_sizes(graphs.read(path), path).keys() - {path.name})


def _input(value: onnx.ValueInfoProto, path: Path) -> Input:
    tensor = value.type.tensor_type
    if tensor.elem_type not in onnx.helper.get_all_tensor_dtypes():
        raise ExportproofError(
            f"{path.name}: the input {value.name} is not a tensor of a known type. "
            "Export the model with tensors as its only inputs."
        )
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
    # Some exporters write -1 for a free axis.
    shape = tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else Axis(dim.dim_param)
        for dim in tensor.shape.dim
    )
    return Input(value.name, dtype, shape if tensor.HasField("shape") else None)


def _external_sizes(model: onnx.ModelProto, path: Path) -> dict[str, int]:
    """The least size that each external data file must have."""
    sizes: dict[str, int] = {}
    for name, tensor in graphs.all_tensors(model):
        if tensor.data_location == TensorProto.EXTERNAL:
            extent = extent_of(tensor, name, path)
            sizes[extent.file] = max(sizes.get(extent.file, 0), extent.offset + extent.length)
    return sizes


def _missing_data(model: onnx.ModelProto, path: Path) -> list[Finding]:
    findings = []
    for location, size in _external_sizes(model, path).items():
        file = path.parent / location
        if not file.is_file():
            problem = "is missing"
        elif file.stat().st_size < size:
            problem = f"has {file.stat().st_size:,} of its {size:,} bytes"
        else:
            continue
        message = (
            f"{path.name} keeps its weights in the external data file {location}, which "
            f"{problem}. Copy that file, whole, beside the model."
        )
        findings.append(Finding("error", message))
    return findings


def _is_fp16(model: onnx.ModelProto) -> bool:
    half = TensorProto.FLOAT16
    casts = (a.i for n in graphs.all_nodes(model) if n.op_type == "Cast" for a in n.attribute)
    return (
        any(tensor.data_type == half for _, tensor in graphs.all_tensors(model))
        or any(value.type.tensor_type.elem_type == half for value in model.graph.input)
        or half in casts
    )


def _fp16_range(model: onnx.ModelProto, path: Path) -> list[Finding]:
    extremes = {
        node.output[0]: beyond_fp16(np.array([attribute.f, *attribute.floats]))
        for node in graphs.all_nodes(model)
        if node.op_type == "Constant" and node.output
        for attribute in node.attribute
    }
    for name, tensor in graphs.all_tensors(model):
        if tensor.data_type in _FLOATS:
            extremes[name] = beyond_fp16(values_of(tensor, path))
    return constants_beyond_fp16({n: value for n, value in extremes.items() if value is not None})
