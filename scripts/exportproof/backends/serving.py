"""The worker's end of `launching`: read the request, do the work, and write what came of it."""

import dataclasses
import faulthandler
import json
import os
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from exportproof.backends.loading import Feed
from exportproof.errors import UnavailableError, describe
from exportproof.processes import expire_after
from exportproof.records.runs import BackendOptions, Port


@dataclass(frozen=True)
class Row:
    port: Port
    options: BackendOptions
    feeds: dict[str, Feed]


def serve(work: Callable[..., object]) -> None:
    """Call `work(row, **request)`. It answers with dataclasses, or anything that JSON can hold."""
    faulthandler.enable()
    asked, reply = map(Path, sys.argv[1:3])
    request = json.loads(asked.read_text())
    expire_after(request["timeout"])
    feeds = {name: Feed(**feed) for name, feed in request["feeds"].items()}
    row = Row(Port(**request["port"]), BackendOptions(**request["options"]), feeds)
    outcome: dict[str, Any]
    try:
        outcome = {"answer": work(row, **request["work"])}
    except UnavailableError as error:
        outcome = {"unavailable": str(error)}
    except Exception as error:
        traceback.print_exc()
        outcome = {"error": describe(error)}
    reply.write_text(json.dumps(outcome, default=dataclasses.asdict))
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)  # tearing a runtime down takes time, and a thread that it left could hang
