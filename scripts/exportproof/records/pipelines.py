"""Several graphs as one unit of work: what the config says of it, and what that adds up to."""

from dataclasses import dataclass

from exportproof.records.timings import Speedup


@dataclass(frozen=True)
class Stage:
    graph: str  # as the config names it
    artifact: str  # the graph itself, or its sibling at the variant's precision
    calls: int  # in one window or sampler step
    once: bool = False  # its calls are made once a stream, or once for all the steps


@dataclass(frozen=True)
class Variant:
    """One choice of an artifact for each graph."""

    name: str  # "fp32", "quant"; for a pipeline that names no graphs, an artifact
    stages: tuple[Stage, ...]
    chained: str | None = None  # the artifact that runs them as a stream, where there is one


@dataclass(frozen=True)
class Pipeline:
    """Exactly one of `window_seconds` and `steps` is set."""

    name: str
    variants: tuple[Variant, ...]  # the others are compared with the first
    window_seconds: float | None = None
    steps: int | None = None
    workload: str | None = None  # None: each row's first


@dataclass(frozen=True)
class StageTiming:
    graph: str
    artifact: str
    calls: int
    once: bool
    p50_ms: float | None = None  # of one call; None where the graph failed or was not timed
    speedup: Speedup | None = None  # over the first variant's artifact for this graph
    max_abs_error: float | None = None  # of its row, against that row's reference
    snr_db: float | None = None


@dataclass(frozen=True)
class RollUp:
    """One variant of a pipeline on one backend and host. Its figures are measured, or else sums."""

    model: str
    pipeline: str
    variant: str
    backend: str
    host: str
    stages: tuple[StageTiming, ...]
    label: str  # what `total_ms` is, for people, such as "estimate for 20 steps"
    estimate: bool  # True for sampler steps: no sampler was run
    window_seconds: float | None = None
    steps: int | None = None
    unavailable: str | None = None  # the reason; then every figure below is None
    total_ms: float | None = None  # one window; or all the steps, with what runs once
    ci95: tuple[float, float] | None = None  # of total_ms
    once_ms: float | None = None  # None too where nothing runs once
    real_time_factor: float | None = None  # total_ms over the window; under 1 keeps up
    speedup: Speedup | None = None  # over the first variant, on this backend
    measured: bool = False  # its graphs ran chained, window after window
