"""Start a row in a fresh process, which imports only its own runtime."""

import copy
import dataclasses
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from exportproof.backends.episodes import PortGraph, graphs_in
from exportproof.backends.loading import Feed, require_system
from exportproof.cache.sightings import Seen
from exportproof.errors import ExportproofError, UnavailableError
from exportproof.locations import LAUNCHER
from exportproof.parts import CHECKPOINT, MAIN
from exportproof.processes import ending, wait
from exportproof.records import files
from exportproof.records.artifacts import Artifact
from exportproof.records.fixtures import Fixture, Sample
from exportproof.records.hazards import Screening
from exportproof.records.runs import Call, Placement, Port
from exportproof.registry import FORMATS, RUNTIMES
from exportproof.tasks.source import Source
from exportproof.workers.environment import environment
from exportproof.workers.specs import BackendSpec

T = TypeVar("T")


@dataclass(frozen=True)
class Ran:
    """What a worker answers when it has run some samples."""

    calls: tuple[Call, ...]
    placement: Placement
    screening: Screening | None
    seen: Seen


class Launcher:
    """One artifact on one backend, from the folders of the steps that made them."""

    def __init__(
        self, backend: BackendSpec, fixture: Path, artifact: Path | None, checkpoint: Path | None
    ):
        self.backend, self.runtime = backend, RUNTIMES[backend.options.runtime]
        self.fixture = files.read(fixture / "fixture.json", Fixture)
        self.artifact = files.read(artifact / "artifact.json", Artifact) if artifact else None
        self.inputs, self._folder = fixture / "inputs", artifact
        path = ""
        if backend.python:
            path = f"{backend.python.file}:{backend.python.name}"
        elif artifact and self.artifact and self.artifact.file:
            path = str(artifact / self.artifact.file)
        format, weights = self.artifact.format if self.artifact else CHECKPOINT, None
        self.refusal: str | None = None
        if artifact and self.artifact and format in FORMATS and FORMATS[format].graph:
            if backend.model:
                weights = Path(path)
            elif self.artifact.graph:
                format, path = FORMATS[format].graph, str(artifact / self.artifact.graph)
            else:
                self.refusal = f"This backend needs a graph. {self.artifact.notes[-1]}"
        self._source = Source(backend.model, checkpoint, weights).dumps() if backend.model else ""
        precision = self.artifact.precision if self.artifact else "fp32"
        files_at = str(checkpoint / "files") if checkpoint else ""
        digest = self.artifact.sha256 if self.artifact else None
        self.port = Port(format, precision, path, files_at, digest=digest or "")

    def feeds(self) -> dict[str, Feed]:
        inspection = self.artifact.inspection if self.artifact else None
        if inspection is None:
            # The source's seeded inputs follow an artifact's shapes, but never take its form.
            feeds, supplied = self.fixture.feeds, self.fixture.supplied
            return {name: Feed(name if feeds[name] in supplied else feeds[name]) for name in feeds}
        return {
            spec.name: Feed(self.fixture.feeds[spec.name], spec.dtype, not spec.takes(()))
            for spec in inspection.inputs
        }

    def of_graph(self, name: str) -> "Launcher":
        """One graph of an episode, as a row of single calls whose inputs have its own names."""
        assert self.artifact is not None
        graph, single = self._graphs()[name], copy.copy(self)
        single.artifact, single.port = self.artifact.graphs.get(name, self.artifact), graph.port
        feeds = {name: name for name in graph.feeds or ()}
        single.fixture = dataclasses.replace(self.fixture, episode=None, feeds=feeds)
        return single

    def run_samples(
        self, schedule: Sequence[tuple[Sample, str]], folder: Path, timeout: float
    ) -> Ran:
        """Run each sample for its purpose, and save the outputs in the folder's `outputs/`."""
        calls = [
            {"sample": s.name, "kind": s.kind, "purpose": purpose, "inputs": self.inputs / s.file}
            for s, purpose in schedule
        ]
        (folder / "outputs").mkdir(parents=True)
        request = {"calls": calls, "outputs": folder / "outputs", "modules": self.fixture.modules}
        return self.call("workers.qualify", request, Ran, timeout)

    def call(self, module: str, request: dict[str, Any], answer: type[T], timeout: float) -> T:
        """Run a worker module, which hands its work to `assignment.serve`."""
        require_system(self.backend.options.runtime)
        if self.refusal:
            raise ExportproofError(self.refusal)
        row = {
            "graphs": self._graphs(),
            "options": self.backend.options,
            "episode": self.fixture.episode,
            "source": self._source,
        }
        with tempfile.TemporaryDirectory(prefix="exportproof-") as folder:
            asked, reply = Path(folder, "request.json"), Path(folder, "reply.json")
            asked.write_bytes(
                msgspec.json.encode({**row, "timeout": timeout, "work": request}, enc_hook=str)
            )
            status = run_worker(self.backend, module, asked, reply, timeout)
            if status != 0 or not reply.exists():
                raise ExportproofError(f"The backend {ending(status, timeout)}")
            outcome = msgspec.json.decode(reply.read_bytes())
        if "unavailable" in outcome:
            raise UnavailableError(outcome["unavailable"])
        if "error" in outcome:
            doubts = self.fixture.reading.doubts if "the run broke" in outcome["error"] else ()
            raise ExportproofError(" ".join((outcome["error"], *doubts)))
        return msgspec.convert(outcome["answer"], answer)

    def _graphs(self) -> dict[str, PortGraph]:
        if self.fixture.episode is None:
            return {MAIN: PortGraph(self.port, self.feeds())}
        if self._folder and self.artifact and self.artifact.inspection:
            return graphs_in(self._folder, self.artifact)
        return {MAIN: PortGraph(self.port, None)}


def run_worker(
    backend: BackendSpec, module: str, asked: Path, reply: Path, timeout: float
) -> int | None:
    """Its exit status, as `wait` gives it."""
    python = backend.interpreter.path if backend.interpreter else Path(sys.executable)
    if not python.is_file():
        raise UnavailableError(f"The backend's interpreter, {python}, is not on this host.")
    process = subprocess.Popen(
        [python, LAUNCHER, f"exportproof.{module}", asked, reply],
        env=environment(backend.options, timed=module.startswith("timing.")),
        stdin=subprocess.DEVNULL,
    )
    status = wait(process.pid, timeout)
    process.returncode = status or 0
    return status
