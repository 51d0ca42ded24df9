"""The half of a task that the judge knows: from two sets of outputs to two answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from exportproof.arrays import Array, Arrays
from exportproof.judge.allowances import settled_argmax
from exportproof.records.verdicts import Answer, Gates


@dataclass(frozen=True)
class Pair:
    """The reference's and the port's outputs for one case: of equal shapes, and with no NaN.

    They can be empty, or hold an infinity that both have.
    """

    inputs: Arrays
    reference: Arrays
    port: Arrays
    label: str | None
    notes: Mapping[str, Any]  # the task's `notes()` and the case's, merged
    gates: Gates
    noise: Mapping[str, float]
    case: str = ""  # its name

    def named(self, output: str) -> str:
        """That output's name, or else the first's: a source may call its only one anything."""
        return output if output in self.reference else next(iter(self.reference))

    def top(self, output: str) -> tuple[Array, Array]:
        """Both argmaxes over the last axis. Where the reference is a near tie, they are equal."""
        reference = self.reference[output]
        port = settled_argmax(reference, self.port[output], self.noise.get(output), self.gates)
        return reference.argmax(-1), port


class AnswerCheck:
    """A check beyond the numeric gates. This one has none; `tasks.Task` inherits its methods."""

    metric: ClassVar[str] = "score"  # what its answers' `scores` add up to, such as "accuracy"
    lower_is_better: ClassVar[bool] = False

    def compare(self, pair: Pair) -> Answer | None:
        """The task's own check of one case. The numeric gates apply whatever it says."""
        return None

    def together(self, answers: Sequence[Answer]) -> Sequence[Answer]:
        """Each case's answer again, where that depends on the others, as a rank does."""
        return answers

    def summarise(self, answers: Sequence[Answer]) -> tuple[dict[str, float], list[str]]:
        """Metrics over all cases, and sentences that fail the row.

        By default, metrics named `max_…` or `min_…` give their extreme, and others their mean.
        """
        metrics = {}
        for name in dict.fromkeys(name for answer in answers for name in answer.metrics):
            values = [answer.metrics[name] for answer in answers if name in answer.metrics]
            extreme = {"max_": max(values), "min_": min(values)}.get(name[:4])
            metrics[name] = sum(values) / len(values) if extreme is None else extreme
        return metrics, []

    def shared(self, reference: Arrays, port: Arrays) -> tuple[Arrays, Arrays]:
        """The reference's outputs that this port owes, and the port's under the same names."""
        return reference, port
