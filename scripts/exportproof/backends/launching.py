"""Start a row in a fresh process, which imports only its own runtime."""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from exportproof.backends.environment import environment
from exportproof.backends.loading import Feed, require_system
from exportproof.config.specs import Runner
from exportproof.errors import ExportproofError, UnavailableError
from exportproof.locations import LAUNCHER
from exportproof.processes import ending, wait
from exportproof.records import files
from exportproof.records.artifacts import Artifact
from exportproof.records.fixtures import Fixture
from exportproof.records.runs import Port
from exportproof.registry import is_graphless
from exportproof.sources.source import Source

T = TypeVar("T")


class Launcher:
    """One artifact on one backend, from the folders of the steps that made them."""

    def __init__(
        self, runner: Runner, fixture: Path, artifact: Path | None, checkpoint: Path | None
    ):
        self.runner = runner
        self.fixture = files.read(fixture / "fixture.json", Fixture)
        self.artifact = files.read(artifact / "artifact.json", Artifact) if artifact else None
        self.inputs = fixture / "inputs"

        path = ""
        if runner.python:
            path = f"{runner.python.file}:{runner.python.name}"
        elif artifact and self.artifact and self.artifact.file:
            path = str(artifact / self.artifact.file)
        format, weights = self.artifact.format if self.artifact else "checkpoint", None
        self.refusal: str | None = None
        if artifact and self.artifact and is_graphless(format):
            if runner.model:
                weights = Path(path)
            elif self.artifact.graph:
                format, path = "onnx", str(artifact / self.artifact.graph)
            else:
                self.refusal = f"This backend needs a graph. {self.artifact.notes[-1]}"
        self.port = Port(
            format=format,
            precision=self.artifact.precision if self.artifact else "fp32",
            path=path,
            source=Source(runner.model, checkpoint, weights).dumps() if runner.model else "",
            checkpoint=str(checkpoint / "files") if checkpoint else "",
        )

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

    def call(self, module: str, request: dict[str, Any], answer: type[T], timeout: float) -> T:
        """Run a worker module, which hands its work to `backends.serving.serve`."""
        require_system(self.runner.backend.runtime)
        if self.refusal:
            raise ExportproofError(self.refusal)
        python = self.runner.interpreter.path if self.runner.interpreter else Path(sys.executable)
        if not python.is_file():
            raise UnavailableError(f"The backend's interpreter, {python}, is not on this host.")
        row = {"port": self.port, "options": self.runner.backend, "feeds": self.feeds()}
        with tempfile.TemporaryDirectory(prefix="exportproof-") as folder:
            asked, reply = Path(folder, "request.json"), Path(folder, "reply.json")
            asked.write_bytes(
                msgspec.json.encode({**row, "timeout": timeout, "work": request}, enc_hook=str)
            )
            process = subprocess.Popen(
                [python, LAUNCHER, f"exportproof.{module}", asked, reply],
                env=environment(self.runner.backend, timed=module.startswith("timing.")),
                stdin=subprocess.DEVNULL,
            )
            status = wait(process.pid, timeout)
            process.returncode = status or 0
            if status != 0 or not reply.exists():
                raise ExportproofError(f"The backend {ending(status, timeout)}")
            outcome = msgspec.json.decode(reply.read_bytes())
        if "unavailable" in outcome:
            raise UnavailableError(outcome["unavailable"])
        if "error" in outcome:
            doubts = self.fixture.reading.doubts if "the run broke" in outcome["error"] else ()
            raise ExportproofError(" ".join((outcome["error"], *doubts)))
        return msgspec.convert(outcome["answer"], answer)
