"""Tasks: cases to tensors, and outputs to answers. These names are the package's public API."""

from exportproof.cases.case import Case
from exportproof.judge.answers import Pair
from exportproof.records.fixtures import OutputRule
from exportproof.records.verdicts import Answer, Score
from exportproof.signature import Axis
from exportproof.tasks.protocol import Encoded, Task

__all__ = ["Answer", "Axis", "Case", "Encoded", "OutputRule", "Pair", "Score", "Task"]
