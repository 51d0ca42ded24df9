"""The process that times one row on one workload. It needs only numpy and the row's runtime."""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from time import perf_counter
from typing import Any, Protocol

import numpy as np

from exportproof.arrays import Arrays, load_arrays
from exportproof.backends.episodes import LoadedPort
from exportproof.backends.loading import read_inputs
from exportproof.backends.protocol import Session
from exportproof.errors import ExportproofError
from exportproof.parts import MAIN
from exportproof.records.fixtures import FORCED
from exportproof.records.timings import Process
from exportproof.timing.checking import difference, tolerance_for
from exportproof.timing.timer import (
    Call,
    ImportClock,
    peak_memory_bytes,
    steady_state,
    time_call,
)
from exportproof.workers.assignment import Assignment, serve

LEAST_SHARE = 0.5  # of a process's seconds go to calls, however long it took to start


class Subject(Protocol):
    def bind(self) -> Call:
        """The call to time, on inputs of its own."""

    def read(self, result: Any) -> Arrays:
        """The graph's outputs in that call."""


class GraphAlone:
    """The graph alone, on inputs that are converted beforehand."""

    def __init__(self, session: Session, row: Assignment, inputs: Path):
        self.bind: Callable[[], Call] = lambda: session.bind(read_inputs(inputs, row.feeds))
        self.read: Callable[[Any], Arrays] = session.read


class WholeEpisode:
    """All the calls of a sample, with the driver's work between them, from a fresh state."""

    def __init__(self, port: LoadedPort, inputs: Path):
        self.port, self.inputs, self.once = port, load_arrays(inputs), dict[str, Arrays]()
        self.ends: list[list[float]] = []  # of each episode: its start, and each call's end

    def bind(self) -> Call:
        self.port.reset()
        return self._episode

    def read(self, result: Any) -> Arrays:
        return result

    def first_tokens_ms(self) -> list[float]:
        """Of each generation so far. Every later token is one call."""
        count = self.inputs[FORCED].shape[1]
        return [(ends[-count] - ends[0]) * 1000 for ends in self.ends]

    def _episode(self) -> Arrays:
        self.ends.append([perf_counter()])
        return self.port.driver(self._call, self.inputs)

    def _call(self, graph: str, inputs: Arrays) -> Arrays:
        """What runs once a stream is timed in the first episode only, and so in no steady one."""
        outputs = self.once.get(graph) or self.port.call(graph, inputs)
        if graph in self.port.driver.once:
            self.once[graph] = outputs
        self.ends[-1].append(perf_counter())
        return outputs


def measure(
    row: Assignment,
    inputs: str,
    outputs: str,
    warmup: int,
    runs: int,
    seconds: float,
    budget: float,
    end_to_end: dict[str, Any] | None,
) -> Process | None:
    """None if the task has no end-to-end work that matches these inputs."""
    imports = ImportClock()
    with imports.running():
        start_ms, (port, subject) = time_call(lambda: _start(row, Path(inputs), end_to_end))
    if subject is None:
        return None

    call = subject.bind()
    first_ms, result = time_call(call)
    # Copied, as a runtime may write its next result into the same buffers.
    first = {name: np.array(array) for name, array in subject.read(result).items()}
    del result
    seconds = max(seconds - (start_ms + first_ms) / 1000, seconds * LEAST_SHARE)

    def steady(calls: Iterator[Call]) -> tuple[int, list[float], Arrays]:
        if first_ms / 1000 > budget:
            return 0, [], first
        warmups, times, result = steady_state(calls, warmup, runs, seconds, first_ms)
        return warmups, times, subject.read(result)

    fresh = (subject.bind() for _ in itertools.count())
    warmups, times, last = steady(fresh if row.episode else itertools.repeat(call))
    peak, sessions = peak_memory_bytes(), port.sessions.values()
    runtime_peaks = [size for s in sessions if (size := s.runtime_peak_bytes()) is not None]
    compiling = [s.compile_seconds * 1000 for s in sessions if s.compile_seconds is not None]

    stored = load_arrays(Path(outputs))
    tolerance = tolerance_for(row.port.precision, row.options.dtype)

    def problem(timed: Arrays) -> str | None:
        return difference(stored, timed, tolerance)

    # Right on fresh inputs, and still wrong on the used ones: the port has written into them.
    rebound = bool(
        problem(last)
        and not problem(subject.read(subject.bind()()))
        and problem(subject.read(call()))
    )
    if rebound:
        warmups, times, last = steady(fresh)
    for which, timed in (("first", first), ("last", last)):
        if found := problem(timed):
            raise ExportproofError(
                f"Its {which} call did not give the outputs that were qualified: {found}. Look "
                "for state or randomness in the port."
            )
    firsts = []
    if isinstance(subject, WholeEpisode) and row.episode and row.episode.generates:
        firsts = subject.first_tokens_ms()[-(len(times) or 1) :]
    return Process(
        import_ms=imports.ms,
        load_ms=start_ms - imports.ms,
        first_call_ms=first_ms,
        warmups=warmups,
        calls_ms=tuple(times),
        peak_memory_bytes=peak,
        compile_ms=sum(compiling) if compiling else None,
        runtime_peak_bytes=max(runtime_peaks, default=None),
        rebound=rebound,
        first_tokens_ms=tuple(firsts),
    )


def _start(
    row: Assignment, inputs: Path, end_to_end: dict[str, Any] | None
) -> tuple[LoadedPort, Subject | None]:
    """End to end, the task's own imports and its tokenizer are part of starting."""
    port = row.open()
    if row.episode:
        return port, WholeEpisode(port, inputs)
    if end_to_end is None:
        return port, GraphAlone(port.sessions[MAIN], row, inputs)
    from exportproof.timing.end_to_end import prepare

    return port, prepare(port.sessions[MAIN], row, inputs, **end_to_end)


if __name__ == "__main__":
    serve(measure)
