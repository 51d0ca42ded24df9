"""What `qualify` asks of a backend, and what it stores."""

from dataclasses import dataclass, field
from typing import Literal

Execution = Literal["native", "emulated"]


@dataclass(frozen=True)
class BackendOptions:
    """A backend's settings. Each runtime reads those that concern it."""

    runtime: str
    threads: int = 1  # intra-op
    inter_op_threads: int = 1  # onnxruntime
    provider: str = "cpu"  # onnxruntime: cpu, mlx, coreml or openvino
    min_placement: float = 0.0  # onnxruntime: the share of nodes that the provider must take
    optimise: bool = True  # onnxruntime: False turns its graph optimiser off
    compute_units: str = "all"  # coreml: cpu, cpu_and_gpu, cpu_and_ne or all
    device: str = "cpu"  # torch: cpu or mps
    dtype: str = "float32"  # torch and mlx: float32 or float16


@dataclass(frozen=True)
class Port:
    """The thing that a backend loads. It holds paths, so it is never stored."""

    format: str  # onnx, coreml, gguf, python or checkpoint
    precision: str
    path: str  # the file or package; `file.py:function` for python
    source: str = ""  # for the formats that need the source model: see `sources.Source.dumps`
    checkpoint: str = ""  # the checkpoint's folder, where the model has one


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
