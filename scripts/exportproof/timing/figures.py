"""From a model's stored samples to the figures of its rows. Nothing here reads a clock."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median

import numpy as np

from exportproof.records import files
from exportproof.records.study import PlannedModel
from exportproof.records.timings import (
    SAMPLES_FILE,
    Estimate,
    Process,
    RowSamples,
    RowTimings,
    Samples,
    Series,
    Timing,
)
from exportproof.timing.statistics import latency, speedup, spread

NOISY_SPREAD = 0.1  # the standard deviation of the processes' p50s, as a share
NOISY_TAIL = 1.5  # p90 over p50
TAIL_FLOOR_MS = 0.05  # a shorter tail is the interpreter's own jitter
CALLS_FOR_A_TAIL = 20


def row_timings(folder: Path, model: PlannedModel) -> dict[str, RowTimings]:
    """By artifact/backend, from `results/<model>/timings/<host>`. Untimed rows are left out."""
    planned = {f"{row.artifact}/{row.backend}": row for row in model.rows}
    if not (folder / SAMPLES_FILE).exists():
        return {}
    samples = files.read(folder / SAMPLES_FILE, Samples)
    stored = {name: row for name, row in samples.rows.items() if name in planned}
    timings = {name: [_timing(s, row.threads) for s in row.series] for name, row in stored.items()}
    sources = [timing for name in stored if planned[name].is_source for timing in timings[name]]
    return {
        name: RowTimings(
            timings=tuple(
                timing if planned[name].is_source else _compared(timing, sources)
                for timing in timings[name]
            ),
            ops=row.ops,
            error=row.error,
            warnings=(*row.warnings, *_warnings(row, timings[name], samples)),
        )
        for name, row in stored.items()
    }


def _counted(series: Series) -> Sequence[Process]:
    """A first call counts only where no process got any further."""
    return [process for process in series.processes if process.calls_ms] or series.processes


def _timing(series: Series, threads: int) -> Timing:
    processes, steady = series.processes, latency([p.counted_ms for p in _counted(series)])
    compiles = [p.compile_ms for p in processes if p.compile_ms is not None]
    peaks = [p.runtime_peak_bytes for p in processes if p.runtime_peak_bytes is not None]
    seconds = series.audio_seconds
    timing = Timing(
        workload=series.workload,
        input_sha256=series.input_sha256,
        shapes=series.shapes,
        threads=threads,
        latency_ms=steady,
        import_ms=median(p.import_ms for p in processes),
        load_ms=median(p.load_ms for p in processes),
        first_call_ms=median(p.first_call_ms for p in processes),
        peak_memory_bytes=max(p.peak_memory_bytes for p in processes),
        compile_ms=median(compiles) if compiles else None,
        runtime_peak_bytes=max(peaks, default=None),
        real_time_factor=steady.p50 / 1000 / seconds if seconds else None,
    )
    return _by_token(timing, _counted(series), *series.tokens) if series.tokens else timing


def _by_token(timing: Timing, processes: Sequence[Process], prompt: int, new: int) -> Timing:
    first, rate = latency([process.first_tokens_ms for process in processes]), None
    if new > 1:
        rest = latency([np.subtract(p.counted_ms, p.first_tokens_ms).tolist() for p in processes])
        p50, high, low = ((new - 1) * 1000 / ms for ms in (rest.p50, *rest.ci95))
        rate = Estimate(p50, (low, high))
    return dataclasses.replace(
        timing,
        prompt_tokens=prompt,
        new_tokens=new,
        first_token_ms=Estimate(first.p50, first.ci95),
        tokens_per_second=rate,
    )


def _compared(timing: Timing, sources: Sequence[Timing]) -> Timing:
    """With the source on the same input; in a sweep, the one with the nearest thread count."""
    work = (timing.workload, timing.input_sha256)
    alike = [source for source in sources if (source.workload, source.input_sha256) == work]
    if not alike:
        return timing
    baseline = min(alike, key=lambda source: abs(source.threads - timing.threads))
    return dataclasses.replace(timing, speedup=speedup(baseline.latency_ms, timing.latency_ms))


def _warnings(row: RowSamples, timings: Sequence[Timing], samples: Samples) -> Iterator[str]:
    for series, timing in zip(row.series, timings, strict=True):
        place = f"workload {series.workload}"
        if not any(process.calls_ms for process in series.processes):
            yield (
                f"{place}: the first call took {timing.first_call_ms / 1000:.3g} s, more than "
                f"`benchmark.budget` ({samples.options.budget:g} s), so that call stands for the "
                "steady state, with no interval or speed-up. Raise the budget to measure them."
            )
        elif timing.latency_ms.processes == 1:
            setting = "rounds" if samples.options.rounds == 1 else "budget"
            yield (
                f"{place}: one process was timed, so the interval is only the range of its calls, "
                f"and there is no speed-up. Raise `benchmark.{setting}`."
            )
        if signs := list(_signs_of_noise(series, timing, samples.cores)):
            yield (
                f"{place}: the machine was too noisy for a sound timing ({'; '.join(signs)}). "
                "Time it again on an idle one, with `--forcerun benchmark`."
            )
    if any(process.rebound for series in row.series for process in series.processes):
        yield "It overwrites its inputs, so each timed call was given fresh ones, off the clock."


def _signs_of_noise(series: Series, timing: Timing, cores: int) -> Iterator[str]:
    steady = timing.latency_ms
    if steady.processes > 1 and (share := spread(steady)) > NOISY_SPREAD:
        yield f"p50 varies by {share:.0%} between processes, limit {NOISY_SPREAD:.0%}"
    tail = max(NOISY_TAIL * steady.p50, steady.p50 + TAIL_FLOOR_MS)
    if steady.samples >= CALLS_FOR_A_TAIL and steady.p90 > tail:
        yield f"p90 is {steady.p90 / steady.p50:.1f} times p50, limit {NOISY_TAIL}"
    # A steady neighbour slows every call alike, which no spread shows.
    busy = median(process.other_cores for process in series.processes)
    if busy > max(cores - timing.threads, 0) + 0.25:
        yield f"other programs kept {busy:.1f} of {cores} cores busy"
