"""What the search can keep in FP32: the layers of one module, in whichever graphs have it."""

import glob
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from exportproof.formats.onnx.export import site_of
from exportproof.formats.onnx.layers import Layer, layers_of
from exportproof.formats.selectors import OWN_CODE, matches
from exportproof.records.artifacts import Selector


@dataclass(frozen=True, eq=False)
class Choice:
    selector: Selector
    layers: frozenset[Layer]  # all that it keeps, tied ones included

    @property
    def size(self) -> int:
        return weights_in(self.layers)


def weights_in(layers: Iterable[Layer]) -> int:
    return sum({layer.weight: layer.matrix.size for layer in layers}.values())


class Choices:
    def __init__(self, graphs: Mapping[str, ir.Model]):
        self.by_graph = {name: layers_of(model.graph) for name, model in graphs.items()}
        self.layers = [layer for layers in self.by_graph.values() for layer in layers]
        self._sites = {layer: site_of(layer.node) for layer in self.layers}
        modules = dict.fromkeys(site.module for site in self._sites.values())
        selectors = (Selector(glob.escape(module) or OWN_CODE) for module in modules)
        distinct = {self.kept_by([selector]): selector for selector in selectors}
        self.all = [Choice(selector, layers) for layers, selector in distinct.items()]

    def kept_by(self, selectors: Sequence[Selector]) -> frozenset[Layer]:
        sites = self._sites.items()
        weights = {it.weight for it, site in sites if any(matches(s, site) for s in selectors)}
        return frozenset(layer for layer in self.layers if layer.weight in weights)

    def recipe(self, chosen: Sequence[Choice]) -> tuple[Selector, ...]:
        """Selectors in the model's order, with `*` for a block's number where all are kept."""
        kept = frozenset[Layer]().union(*(choice.layers for choice in chosen))
        selectors = []
        for choice in self.all:
            if choice in chosen:
                wider = Selector(re.sub(r"(?<=\.)\d+(?=\.)", "*", choice.selector.module or ""))
                selectors.append(wider if self.kept_by([wider]) <= kept else choice.selector)
        return tuple(dict.fromkeys(selectors))
