"""What `qualify` asks of a backend, and what it stores."""

from dataclasses import dataclass, field
from typing import Any, Literal

from exportproof.records.hazards import Screening
from exportproof.registry import RUNTIMES

Execution = Literal["native", "emulated"]


class BackendOptions(dict[str, Any]):
    """A backend's `runtime` and `threads`, and the options that its registry entry declares."""

    @classmethod
    def of(cls, runtime: str, threads: int = 1, **given: Any) -> "BackendOptions":
        defaults = {name: option.default for name, option in RUNTIMES[runtime].options.items()}
        return cls({"runtime": runtime} | defaults | {"threads": threads} | given)

    @property
    def runtime(self) -> str:
        return self["runtime"]

    @property
    def threads(self) -> int:
        return self["threads"]

    @property
    def dtype(self) -> str:
        """What the runtime computes in, whatever the artifact holds. It decides the gates too."""
        return self.get("dtype", "float32")


@dataclass(frozen=True)
class Port:
    """The thing that a backend loads. It holds paths, so it is never stored."""

    format: str
    precision: str
    path: str  # the file or package; `file.py:function` for a hand-written port
    checkpoint: str = ""  # the checkpoint's folder, where the model has one
    source: Any = None  # for a runtime that needs it: the `tasks.source.Source`
    digest: str = ""  # of the file, where it is known


@dataclass(frozen=True)
class Placement:
    """Where a graph ran, and how we know."""

    device: str  # for people: "CPU", "Metal GPU", "OpenVINO (CPU)", "emulated on the CPU"
    evidence: Literal["measured", "planned", "emulated", "not verified"]
    nodes: dict[str, int] = field(default_factory=dict)  # per provider or device
    details: dict[str, str] = field(default_factory=dict)  # BLAS, lowering, versions; no paths
    problems: tuple[str, ...] = ()  # these fail the row: it did not run where it was asked to
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Call:
    """One call of the port. Its outputs are in `outputs/<file>`, unless it raised."""

    sample: str
    purpose: Literal["first", "repeat", "unoptimised"]
    file: str | None = None
    error: str | None = None


@dataclass(frozen=True)
class Run:
    """`run.json`: one artifact on one backend. It holds no timing, so equal runs are equal."""

    execution: Execution | None = None
    unavailable: str | None = None  # the reason, when nothing ran
    placement: Placement | None = None
    calls: tuple[Call, ...] = ()
    tokens: dict[str, list[int]] = field(default_factory=dict)  # by case, from its own tokenizer
    screening: Screening | None = None  # of a Core ML program, on the cases
