"""What a diagnosis looks inside: one call of one graph, and the same call of the source."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from exportproof.arrays import Array
from exportproof.diagnose.symptom import Symptom
from exportproof.workers.launcher import Launcher

SourceCall = Callable[[], dict[str, Array]]  # it gives the same outputs whenever it is made


@dataclass(frozen=True)
class Subject:
    row: Launcher
    file: Path  # the graph's inputs
    source: SourceCall
    symptom: Symptom
