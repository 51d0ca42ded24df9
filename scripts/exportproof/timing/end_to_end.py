"""A task's whole work on a case, as the timer's subject: encode, run the graph, and answer."""

from collections.abc import Callable
from pathlib import Path

import msgspec
import numpy as np
from msgspec.structs import replace

from exportproof.arrays import Array, Arrays, load_arrays
from exportproof.backends.loading import cast
from exportproof.backends.protocol import Session
from exportproof.fixtures.specs import Cases
from exportproof.records import files
from exportproof.tasks.protocol import Run, Task
from exportproof.tasks.seeded import Sizes
from exportproof.tasks.source import Source
from exportproof.timing.timer import Call
from exportproof.workers.assignment import Assignment

Work = Callable[[Run], object]


class EndToEnd:
    def __init__(self, session: Session, row: Assignment, stored: Arrays, work: Work):
        self.session, self.row, self.stored, self.work = session, row, stored, work
        self.outputs: Arrays = {}

    def bind(self) -> Call:
        return lambda: self.work(self._run)

    def read(self, result: object) -> Arrays:
        return self.outputs

    def _run(self, inputs: Arrays) -> Arrays:
        fed = {
            name: cast(name, self._padded(feed.stored, inputs), feed.dtype, feed.needs_rank)
            for name, feed in self.row.feeds.items()
        }
        self.outputs = self.session.run(fed)
        return self.outputs

    def _padded(self, name: str, inputs: Arrays) -> Array:
        """An input with the fixture's padding, or the fixture's own if only the artifact has it."""
        stored = self.stored[name]
        fresh = inputs.get(name, stored)
        if fresh.shape == stored.shape:
            return fresh
        padded = stored.copy()
        padded[_corner(fresh)] = fresh
        return padded


def is_offered(task: Task, cases: Cases | None) -> bool:
    """Whether the task says what its whole work is."""
    first = replace(cases, first_only=True).read() if cases else task.cases()[:1]
    return any(task.extras(case, None, Sizes()).end_to_end for case in first)


def prepare(
    session: Session, row: Assignment, inputs: Path, source: str, cases: str, case: str
) -> EndToEnd | None:
    """The subject for a case. None if that was cut to fit, as the graph would get another input."""
    task = Source.loads(source).task
    given = msgspec.json.decode(cases, type=Cases | None, dec_hook=files.construct)
    own = given.read() if given else task.cases()
    known = [*own, *task.extras(own[0], None, Sizes()).workloads.values()]
    chosen = next(other for other in known if other.name == case)
    work, stored = task.extras(chosen, None, Sizes()).end_to_end, load_arrays(inputs)
    if work is None:
        return None
    for name, fresh in task.encode(chosen, None).inputs.items():
        padded = stored.get(name, fresh)
        if padded.ndim != fresh.ndim or not np.array_equal(padded[_corner(fresh)], fresh):
            return None
    return EndToEnd(session, row, stored, work)


def _corner(array: Array) -> tuple[slice, ...]:
    return tuple(map(slice, array.shape))
