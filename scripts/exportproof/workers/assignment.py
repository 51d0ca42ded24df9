"""A worker's end of a launch: read the assignment, do the work, and write what came of it."""

import dataclasses
import faulthandler
import json
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from exportproof.backends.episodes import LoadedPort, PortGraph
from exportproof.backends.loading import Feed, import_backend
from exportproof.drivers.protocol import driver_of
from exportproof.errors import FULL_DISK_STATUS, UnavailableError, describe, is_full_disk
from exportproof.parts import MAIN, without
from exportproof.processes import expire_after, leave
from exportproof.records.fixtures import Episode
from exportproof.records.runs import BackendOptions, Port
from exportproof.registry import RUNTIMES


@dataclass(frozen=True)
class Assignment:
    """The row that a worker is to run."""

    graphs: dict[str, PortGraph]
    options: BackendOptions
    episode: Episode | None
    source: str  # from `Source.dumps`, for a runtime that needs it

    @property
    def port(self) -> Port:
        """Of its first graph, which is nearly always its only one."""
        return next(iter(self.graphs.values())).port

    @property
    def feeds(self) -> dict[str, Feed]:
        return next(iter(self.graphs.values())).feeds or {}

    def open(self, **changes: Any) -> LoadedPort:
        graphs = self.graphs
        import_lean(self.options.runtime)  # first, as it says what the host lacks
        if self.source:
            from exportproof.tasks.source import Source

            port = dataclasses.replace(self.port, source=Source.loads(self.source))
            graphs = {MAIN: PortGraph(port, next(iter(graphs.values())).feeds)}
        return LoadedPort(graphs, BackendOptions(self.options, **changes), driver_of(self.episode))


def import_lean(runtime: str) -> None:
    """Import a backend without the modules that its entry lists as unused."""
    with without(RUNTIMES[runtime].unused):
        import_backend(runtime)


def serve(work: Callable[..., object]) -> None:
    """Call `work(row, **request)`. It answers with dataclasses, or anything that JSON can hold."""
    faulthandler.enable()
    asked, reply = map(Path, sys.argv[1:3])
    request = json.loads(asked.read_text())
    expire_after(request["timeout"])
    graphs = {name: _graph(**graph) for name, graph in request["graphs"].items()}
    episode = request["episode"] and Episode(**request["episode"])
    row = Assignment(graphs, BackendOptions(request["options"]), episode, request["source"])
    try:
        reply.write_text(json.dumps(_outcome(work, row, request), default=dataclasses.asdict))
    except OSError as error:
        if is_full_disk(error):
            leave(FULL_DISK_STATUS)
        raise
    leave(0)  # tearing a runtime down takes time, and a thread that it left could hang


def _graph(port: dict[str, Any], feeds: dict[str, Any] | None) -> PortGraph:
    return PortGraph(Port(**port), feeds and {name: Feed(**feed) for name, feed in feeds.items()})


def _outcome(
    work: Callable[..., object], row: Assignment, request: dict[str, Any]
) -> dict[str, object]:
    try:
        return {"answer": work(row, **request["work"])}
    except UnavailableError as error:
        return {"unavailable": str(error)}
    except Exception as error:
        traceback.print_exc()
        return {"error": describe(error)}
