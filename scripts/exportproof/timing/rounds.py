"""Time a model's rows in rounds of fresh processes, and collect their raw samples."""

import dataclasses
import resource
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from exportproof.errors import ExportproofError
from exportproof.records.fixtures import Workload
from exportproof.records.timings import (
    BenchmarkOptions,
    OpTime,
    Process,
    RowSamples,
    Samples,
    Series,
)
from exportproof.timing.schedule import is_due, seconds_per_process, shuffled
from exportproof.workers.launcher import Launcher

PROFILED_CALLS = 10
SECONDS_BETWEEN_REPORTS = 10


@dataclass(eq=False)
class TimedWorkload:
    """One row on one workload."""

    workload: Workload
    inputs: Path
    outputs: Path  # those that were qualified
    end_to_end: dict[str, Any] | None = None  # the arguments of `end_to_end.prepare`
    processes: list[Process] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.workload.name + (" (end to end)" if self.end_to_end else "")


@dataclass
class TimedRow:
    launcher: Launcher
    entries: list[TimedWorkload] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    ops: tuple[OpTime, ...] = ()
    error: str | None = None

    def samples(self) -> RowSamples:
        """A row that broke keeps no timing: its earlier rounds cannot be trusted either."""
        series = (
            Series(
                e.name,
                e.workload.sha256,
                e.workload.shapes,
                e.workload.audio_seconds,
                tuple(e.processes),
                e.workload.tokens,
            )
            for e in self.entries
            if self.error is None
        )
        threads = self.launcher.backend.options.threads
        return RowSamples(threads, tuple(series), self.ops, self.error, tuple(self.warnings))


def time_rows(
    rows: Mapping[str, TimedRow],
    options: BenchmarkOptions,
    timeout: float,
    say: Callable[[str], None],
) -> Samples:
    """`timeout` is for one process."""
    entries = [(row, entry) for row in rows.values() for entry in row.entries]
    turn, reported = 0, time.monotonic()
    for round_ in range(options.rounds):
        for row, entry in shuffled(entries, options.seed, round_):
            wanted = row.error is None and entry in row.entries
            if wanted and is_due(entry.processes, round_, options):
                _take_turn(row, entry, options, timeout, round_, turn)
                turn += 1
        is_last = round_ + 1 == options.rounds
        if turn and (is_last or time.monotonic() - reported > SECONDS_BETWEEN_REPORTS):
            say(f"round {round_ + 1} of {options.rounds}: {turn} processes timed")
            reported = time.monotonic()
    for row in rows.values():
        can_be_profiled = row.launcher.runtime.has_profiler and not row.launcher.fixture.episode
        if row.entries and not row.error and can_be_profiled:
            _profile(row, options, timeout)
    cores = psutil.cpu_count() or 1
    return Samples(options, cores, {name: row.samples() for name, row in rows.items()})


def _take_turn(
    row: TimedRow,
    entry: TimedWorkload,
    options: BenchmarkOptions,
    timeout: float,
    round_: int,
    turn: int,
) -> None:
    request = {
        "inputs": entry.inputs,
        "outputs": entry.outputs,
        "warmup": options.warmup,
        "runs": options.runs,
        "seconds": seconds_per_process(options),
        "budget": options.budget,
        "end_to_end": entry.end_to_end,
    }
    answer: Any = Process | None
    started, others = time.monotonic(), _cpu_seconds_of_others()
    try:
        process = row.launcher.call("timing.worker", request, answer, timeout)
    except ExportproofError as error:
        row.error = f"It broke while workload {entry.name} was timed. {error}"
        return
    seconds = time.monotonic() - started
    if process is None:
        row.entries.remove(entry)
        row.warnings.append(
            f"workload {entry.name} was not timed: its case does not reach this artifact whole, "
            "or gives the task no work."
        )
        return
    other_cores = max(_cpu_seconds_of_others() - others, 0) / seconds
    entry.processes.append(
        dataclasses.replace(
            process,
            round=round_,
            turn=turn,
            seconds=round(seconds, 3),
            other_cores=round(other_cores, 2),
        )
    )


def _profile(row: TimedRow, options: BenchmarkOptions, timeout: float) -> None:
    """On the first workload, for about as long as one round. The timings hold without it."""
    entry = row.entries[0]
    call_ms = min(entry.processes[0].calls_ms, default=None)
    if call_ms is None:
        row.warnings.append("It was not profiled, as one call takes more than `benchmark.budget`.")
        return
    fitting = int(seconds_per_process(options) * 1000 / call_ms) - 1  # one is the warm-up
    request = {"inputs": entry.inputs, "runs": max(1, min(PROFILED_CALLS, fitting))}
    try:
        row.ops = row.launcher.call("timing.profiler", request, tuple[OpTime, ...], timeout)
    except ExportproofError as error:
        row.warnings.append(f"It could not be profiled. {error}")


def _cpu_seconds_of_others() -> float:
    """All that the machine has computed, or lost to its hypervisor, less our own processes."""
    times = psutil.cpu_times()
    busy = times.user + times.nice + times.system + getattr(times, "steal", 0.0)
    ours = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return busy - sum(usage.ru_utime + usage.ru_stime for usage in ours)
