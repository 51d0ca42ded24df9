"""`study.json`: what the config asked for, without its paths. Reports need nothing else of it."""

from dataclasses import dataclass, field
from typing import Literal

from exportproof.parts import CHECKPOINT
from exportproof.records.fixtures import OutputRule
from exportproof.records.pipelines import Pipeline
from exportproof.records.runs import BackendOptions
from exportproof.records.timings import BenchmarkOptions
from exportproof.records.verdicts import Gates


@dataclass(frozen=True)
class UnusedKey:
    """A key of the config that has no effect, unless the row turns out to have what it is for."""

    key: str
    reason: str
    unless: Literal["seeded", "cases", "tokens", "probabilities", "agreement"] | None = None


@dataclass(frozen=True)
class PlannedRow:
    artifact: str
    backend: str
    format: str
    precision: str
    options: BackendOptions
    gates: Gates
    artifact_required: bool
    backend_required: bool | None  # None: its faults count, but it may be unavailable
    unused: tuple[UnusedKey, ...] = ()

    @property
    def required(self) -> bool:
        return self.artifact_required and self.backend_required is not False

    @property
    def is_source(self) -> bool:
        """The source on CPU FP32 torch is the baseline, and no port."""
        plain = self.options.get("device", "cpu") == "cpu" and self.options.dtype == "float32"
        return self.format == CHECKPOINT and plain


@dataclass(frozen=True)
class PlannedModel:
    name: str
    rows: tuple[PlannedRow, ...]
    outputs: dict[str, OutputRule] = field(default_factory=dict)
    pipelines: tuple[Pipeline, ...] = ()

    def row(self, artifact: str, backend: str) -> PlannedRow:
        return next(r for r in self.rows if (r.artifact, r.backend) == (artifact, backend))


@dataclass(frozen=True)
class Study:
    models: tuple[PlannedModel, ...]
    benchmark: BenchmarkOptions | None
