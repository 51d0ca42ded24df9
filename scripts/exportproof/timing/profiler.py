"""The process that profiles one row by op. A profiler slows calls, so nothing is timed here."""

from pathlib import Path

from exportproof.backends.loading import import_backend, read_inputs
from exportproof.records.timings import OpTime
from exportproof.workers.assignment import Assignment, serve


def profile(row: Assignment, inputs: str, runs: int) -> list[OpTime]:
    backend = import_backend(row.options.runtime)
    totals = backend.profile(row.port, row.options, read_inputs(Path(inputs), row.feeds), runs)
    return [
        OpTime(op, provider, round(calls / runs), microseconds / runs / 1000)
        for op, provider, calls, microseconds in totals
    ]


if __name__ == "__main__":
    serve(profile)
