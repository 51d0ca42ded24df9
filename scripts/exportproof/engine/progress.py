"""What the processes of a run tell the user as they go, on standard error.

That is plain lines, unless it leads to `engine.board`, which takes events and draws them.
"""

import importlib.util
import json
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TextIO

from exportproof.plan.steps import Step

# It names the board's pipe, so a process whose standard error leads elsewhere writes plain lines.
BOARD = "EXPORTPROOF_BOARD"
MARK = "\x1e"  # what follows on the line is an event, in JSON


def title_of(step: Step) -> str:
    name = "" if step.name == step.kind else step.name.replace("/", " / ")
    return f"{step.kind:<10} {name}".rstrip()


def waiting(title: str, what_for: str) -> None:
    """A step is about to start. It is worth no line."""
    _tell(None, "running", title, os.getpid(), what_for)


def started(title: str, is_quick: bool) -> None:
    _tell(None if is_quick else f"{title} …", "running", title, os.getpid(), "")


def ended(title: str, outcome: str | None) -> None:
    _tell(outcome and f"{title}: {outcome}", "ended", title, outcome)


def counted(done: int, total: int) -> None:
    """A line only at the start, and not when the gate is all there is to run."""
    _tell(f"{total} steps to run" if not done and total > 1 else None, "counted", done, total)


def notes_on(title: str) -> Callable[[str], None]:
    """How a step says how far it is, after its own standard error has become its log."""
    file, pid = os.fdopen(os.dup(2), "w"), os.getpid()
    return lambda line: _tell(line, "running", title, pid, line.strip(), file=file)


def can_draw() -> bool:
    """Whether standard error is a terminal that can be redrawn, with no shell's prompt on it."""
    if not os.isatty(2) or os.environ.get("TERM") in ("dumb", "unknown"):
        return False
    with suppress(OSError):
        if os.tcgetpgrp(2) != os.getpgrp():
            return False
    return importlib.util.find_spec("rich") is not None  # under conda, Snakemake may have none


def identity_of(descriptor: int) -> str:
    status = os.fstat(descriptor)
    return f"{status.st_dev}:{status.st_ino}"


def _tell(line: str | None, *event: object, file: TextIO | None = None) -> None:
    if BOARD in os.environ and os.environ[BOARD] == identity_of(file.fileno() if file else 2):
        line = MARK + json.dumps(event)
    if line:
        # In one write, so that the lines of two steps never mix.
        print(f"{line}\n", end="", file=file or sys.stderr, flush=True)
