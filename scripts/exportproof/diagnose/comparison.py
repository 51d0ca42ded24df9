"""From a traced run and the source to a diagnosis."""

import dataclasses
import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch

from exportproof.arrays import Array
from exportproof.diagnose.causes import Subgraph, explain
from exportproof.diagnose.figures import percent, relative_error
from exportproof.diagnose.locating import GROSS, ROUNDING, Origin, Splices, locate
from exportproof.diagnose.matching import Match, match
from exportproof.diagnose.replay import ModuleCall, Replay, TracePoint
from exportproof.diagnose.rounding import Roundings
from exportproof.diagnose.scopes import Scopes, lineage
from exportproof.diagnose.symptom import Symptom
from exportproof.diagnose.trace import WEIGHTED, Node, Trace
from exportproof.judge import fidelity
from exportproof.judge.metrics import as_real
from exportproof.records.verdicts import Diagnosis, LayerError

MODEL = "(model)"  # the root's name in the series, as its path is empty
# These prepare an input for the module that it goes into.
QUANTISING = {
    "QuantizeLinear",
    "DequantizeLinear",
    "DynamicQuantizeLinear",
    "quantize",
    "dequantize",
}
REPRODUCED = 0.25  # of the row's error: what a traced run must show to stand for it


class Comparison:
    def __init__(self, replay: Replay, trace: Trace, symptom: Symptom):
        self.trace, self.row = trace, symptom
        port = as_real(symptom.read(trace.values[symptom.output]))
        self.symptom = dataclasses.replace(symptom, port=port)
        self.replay = replay
        self.scopes = Scopes(trace, self.replay.modules)
        self.matches, outputs = match(self.replay, self.scopes)
        self.own_output = outputs[symptom.expected.name]

    def diagnosis(self, precision: str, traced: str) -> Diagnosis:
        """`traced` says how the values were had, as in "in the emulator"."""
        blank = Diagnosis("", sample=self.row.sample.name, layers=_series(self.matches))
        is_reproduced = self.symptom.error >= REPRODUCED * self.row.error and (
            math.isfinite(self.row.error) or math.isinf(self.symptom.error)
        )
        is_inside = precision == "fp32" and not self.row.beyond_default_gates
        if is_inside and (found := self._by_own_rounding(blank, is_reproduced, traced)):
            return found
        if not is_reproduced:
            return dataclasses.replace(
                blank,
                explanation=f"{self.row}, but by only {percent(self.symptom.error)} when the graph "
                f"is run node by node {traced}. So the fault comes from how the row's runtime runs "
                "it: its optimiser, its kernels or its hardware.",
            )
        splices = Splices(
            self.replay, self.matches, self.trace.values, self.symptom, self.own_output
        )
        origin = locate(splices, precision)
        if origin is None:
            return self._diffuse(blank, precision, traced)
        return self._from(origin, blank, precision, traced)

    def _by_own_rounding(
        self, blank: Diagnosis, is_reproduced: bool, traced: str
    ) -> Diagnosis | None:
        """The diagnosis of a row inside the gates. None if only its outputs show a difference."""
        if self.row.expected.noise is None:  # the source does not run in FP64
            return None
        roundings = Roundings(self.replay, self.matches, self.trace, self.symptom)
        if origin := roundings.first_departure():
            blank = dataclasses.replace(blank, fidelity="approximate")
            return self._from(origin, blank, "fp32", traced)
        is_near = (self.row.result.roundings or 0) <= fidelity.ROUNDING
        if self.row.is_approximate or not (roundings.is_complete and (is_near or is_reproduced)):
            return None
        text = f"{self.row}, and no module is off by more than its own rounding explains."
        return dataclasses.replace(blank, explanation=text, fidelity="exact")

    def _from(self, origin: Origin, blank: Diagnosis, precision: str, traced: str) -> Diagnosis:
        subgraph, owners = self._subgraph(origin.position), self._owners(origin.position)
        subgraph = dataclasses.replace(subgraph, beyond_rounding=blank.fidelity == "approximate")
        if detour := self._detour(origin, subgraph, precision):
            cause = explain(detour, precision)
            culprit = self.scopes.of.get(cause.node) if cause.node else None
            place = f"in {culprit}" if culprit else f"on the way into {owners[0]}"
        else:
            cause = explain(subgraph, precision)
            culprit = self._culprit(owners, cause.node)
            place = _place(culprit, owners)
        return dataclasses.replace(
            blank,
            explanation=f"{self._opening(traced)} It starts {place}{cause}{self._figures(origin)}"
            + (" Calibrate it on inputs like the real ones." if cause.is_clipped else ""),
            culprit=culprit or None,
            node=cause.node.name if cause.node else None,
            cause=cause.kind,
        )

    def _opening(self, traced: str) -> str:
        """onnxruntime runs an FP16 graph mostly in FP32, unless it has to show every value."""
        if REPRODUCED * self.symptom.error <= self.row.error:
            return f"{self.row}."
        return f"{self.row}. Run node by node {traced}, it is {self.symptom.state}."

    def _diffuse(self, blank: Diagnosis, precision: str, traced: str) -> Diagnosis:
        text = f"{self._opening(traced)} No one module stands out: the error builds up gradually."
        if layers := [layer for layer in blank.layers if layer.own_error]:
            top = max(layers, key=lambda layer: layer.own_error or 0)
            text += f" The largest own error, {percent(top.own_error or 0)}, is in {top.name}."
        rounded = precision != "fp32"
        return dataclasses.replace(
            blank, explanation=text, cause="lost precision" if rounded else None
        )

    def _subgraph(self, position: int) -> Subgraph:
        earlier = [match.value for match in self.matches[:position]]
        value = self.matches[position].value if position < len(self.matches) else self.row.output
        nodes = self.trace.ancestors([value], set(self.trace.ancestors(earlier)))
        rounded = partial(self._with_fp16_weights, position)
        return Subgraph(self.trace, nodes, value, self._source_at(position), rounded)

    def _detour(self, origin: Origin, subgraph: Subgraph, precision: str) -> Subgraph | None:
        """Nodes that change a module's input on its way in, as a live dropout does."""
        if origin.position == len(self.matches):
            return None
        found = self.matches[origin.position]
        module, given = found.point.owner.module, self.replay.first_input(found.point.owner)
        before = next((m.value for m in self.matches[: origin.position] if m.point is given), None)
        if before is None or not self.replay.is_leaf(module):
            return None
        values, entering = self.trace.values, self.scopes.entering(module)
        least = max(found.own_error / GROSS, ROUNDING[precision])
        for node in (node for node in subgraph.nodes if node.op not in QUANTISING):
            for name in (name for name in node.outputs if name in entering and name in values):
                # Without a scope, the node might be the first half of the module itself.
                whole = all(user.op.lower() in WEIGHTED for user in self.trace.consumers[name])
                alike = values[name].shape == values[before].shape
                apart = alike and (whole or node in self.scopes.of)
                if apart and relative_error(values[before], values[name]) > least:
                    nodes = [n for n in self.trace.ancestors([name]) if n in subgraph.nodes]
                    return Subgraph(self.trace, nodes, name, values[before], lambda: None)
        return None

    def _source_at(self, position: int) -> Array:
        """What the source makes of the port's values at all the earlier matches."""
        names = {match.point: match.value for match in self.matches[:position]}
        wanted = self.matches[position].point if position < len(self.matches) else None
        found = []

        def splice(point: TracePoint, tensor: Array) -> Array | None:
            if point is wanted:
                found.append(tensor.copy())
            if point not in names:
                return None
            port = self.trace.values[names[point]].reshape(tensor.shape)
            return np.where(np.isfinite(port), port, tensor)

        output = self.replay.run(splice)[self.symptom.expected.name]
        return found[0] if found else output

    def _with_fp16_weights(self, position: int) -> Array | None:
        module = self.replay.modules[self._owners(position)[0]]
        weights = [
            t.data for t in (*module.parameters(), *module.buffers()) if t.is_floating_point()
        ]
        saved = [weight.clone() for weight in weights]
        try:
            for weight in weights:
                weight.copy_(weight.to(torch.float16))
            return self._source_at(position) if weights else None
        finally:
            for weight, original in zip(weights, saved, strict=True):
                weight.copy_(original)

    def _owners(self, position: int) -> list[str]:
        """The module at a match, and those before it whose results have no value of their own."""
        if position < len(self.matches):
            point: TracePoint | None = self.matches[position].point
        else:
            last = self.replay.points[-1:]
            if not last or any(match.point is last[0] for match in self.matches):
                return [""]
            point = last[0]
        matched, owners = {match.point for match in self.matches[:position]}, []
        while point is not None and point not in matched:
            owners.append(point.owner.module)
            if not self.replay.is_leaf(point.owner.module):
                break  # its own code need not start from its input
            before = self.replay.first_input(point.owner)
            point = before if before and before.index < point.index else None
        return list(dict.fromkeys(owners))

    def _culprit(self, owners: Sequence[str], node: Node | None) -> str | None:
        shared = [p for p in lineage(owners[0]) if all(p in lineage(other) for other in owners)]
        if shared:
            return shared[-1]
        scope = self.scopes.of.get(node) if node else None
        return scope if scope and scope in owners else None

    def _figures(self, origin: Origin) -> str:
        if origin.position == len(self.matches):
            return ""
        found = self.matches[origin.position]
        if not math.isfinite(found.own_error + found.error + self.symptom.error):
            return ""
        share = "all" if origin.share >= 0.995 else percent(origin.share)
        return (
            f" The error there is {percent(found.error)} in all, and {percent(found.own_error)} "
            f"without what it inherits. That makes {share} of the output's error."
        )


def _place(culprit: str | None, owners: Sequence[str]) -> str:
    modules = [owner or "the model's own forward()" for owner in reversed(owners)]
    if len(modules) == 1:
        return f"in {modules[0]}"
    among = (
        f"{modules[0]} {'from' if len(modules) == 2 else 'and all after it up to'} {modules[-1]}"
    )
    return f"in {culprit or 'one of several modules'} (the graph does not separate {among})"


def _series(matches: Sequence[Match]) -> tuple[LayerError, ...]:
    """One entry for each call of a module that computes something itself, as it ends."""
    calls: dict[ModuleCall, list[Match]] = {}
    for found in matches:
        if found.point.roles[0][:2] != (ModuleCall("", 0), "in"):
            calls[found.point.owner] = [*calls.pop(found.point.owner, []), found]
    return tuple(
        LayerError(
            call.module or MODEL,
            _finite(found[-1].error),
            _finite(max(match.own_error for match in found)),
            max(match.peak for match in found),
        )
        for call, found in calls.items()
    )


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
