"""A callable in memory as a hand-written port.

It may hold what cannot be copied, such as an onnxruntime session, so it stays in the caller's
process. The row's worker gets a stand-in, which passes each call on through files, and tells
of it through a named pipe.
"""

import os
import select
from collections.abc import Callable
from pathlib import Path
from typing import Any

from exportproof.arrays import Array, Arrays, load_arrays, save_arrays
from exportproof.errors import ExportproofError, describe

LOADER = """from functools import partial
from exportproof.checking.relay import stand_in
load = partial(stand_in, {folder!r})
"""
ASKS, ANSWERS, INPUTS, OUTPUTS, ERROR = "asks", "answers", "inputs.npz", "outputs.npz", "error.txt"


class Relay:
    """The caller's end."""

    def __init__(self, folder: Path):
        self._folder = folder
        self._ports: dict[int, tuple[Path, Callable[[Arrays], Arrays], int]] = {}

    def offer(self, port: Callable[[Arrays], Arrays]) -> str:
        """Returns the artifact's `python`."""
        folder = self._folder / f"port-{len(self._ports)}"
        folder.mkdir()
        (folder / "port.py").write_text(LOADER.format(folder=str(folder)), encoding="utf-8")
        asks, answers = (_pipe(folder / name) for name in (ASKS, ANSWERS))
        self._ports[asks] = folder, port, answers
        return f"{folder / 'port.py'}:load"

    def serve(self, seconds: float) -> None:
        """Answer the calls that come within that time."""
        for asks in select.select(list(self._ports), [], [], seconds)[0]:
            folder, port, answers = self._ports[asks]
            os.read(asks, 1)
            try:
                save_arrays(folder / OUTPUTS, port(load_arrays(folder / INPUTS)))
            except (Exception, SystemExit) as error:
                (folder / ERROR).write_text(describe(error), errors="replace")
            os.write(answers, b".")

    def close(self) -> None:
        for asks, (_, _, answers) in self._ports.items():
            os.close(asks)
            os.close(answers)


def _pipe(path: Path) -> int:
    os.mkfifo(path)
    return os.open(path, os.O_RDWR)  # so that it waits for no other end


def stand_in(place: str, checkpoint: Any) -> Callable[..., dict[str, Array]]:
    """The worker's end."""
    folder = Path(place)

    def call(**inputs: Array) -> dict[str, Array]:
        for name in (OUTPUTS, ERROR):
            (folder / name).unlink(missing_ok=True)
        save_arrays(folder / INPUTS, inputs)
        (folder / ASKS).write_bytes(b".")
        with (folder / ANSWERS).open("rb", buffering=0) as answers:
            answers.read(1)
        if (folder / ERROR).exists():
            raise ExportproofError((folder / ERROR).read_text())
        return load_arrays(folder / OUTPUTS)

    return call
