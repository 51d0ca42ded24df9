"""Export a module to `model.onnx`: its own names, its precision, and nothing of this machine."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import onnx_ir as ir
from onnx_ir.passes.common import NameFixPass, RemoveUnusedNodesPass

from exportproof.errors import ExportproofError
from exportproof.formats.onnx.capture import capture
from exportproof.formats.onnx.declaring import dynamic_axes
from exportproof.formats.onnx.fp16 import to_fp16
from exportproof.formats.onnx.int4 import to_int4
from exportproof.formats.onnx.int8 import to_int8
from exportproof.formats.onnx.provenance import FROZEN_KEY, MODULE_KEY, NOTE_KEY
from exportproof.formats.onnx.saving import save
from exportproof.formats.protocol import Exportable
from exportproof.formats.quiet import quiet
from exportproof.formats.selectors import Site, matches, require_sites
from exportproof.records.artifacts import ExportOptions, Selector

LOWERINGS = {"fp32": None, "fp16": to_fp16, "int8": to_int8, "int4": to_int4}


def export(model: Exportable, options: ExportOptions, folder: Path) -> Path:
    if options.precision not in LOWERINGS:
        raise ExportproofError(
            f"ONNX has no precision {options.precision}. Use one of {', '.join(LOWERINGS)}."
        )
    return write(captured(model), model, options, folder)


def captured(model: Exportable) -> ir.Model:
    model.require_distinct_names()
    with quiet():
        exported = capture(model)
    _detach_outputs(exported.graph)
    return exported


def write(exported: ir.Model, model: Exportable, options: ExportOptions, folder: Path) -> Path:
    """Lower a captured graph, in place, and save it."""
    with quiet():
        if lower := LOWERINGS[options.precision]:
            lower(exported, kept_nodes(exported.graph, options.keep_fp32))
            RemoveUnusedNodesPass()(exported)
        _name_values(exported, model)
        _name_axes(exported.graph, model)
        _strip(exported)
    return save(exported, folder / f"{model.name}.onnx")


def site_of(node: ir.Node) -> Site:
    return Site(node.metadata_props.get(MODULE_KEY, ""), node.op_type)


def kept_nodes(graph: ir.Graph, selectors: Sequence[Selector]) -> set[ir.Node]:
    sites = {node: site_of(node) for node in graph}
    require_sites(selectors, sites.values())
    picked = {site for site in set(sites.values()) if any(matches(s, site) for s in selectors)}
    return {node for node, site in sites.items() if site in picked}


def _values(graph: ir.Graph) -> Iterator[ir.Value]:
    for part in (graph, *graph.subgraphs()):
        yield from (*part.inputs, *part.initializers.values())
        yield from (value for node in part for value in node.outputs)


def _detach_outputs(graph: ir.Graph) -> None:
    """Give each output a value of its own to carry its name, even if it only repeats another."""
    for index, value in enumerate(list(graph.outputs)):
        if value.producer() is None or value in graph.outputs[:index]:
            copy = ir.node("Identity", [value])
            copy.outputs[0].type, copy.outputs[0].shape = value.type, value.shape
            graph.append(copy)
            graph.outputs[index] = copy.outputs[0]


def _name_values(exported: ir.Model, model: Exportable) -> None:
    graph = exported.graph
    for value, name in zip(graph.inputs, model.example, strict=True):
        value.name = name
    for value, name in zip(graph.outputs, model.outputs, strict=True):
        value.name = name
    # An inner value can be called "embedding" too. The pass renames that one, never ours.
    NameFixPass()(exported)


def _name_axes(graph: ir.Graph, model: Exportable) -> None:
    """Replace the exporter's symbols, also inside expressions such as `s53//2`."""
    names: dict[str, str] = {}
    for value, declared in zip(graph.inputs, model.signature, strict=True):
        for index, name in dynamic_axes(declared).items():
            size = value.shape[index] if value.shape is not None else None
            if isinstance(size, ir.SymbolicDim) and size.value:
                names.setdefault(size.value, name)

    def renamed(size: int | ir.SymbolicDim) -> int | str | None:
        if isinstance(size, int):
            return size
        text = size.value
        return text and (names.get(text) or re.sub(r"\w+", lambda m: names.get(m[0], m[0]), text))

    for value in _values(graph):
        if value.shape is not None:
            value.shape = ir.Shape([renamed(size) for size in value.shape])


def _strip(exported: ir.Model) -> None:
    """Remove the exporter's metadata, whose stack traces hold the paths of this machine."""
    graph = exported.graph
    parts: list[Any] = [exported, graph, *graph.subgraphs(), *graph.all_nodes(), *_values(graph)]
    for part in parts:
        part.doc_string = None
        for key in part.metadata_props.keys() - {FROZEN_KEY, MODULE_KEY, NOTE_KEY}:
            del part.metadata_props[key]
    exported.producer_version = (exported.producer_version or "").partition("+")[0]
