"""What `benchmark` is asked for, and what it stores."""

from dataclasses import dataclass
from typing import Literal

SAMPLES_FILE = "samples.json"


@dataclass(frozen=True)
class BenchmarkOptions:
    threads: int
    runs: int
    warmup: int
    rounds: int
    seed: int
    budget: float  # seconds for one row on one workload
    margin: float = 0.0  # a row stops half-way if its interval is within this share of its p50


@dataclass(frozen=True)
class Latency:
    """The steady state of one call, in milliseconds."""

    p50: float
    p95: float
    ci95: tuple[float, float]  # of p50, resampled by process; of one process, its calls' range
    min: float
    mean: float
    stdev: float
    p90: float
    samples: int
    processes: int
    by_process: tuple[float, ...]  # each one's median, in the order of the rounds


@dataclass(frozen=True)
class Speedup:
    """The source's p50 on torch over this row's, on the same host and the same input."""

    ratio: float
    ci95: tuple[float, float]
    outcome: Literal["faster", "slower", "no difference"]


@dataclass(frozen=True)
class Estimate:
    p50: float
    ci95: tuple[float, float]  # as a latency's


@dataclass(frozen=True)
class Timing:
    """One row on one workload. Every figure is derived from the stored samples."""

    workload: str
    input_sha256: str
    shapes: dict[str, tuple[int, ...]]
    threads: int
    latency_ms: Latency
    import_ms: float
    load_ms: float
    first_call_ms: float
    peak_memory_bytes: int
    compile_ms: float | None = None  # a part of load_ms
    runtime_peak_bytes: int | None = None
    speedup: Speedup | None = None  # None too where either side has only one process
    real_time_factor: float | None = None  # p50 over the length of the audio
    # Of a generation, whose latency is that of the whole text.
    prompt_tokens: int | None = None
    new_tokens: int | None = None
    first_token_ms: Estimate | None = None  # with the encoder, where there is one
    tokens_per_second: Estimate | None = None  # after the first


@dataclass(frozen=True)
class OpTime:
    """One op type on one provider, profiled in a session of its own."""

    op: str
    provider: str
    calls: int  # in one run of the graph
    ms: float  # likewise


@dataclass(frozen=True)
class RowTimings:
    timings: tuple[Timing, ...] = ()  # the default workload first
    ops: tuple[OpTime, ...] = ()
    error: str | None = None  # it broke, or gave other outputs, while it was being timed
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Process:
    """What one fresh process measured, of one row on one workload."""

    import_ms: float
    load_ms: float
    first_call_ms: float
    warmups: int
    calls_ms: tuple[float, ...]  # in order; empty when the first call took the whole budget
    peak_memory_bytes: int
    compile_ms: float | None = None
    runtime_peak_bytes: int | None = None
    rebound: bool = False  # the port overwrites its inputs, so each call got fresh ones
    round: int = 0
    turn: int = 0  # its place among all of the model's processes
    seconds: float = 0.0  # from its start to its exit
    other_cores: float = 0.0  # how many cores the rest of the machine kept busy meanwhile
    first_tokens_ms: tuple[float, ...] = ()  # of a generation: that part of each of `counted_ms`

    @property
    def counted_ms(self) -> tuple[float, ...]:
        return self.calls_ms or (self.first_call_ms,)


@dataclass(frozen=True)
class Series:
    """The processes of one row on one workload."""

    workload: str
    input_sha256: str
    shapes: dict[str, tuple[int, ...]]
    audio_seconds: float | None
    processes: tuple[Process, ...]
    tokens: tuple[int, int] | None = None  # as in its workload


@dataclass(frozen=True)
class RowSamples:
    threads: int
    series: tuple[Series, ...] = ()
    ops: tuple[OpTime, ...] = ()
    error: str | None = None
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Samples:
    """`samples.json`: a model's raw timings on one host. It holds no statistic."""

    options: BenchmarkOptions
    cores: int  # logical
    rows: dict[str, RowSamples]  # by artifact/backend; those that did not run natively are absent
    format: int = 1
