"""`summary.json`. Its fields are public: docs/results.md describes them."""

from dataclasses import dataclass, field

from exportproof.records.artifacts import Repair
from exportproof.records.fixtures import Skipped
from exportproof.records.hazards import MODELLED, Blocker, Hazard
from exportproof.records.hosts import Host
from exportproof.records.pipelines import RollUp
from exportproof.records.runs import Execution, Placement
from exportproof.records.timings import Latency, Timing
from exportproof.records.verdicts import Decider, Fidelity, Gates, Quality, Verdict

FORMAT = 1


@dataclass(frozen=True)
class Row:
    model: str
    artifact: str
    backend: str
    host: str
    required: bool
    verdict: Verdict
    execution: Execution | None
    reasons: tuple[str, ...]
    warnings: tuple[str, ...]
    max_abs_error: float | None
    sha256: str | None
    size_bytes: int | None
    culprit: str | None
    latency_ms: Latency | None  # on the first workload
    format: str
    precision: str
    runtime: str
    record: str  # its parity.json, relative to results/
    gates: Gates
    task: str | None = None
    mean_abs_error: float | None = None
    snr_db: float | None = None
    cosine: float | None = None
    tolerance_needed: float | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    cuts: dict[str, str] = field(default_factory=dict)  # by case
    skipped: tuple[Skipped, ...] = ()
    notes: tuple[str, ...] = ()
    placement: Placement | None = None
    diagnosis: str | None = None
    repair: Repair | None = None
    timings: tuple[Timing, ...] = ()
    cases: int = 0  # how many were compared
    cases_sha256: str | None = None  # of their tensors
    seeded: bool = False  # the cases are made-up numbers
    max_probe_error: float | None = None
    decided_by: Decider | None = None
    fidelity: Fidelity | None = None
    compute_units: str | None = None  # of a Core ML row
    hazards: tuple[Hazard, ...] | None = None  # None where none were looked for
    off_neural_engine: tuple[Blocker, ...] | None = None
    quality: Quality | None = None

    @property
    def is_modelled(self) -> bool:
        return self.execution == "emulated" and self.compute_units in MODELLED

    @property
    def name(self) -> str:
        return f"{self.model} / {self.artifact} / {self.backend}"

    @property
    def port(self) -> str:
        return f"{self.artifact}/{self.backend}"


@dataclass(frozen=True)
class Recommendation:
    """Of one model's ports that pass on one host. Each is `artifact/backend`."""

    model: str
    host: str
    fastest: str | None  # None when none of them was timed
    smallest: str | None
    as_fast: tuple[str, ...] = ()  # the rows whose intervals overlap the fastest's
    other_input: tuple[str, ...] = ()  # the rows that were timed on another input, so not ranked


@dataclass(frozen=True)
class Summary:
    format: int
    passed: bool
    rows: tuple[Row, ...]
    reasons: tuple[str, ...] = ()  # why the run did not pass
    hosts: tuple[Host, ...] = ()
    pipelines: tuple[RollUp, ...] = ()
    recommendations: tuple[Recommendation, ...] = ()
    notes: tuple[str, ...] = ()  # rows of other hosts that were left out, and why

    @property
    def several_hosts(self) -> bool:
        return len({row.host for row in self.rows}) > 1
