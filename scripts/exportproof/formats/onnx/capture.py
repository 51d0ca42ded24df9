"""From a torch module to an ONNX graph whose nodes know their source modules."""

import ast
import dataclasses
import functools
import json
import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx_ir as ir
import torch
from onnx_ir.passes.common import ShapeInferencePass
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.onnx._internal.exporter._errors import ConversionError

from exportproof.errors import ExportproofError, describe
from exportproof.formats.onnx.declaring import dynamic_axes
from exportproof.formats.onnx.provenance import FROZEN_KEY, MODULE_KEY, NOTE_KEY
from exportproof.formats.onnx.shortcuts import shortcuts
from exportproof.formats.protocol import Exportable, Positional

OPSET = 20  # the first with Gelu; stated, so that torch's next default changes no file


def capture(model: Exportable) -> ir.Model:
    """The graph, with inputs and outputs in the model's order but not yet under its names."""
    try:
        graph = _with_dynamo(model)
        narrowed = _at_the_cases_sizes(model, _frozen_axes(graph, model))
        graph = _with_dynamo(narrowed) if narrowed else graph
        if frozen := _frozen_axes(graph, model):
            graph.metadata_props[FROZEN_KEY] = json.dumps(frozen)
        return graph
    except torch.onnx.OnnxExporterError as error:
        cause = error.__cause__ or error
        try:
            graph = _with_torchscript(model)
        except Exception as second:
            raise ExportproofError(
                f"Neither of torch's ONNX exporters can export this model. dynamo: "
                f"{describe(cause, 300)} TorchScript: {describe(second, 300)}"
            ) from error
    # The exception's text can hold paths, which must stay out of the file.
    graph.metadata_props[NOTE_KEY] = (
        f"The dynamo exporter raised {type(cause).__name__}, so this graph was traced with "
        "TorchScript. A trace keeps only the branches that its example took."
    )
    return graph


def _with_dynamo(model: Exportable) -> ir.Model:
    # AUTO lets the exporter fix an axis that the module cannot vary. A named Dim would raise.
    shapes = tuple(dict.fromkeys(dynamic_axes(i), torch.export.Dim.AUTO) for i in model.signature)
    export = functools.partial(
        torch.onnx.export,
        _Tupled(model.module, tuple(model.example), model.outputs),
        dynamo=True,
        dynamic_shapes=(shapes,) if any(shapes) else None,
        opset_version=OPSET,
        verbose=False,
    )
    with shortcuts():
        try:
            program = export((model.tensors(),))
        except ConversionError:
            # The fused attention kernel's result has other strides than its decomposition's, and
            # a view of it can fail half-way through (T5). This gives the same nodes, more slowly.
            with sdpa_kernel(SDPBackend.MATH):
                program = export((model.tensors(),))
    assert program is not None
    for node in program.model.graph.all_nodes():
        # The scopes run from the outermost module inwards, and end with the op's own name.
        scopes = ast.literal_eval(node.metadata_props.get("pkg.torch.onnx.name_scopes", "[]"))
        if len(scopes) > 1:
            node.metadata_props[MODULE_KEY] = Positional.source_path(scopes[-2])
    _declare_fixed_axes(program)
    return program.model


def _declare_fixed_axes(program: torch.onnx.ONNXProgram) -> None:
    """torch keeps an axis that it has proved fixed as a symbol, guarded by an assertion.

    ONNX drops the assertion, so the file would promise sizes at which it is wrong.
    """
    assert program.exported_program is not None
    ranges = program.exported_program.range_constraints.items()
    sizes = {str(symbol): int(span.lower) for symbol, span in ranges if span.is_singleton()}
    for value in program.model.graph.inputs:
        assert value.shape is not None
        sizes |= {str(s): int(str(s)) for s in value.shape if str(s).isdigit()}  # torch 2.9's "3"
        value.shape = ir.Shape([sizes.get(str(size), size) for size in value.shape])


def _frozen_axes(exported: ir.Model, model: Exportable) -> dict[str, list[int]]:
    """By input, the axes that were to vary and came out fixed."""
    frozen: dict[str, list[int]] = {}
    for value, declared in zip(exported.graph.inputs, model.signature, strict=True):
        for index in dynamic_axes(declared):
            if value.shape is not None and isinstance(value.shape[index], int):
                frozen.setdefault(declared.name, []).append(index)
    return frozen


def _at_the_cases_sizes(model: Exportable, frozen: Mapping[str, list[int]]) -> Exportable | None:
    """The model with each frozen axis back at the case's size, or None if none was widened."""
    case, example, signature = model.case or model.example, {}, []
    labels = {dynamic_axes(i)[index] for i in model.signature for index in frozen.get(i.name, ())}
    for declared in model.signature:
        name, shape = declared.name, list(declared.shape or ())
        example[name] = model.example[name]
        for index, label in dynamic_axes(declared).items():
            if label in labels:
                shape[index] = size = case[name].shape[index]
                example[name] = example[name].take(range(size), index)
        signature.append(dataclasses.replace(declared, shape=tuple(shape)))
    if all(array.shape == model.example[name].shape for name, array in example.items()):
        return None
    return dataclasses.replace(model, example=example, signature=tuple(signature))


def _with_torchscript(model: Exportable) -> ir.Model:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "traced.onnx"
        torch.onnx.export(
            model.positional(),
            model.tensors(),
            str(path),
            dynamo=False,
            input_names=list(model.example),
            dynamic_axes={i.name: dynamic_axes(i) for i in model.signature},
            opset_version=OPSET,
        )
        traced = ir.external_data.load_to_model(ir.load(path))

    # This exporter drops the inputs that its trace did not use.
    kept = {value.name: value for value in traced.graph.inputs}
    traced.graph.inputs.clear()
    for declared, (name, array) in zip(model.signature, model.example.items(), strict=True):
        shape = dict(enumerate(array.shape)) | dynamic_axes(declared)
        unused = ir.val(name, ir.DataType.from_numpy(array.dtype), list(shape.values()))
        traced.graph.inputs.append(kept.get(name, unused))

    paths = [path for path, _ in model.module.named_modules()]
    for node in traced.graph.all_nodes():
        scopes = (node.name or "").split("/")[1:-1]
        if scopes[:1] == [Positional.PREFIX]:
            node.metadata_props[MODULE_KEY] = _resolve(scopes[1:], paths)
    return ShapeInferencePass(strict_mode=False)(traced).model


def _resolve(scopes: Sequence[str], paths: Sequence[str]) -> str:
    """A module's path. TorchScript gives only each caller's tail, with _1 on a second call."""
    current = ""
    for scope in scopes:
        inside = [path for path in paths if path.startswith(f"{current}." if current else "")]
        tails = (f".{scope}", "." + re.sub(r"_\d+$", "", scope))
        matches = [path for path in inside if f".{path}".endswith(tails)]
        current = min(matches, key=lambda path: path.count("."), default=current)
    return current


class _Tupled(Positional):
    """torch 2.9 cannot guard the sizes of `*tensors`, so they come as one argument."""

    def forward(self, tensors: Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...]:  # type: ignore[override]
        return super().forward(*tensors)
