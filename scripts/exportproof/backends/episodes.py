"""An artifact's graphs, loaded by one runtime and run by a driver. It needs only numpy."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from exportproof.arrays import Arrays
from exportproof.backends.loading import Feed, fed, open_session
from exportproof.drivers.protocol import Driver
from exportproof.parts import MAIN
from exportproof.records.artifacts import Artifact
from exportproof.records.hazards import Screening, together
from exportproof.records.runs import BackendOptions, Placement, Port

EVIDENCE = ("not verified", "emulated", "planned", "measured")  # the weakest first


@dataclass(frozen=True)
class PortGraph:
    port: Port
    feeds: dict[str, Feed] | None  # None: it declares no inputs, and gets them as they are


def graphs_in(folder: Path, artifact: Artifact) -> dict[str, PortGraph]:
    """An artifact's files, to be called by a driver that knows their inputs' names."""
    graphs = {}
    for name, graph in (artifact.graphs or {MAIN: artifact}).items():
        assert graph.file and graph.inspection
        port = Port(
            graph.format, graph.precision, str(folder / graph.file), digest=graph.sha256 or ""
        )
        feeds = {i.name: Feed(i.name, i.dtype, not i.takes(())) for i in graph.inspection.inputs}
        graphs[name] = PortGraph(port, feeds or None)
    return graphs


class LoadedPort:
    def __init__(self, graphs: Mapping[str, PortGraph], options: BackendOptions, driver: Driver):
        self.graphs, self.driver = graphs, driver
        self.sessions = {name: open_session(graph.port, options) for name, graph in graphs.items()}

    def run(self, inputs: Arrays) -> Arrays:
        """One sample's episode."""
        self.reset()
        return self.driver(self.call, inputs, self.reset)

    def reset(self) -> None:
        for session in self.sessions.values() if self.driver.step else ():
            session.reset()

    def call(self, graph: str, inputs: Arrays) -> Arrays:
        if (feeds := self.graphs[graph].feeds) is None:
            return self.sessions[graph].run(fed(inputs, {name: Feed(name) for name in inputs}))
        # A cache comes back on every step, and a copy of it would slow that down.
        ready = {
            name: array
            for name, feed in feeds.items()
            if (array := inputs[feed.stored]).ndim and array.dtype == feed.dtype
        }
        others = fed(inputs, {name: feed for name, feed in feeds.items() if name not in ready})
        return self.sessions[graph].run(ready | others)

    def screen(self, on: bool) -> None:
        for session in self.sessions.values():
            session.screen(on)

    def screening(self, modules: Sequence[str]) -> Screening | None:
        found = [own for s in self.sessions.values() if (own := s.screening(modules))]
        return together(found) if found else None

    def placement(self) -> Placement:
        """Of all the graphs together, with the weakest evidence that any of them has."""
        each = {name: session.placement() for name, session in self.sessions.items()}
        first, *others = each.values()
        if not others:
            return first
        return Placement(
            device="; ".join(dict.fromkeys(placed.device for placed in each.values())),
            evidence=min((placed.evidence for placed in each.values()), key=EVIDENCE.index),
            nodes=dict(sum((Counter(placed.nodes) for placed in each.values()), Counter[str]())),
            details=first.details,
            problems=tuple(f"{name}: {text}" for name, p in each.items() for text in p.problems),
            warnings=tuple(dict.fromkeys(text for p in each.values() for text in p.warnings)),
        )
