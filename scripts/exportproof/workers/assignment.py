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

from exportproof.backends.loading import Feed, import_backend
from exportproof.backends.protocol import Session
from exportproof.errors import FULL_DISK_STATUS, UnavailableError, describe, is_full_disk
from exportproof.processes import expire_after, leave
from exportproof.records.runs import BackendOptions, Port


@dataclass(frozen=True)
class Assignment:
    """The row that a worker is to run."""

    port: Port
    options: BackendOptions
    feeds: dict[str, Feed]
    source: str = ""  # from `Source.dumps`, for a runtime that needs it

    def open(self, **changes: Any) -> Session:
        backend, port = import_backend(self.options.runtime), self.port
        if self.source:
            from exportproof.tasks.source import Source

            port = dataclasses.replace(port, source=Source.loads(self.source))
        return backend.load(port, BackendOptions(self.options, **changes))


def serve(work: Callable[..., object]) -> None:
    """Call `work(row, **request)`. It answers with dataclasses, or anything that JSON can hold."""
    faulthandler.enable()
    asked, reply = map(Path, sys.argv[1:3])
    request = json.loads(asked.read_text())
    expire_after(request["timeout"])
    feeds = {name: Feed(**feed) for name, feed in request["feeds"].items()}
    row = Assignment(
        Port(**request["port"]), BackendOptions(request["options"]), feeds, request["source"]
    )
    try:
        reply.write_text(json.dumps(_outcome(work, row, request), default=dataclasses.asdict))
    except OSError as error:
        if is_full_disk(error):
            leave(FULL_DISK_STATUS)
        raise
    leave(0)  # tearing a runtime down takes time, and a thread that it left could hang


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
