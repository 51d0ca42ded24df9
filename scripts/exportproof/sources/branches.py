"""Which ways the `if`s of a model's own code have gone. A traced port keeps one way of each."""

import contextlib
import dis
import functools
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from exportproof.cache import authors

# Their thousands of branches are on settings, and they are written to be exported.
FRAMEWORKS = ("torch", "transformers", "diffusers", "exportproof")


@dataclass(frozen=True, eq=False)
class Jump:
    place: str  # as file.py:line


class Branches:
    def __init__(self, layers: Iterable[object]):
        """Follows the files that define these layers, and the user's other files."""
        kinds = {kind for layer in layers for kind in type(layer).__mro__}
        modules = {kind.__module__ for kind in kinds if "forward" in vars(kind)}
        self._modules = {name for name in modules if name.partition(".")[0] not in FRAMEWORKS}
        self._landings: dict[Jump, set[int]] = {}

    @property
    def one_sided(self) -> bool:
        return any(len(landings) == 1 for landings in self._landings.values())

    @contextlib.contextmanager
    def following(self) -> Iterator[list[str]]:
        """Fills its list with the places that go their other way for the first time."""
        turned: list[str] = []
        taken: dict[tuple[Jump, int], None] = {}
        if not self._modules:
            yield turned
            return

        def enter(frame: FrameType, *_: object) -> Any:
            file = frame.f_code.co_filename
            own = frame.f_globals.get("__name__") in self._modules or _is_users(file)
            if not own or not (jumps := _jumps(frame.f_code, file)):
                return None
            previous: Jump | None = None

            def step(frame: FrameType, event: str, _: object) -> Any:
                nonlocal previous
                if event == "opcode":
                    current = jumps.get(frame.f_lasti)
                    if previous and previous is not current:
                        taken[previous, frame.f_lasti] = None
                    previous = current
                return step

            frame.f_trace, frame.f_trace_lines, frame.f_trace_opcodes = step, False, True
            return step

        outer = sys.gettrace()
        sys._getframe().f_trace_opcodes = True  # or Python 3.12 reports no opcode in any frame
        sys.settrace(enter)
        try:
            yield turned
        finally:
            sys.settrace(outer)
        # Not reached if the call broke: a way that ends in an exception is no way taken.
        turned += [jump.place for jump, at in taken if at not in self._landings.get(jump, {at})]
        for jump, landing in taken:
            self._landings.setdefault(jump, set()).add(landing)


@functools.cache
def _is_users(file: str) -> bool:
    return not file.startswith("<") and not authors.is_installed(Path(file).resolve())


@functools.cache
def _jumps(code: CodeType, file: str) -> dict[int, Jump]:
    """Its conditional jumps by offset. Equal code in two files compares equal, hence `file`."""
    jumps: dict[int, Jump] = {}
    offsets = []
    for instruction in dis.get_instructions(code):
        # A far jump has a prefix, and Python 3.11 reports only that.
        offsets.append(instruction.offset)
        if instruction.opname != "EXTENDED_ARG":
            if "JUMP" in instruction.opname and "_IF_" in instruction.opname:
                line = instruction.positions.lineno if instruction.positions else "?"
                jumps |= dict.fromkeys(offsets, Jump(f"{Path(file).name}:{line}"))
            offsets = []
    return jumps
