"""Find nodes that were left in training mode.

Neither onnx.checker nor a run shows them reliably: onnxruntime's optimiser removes a live Dropout.
"""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from exportproof.errors import ExportproofError
from exportproof.formats.findings import listing
from exportproof.formats.onnx.graphs import is_custom, opset_of, subgraphs
from exportproof.formats.onnx.provenance import source_module
from exportproof.formats.onnx.tensors import values_of
from exportproof.records.artifacts import Finding

Scalars = Mapping[str, float]  # the values known to be one constant number
Attributes = Mapping[str, onnx.AttributeProto]

_EFFECTS = {
    "Dropout": "drops values at random",
    "BatchNormalization": "uses each batch's statistics instead of the learned ones",
}


def training_findings(model: onnx.ModelProto, path: Path) -> list[Finding]:
    live: dict[str, list[str]] = {}
    undecided: list[str] = []
    for node, is_on in _Walk(model, path).graph(model.graph, {}, {}):
        name = source_module(node) or node.name or next(iter(node.output), node.op_type)
        (live.setdefault(node.op_type, []) if is_on else undecided).append(name)
    findings = [
        Finding(
            "fail",
            f"{op} is in training mode at {listing(names)}, so it {_EFFECTS[op]}. "
            "Call .eval() on the model and export it again.",
            is_noise=op == "Dropout",
        )
        for op, names in live.items()
    ]
    if undecided:
        message = (
            f"Dropout at {listing(undecided)} takes its training mode from a value that is "
            "known only at run time. Make sure that it is false."
        )
        findings.append(Finding("warning", message))
    return findings


class _Walk:
    """Yields each node that may be training, with whether that is certain."""

    def __init__(self, model: onnx.ModelProto, path: Path) -> None:
        self.path = path
        self.functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self.opset = opset_of(model)

    def graph(
        self, graph: onnx.GraphProto, outer: Scalars, caller: Attributes
    ) -> Iterator[tuple[onnx.NodeProto, bool]]:
        shadowed = {value.name for value in graph.input}
        known = {name: value for name, value in outer.items() if name not in shadowed}
        known |= {t.name: n for t in graph.initializer if (n := self._scalar(t)) is not None}
        yield from self._nodes(graph.node, known, caller)

    def _nodes(
        self, nodes: Iterable[onnx.NodeProto], known: dict[str, float], caller: Attributes
    ) -> Iterator[tuple[onnx.NodeProto, bool]]:
        for node in nodes:
            given = ((a.name, caller.get(a.ref_attr_name, a)) for a in node.attribute)
            attributes = {name: a for name, a in given if not a.ref_attr_name}
            key = (node.domain, node.op_type, node.overload)
            # A function is out of the table while it is walked, so a recursive one ends.
            if (function := self.functions.pop(key, None)) is not None:
                pairs = zip(function.input, node.input, strict=False)
                arguments = {inner: known[outer] for inner, outer in pairs if outer in known}
                defaults = {a.name: a for a in function.attribute_proto}
                yield from self._nodes(function.node, arguments, defaults | attributes)
                self.functions[key] = function
            elif not is_custom(node):
                self._fold(node, attributes, known)
                if (state := self._is_training(node, attributes, known)) is not False:
                    yield node, bool(state)
                for graph in _reachable(node, known):
                    yield from self.graph(graph, known, caller)

    def _is_training(
        self, node: onnx.NodeProto, attributes: Attributes, known: Scalars
    ) -> bool | None:
        if node.op_type not in _EFFECTS:
            return False
        if self.opset < 7:
            return "is_test" not in attributes or not attributes["is_test"].i
        if node.op_type == "BatchNormalization":
            # Before opset 14, asking for the running statistics is what selects training.
            mode = attributes.get("training_mode")
            return bool(mode.i) if mode is not None else any(node.output[1:])
        _, ratio, switch = (*node.input, "", "", "")[:3]
        if not switch or known.get(ratio) == 0:
            return False
        return bool(known[switch]) if switch in known else None

    def _fold(self, node: onnx.NodeProto, attributes: Attributes, known: dict[str, float]) -> None:
        number = None
        if node.op_type == "Constant" and attributes:
            number = self._scalar(onnx.helper.get_attribute_value(next(iter(attributes.values()))))
        elif node.input and node.input[0] in known:
            if node.op_type in ("Identity", "Cast", "CastLike", "Squeeze", "Reshape"):
                number = known[node.input[0]]
            elif node.op_type == "Not":
                number = float(not known[node.input[0]])
        if number is not None and node.output:
            known[node.output[0]] = number

    def _scalar(self, value: Any) -> float | None:
        if isinstance(value, onnx.TensorProto) and np.prod(value.dims) == 1:
            try:
                value = values_of(value, self.path).item()
            except (ExportproofError, ValueError):
                return None  # missing data is a finding of its own
        return float(value) if isinstance(value, int | float) else None


def _reachable(node: onnx.NodeProto, known: Scalars) -> Iterable[onnx.GraphProto]:
    if node.op_type == "If" and node.input and node.input[0] in known:
        taken = "then_branch" if known[node.input[0]] else "else_branch"
        return [attribute.g for attribute in node.attribute if attribute.name == taken]
    return subgraphs(node)
