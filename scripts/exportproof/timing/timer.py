"""The one timer, for every backend. It needs only the standard library."""

import builtins
import contextlib
import gc
import importlib
import itertools
import resource
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from time import perf_counter, perf_counter_ns
from typing import Any

Call = Callable[[], Any]

WARMUP_SHARE = 0.25  # of the time that a process has for its calls


def time_call(call: Call) -> tuple[float, Any]:
    """Milliseconds, and the result."""
    start = perf_counter_ns()
    result = call()
    return max(perf_counter_ns() - start, 1) / 1e6, result


def steady_state(
    calls: Iterator[Call], warmup: int, runs: int, seconds: float, expected_ms: float
) -> tuple[int, list[float], Any]:
    """How many warm-ups were made, each timed call's milliseconds, and the last result.

    It stops before a call that would end after `seconds`, but always times one.
    """
    gc.freeze()  # the collector stays on, but need not walk everything that the imports made
    started, warmups, last_ms = perf_counter(), 0, expected_ms

    def fits(limit: float) -> bool:
        return perf_counter() - started + last_ms / 1000 <= limit

    while warmups < warmup and fits(seconds * WARMUP_SHARE):
        last_ms = time_call(next(calls))[0]
        warmups += 1
    times, result = [], None
    for call in itertools.islice(calls, runs):
        result = None  # or two results would be alive at once, and count towards the peak
        last_ms, result = time_call(call)
        times.append(last_ms)
        if not fits(seconds):
            break
    return warmups, times, result


class ImportClock:
    """Time spent importing. Libraries put imports off until a model is loaded, so that is
    where most of it hides."""

    def __init__(self) -> None:
        self.ms = 0.0
        self._inside = False

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        statement, function = builtins.__import__, importlib.import_module
        builtins.__import__, importlib.import_module = self._timed(statement), self._timed(function)
        try:
            yield
        finally:
            builtins.__import__, importlib.import_module = statement, function

    def _timed(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*arguments: Any, **keywords: Any) -> Any:
            if self._inside or threading.current_thread() is not threading.main_thread():
                return function(*arguments, **keywords)
            self._inside, start = True, perf_counter()
            try:
                return function(*arguments, **keywords)
            finally:
                self.ms += (perf_counter() - start) * 1000
                self._inside = False

        return timed


def peak_memory_bytes() -> int:
    """The most memory that this process has had resident."""
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux a child inherits its parent's ru_maxrss. VmHWM starts afresh.
    for line in Path("/proc/self/status").read_text().splitlines():
        if line.startswith("VmHWM:"):
            return int(line.split()[1]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
