"""Live progress on a terminal: the running steps and their times, below what has finished.

While it is open, standard error is a pipe that every process of the run inherits. So whatever any
of them prints goes above the board, in order with the events of `engine.progress`.
"""

import json
import os
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

import psutil
from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from exportproof.engine.progress import BOARD, MARK, identity_of

STYLES = {"pass": "green", "fail": "bold red", "error": "bold red", "unchecked": "yellow"}
REDRAWS_A_SECOND = 2  # few, as it shares the machine with rows that are being timed


@dataclass(frozen=True)
class Running:
    since: float
    pid: int
    note: str


class Board:
    def __init__(self) -> None:
        self._since, self._done, self._total = time.monotonic(), 0, 0
        self._steps: dict[str, Running] = {}
        self._drained = threading.Event()
        self._terminal = os.fdopen(os.dup(2), "w", errors="replace")
        self._console = Console(file=self._terminal)
        self._live = Live(
            console=self._console,
            get_renderable=self._drawn,
            refresh_per_second=REDRAWS_A_SECOND,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )

    def __enter__(self) -> None:
        self._live.start(refresh=True)
        self._console.show_cursor()  # a kill or Ctrl-Z would leave it hidden
        reading, self._writing = os.pipe()
        threading.Thread(target=self._read, args=[reading], daemon=True).start()
        sys.stderr.flush()
        os.dup2(self._writing, 2)
        os.environ[BOARD] = identity_of(2)

    def __exit__(self, *_: object) -> None:
        sys.stderr.flush()
        os.dup2(self._terminal.fileno(), 2)
        os.environ.pop(BOARD, None)
        # The pipe has no end to wait for while a process of the run lives.
        os.write(self._writing, f'{MARK}["closed"]\n'.encode())
        os.close(self._writing)
        self._drained.wait()
        with suppress(OSError):
            self._live.stop()

    def _read(self, pipe: int) -> None:
        with os.fdopen(pipe, errors="replace") as lines:
            for line in lines:
                text, mark, event = line.removesuffix("\n").rpartition(MARK)
                if not mark:
                    text = event
                # If this thread ended, as when the terminal has gone, every writer would hang.
                with suppress(Exception):
                    if text or not mark:
                        self._console.print(Text.from_ansi(text), soft_wrap=True)
                with suppress(Exception):
                    if mark:
                        name, *arguments = json.loads(event)
                        getattr(self, f"_on_{name}")(*arguments)
                        self._live.refresh()

    def _on_running(self, title: str, pid: int, note: str) -> None:
        known = self._steps.get(title)
        since = known.since if known and note else time.monotonic()
        self._steps[title] = Running(since, pid, note)

    def _on_ended(self, title: str, outcome: str | None) -> None:
        self._steps.pop(title, None)
        if outcome:
            style = STYLES.get(outcome.split()[0], "dim")
            self._console.print(Text.assemble(title, ": ", (outcome, style)), soft_wrap=True)

    def _on_counted(self, done: int, total: int) -> None:
        self._done, self._total = done, total

    def _on_closed(self) -> None:
        self._drained.set()

    def _drawn(self) -> Group:
        with suppress(OSError):  # rich would ask the standard streams, which may all be pipes
            if all(size := os.get_terminal_size(self._terminal.fileno())):
                self._console.size = (size.columns, size.lines)
        steps = Table.grid(padding=(0, 1))
        steps.add_column()
        steps.add_column(no_wrap=True)
        for title, step in self._steps.copy().items():
            if psutil.pid_exists(step.pid):  # one that was killed has told of no end
                words = Text.assemble(title, (f"  {step.note}".rstrip(), "dim"), style="bold")
                steps.add_row(_on_one_line(words), _clock(step.since))
        whole = Table.grid(padding=(0, 1))
        whole.add_column()
        whole.add_column(no_wrap=True)
        whole.add_row(
            ProgressBar(self._total or 1, self._done, width=10, complete_style="cyan"),
            Text.assemble(
                f"{self._done} of {self._total} done, " if self._total else "", _clock(self._since)
            ),
        )
        return Group(steps, whole)


def _on_one_line(text: Text) -> Text:
    text.no_wrap, text.overflow = True, "ellipsis"
    return text


def _clock(since: float) -> Text:
    minutes, seconds = divmod(int(time.monotonic() - since), 60)
    return Text(f"{minutes}:{seconds:02}", style="cyan")
