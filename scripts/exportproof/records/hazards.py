"""What a Core ML program may meet on each of Apple's compute units. None of it moves a verdict."""

from collections.abc import Iterable
from dataclasses import dataclass

UNITS = GPU, CPU, NEURAL_ENGINE = (
    "cpu_and_gpu",
    "cpu",
    "cpu_and_ne",
)  # as `compute_units` spells them
MODELLED = {CPU: "Core ML's CPU", NEURAL_ENGINE: "the Neural Engine"}
IN_FP32 = "FP32"


@dataclass(frozen=True)
class Hazard:
    compute_units: str
    rule: str
    node: str
    module: str | None  # of the source; None where the package does not tell
    text: str
    one_source: bool = False  # nobody has confirmed the report that its rule rests on


@dataclass(frozen=True)
class Blocker:
    """One reason why ops cannot run on the Neural Engine."""

    reason: str
    ops: int
    share: float  # of the multiply-adds that the cases took


@dataclass(frozen=True)
class Screening:
    hazards: tuple[Hazard, ...]  # by rule, and the worst of each first
    blockers: tuple[Blocker, ...]
    multiply_adds: int


def together(graphs: Iterable[Screening]) -> Screening:
    graphs = list(graphs)
    total = sum(graph.multiply_adds for graph in graphs)
    blockers: dict[str, Blocker] = {}
    for graph in graphs:
        for own in graph.blockers:
            before = blockers.get(own.reason, Blocker(own.reason, 0, 0.0))
            share = before.share + own.share * graph.multiply_adds / max(total, 1)
            blockers[own.reason] = Blocker(own.reason, before.ops + own.ops, share)
    hazards = tuple(hazard for graph in graphs for hazard in graph.hazards)
    return Screening(hazards, tuple(blockers.values()), total)
