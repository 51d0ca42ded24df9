"""From logits to calibrated answers, as laya's `predict` gives them but without its rounding."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from exportproof.arrays import Array, Arrays
from exportproof.judge.metrics import softmax


@dataclass(frozen=True)
class Question:
    """What it takes to read one row of the outputs."""

    key: str
    type: Literal["choice", "score", "noul"]
    options: tuple[str, ...]  # as the user wrote them
    order: tuple[int, ...]  # the option in each slot
    temperature: float
    tokens: int


@dataclass(frozen=True)
class Decided:
    """One question's answer."""

    question: Question
    logits: Array  # in the order of the options
    probabilities: Array
    action: float  # the probability of acting, rather than handing over

    @property
    def score(self) -> float:
        """The expected level. For `noul`, that is the probability of "true"."""
        return float(self.probabilities @ np.arange(len(self.probabilities)))

    @property
    def answer_confidence(self) -> float:
        return float(self.probabilities.max())

    @property
    def confidence(self) -> float:
        if self.question.type == "noul" or len(self.probabilities) == 1:
            return self.answer_confidence
        likely = self.probabilities[self.probabilities > 0]
        return max(0.0, 1 + float(likely @ np.log(likely)) / math.log(len(self.probabilities)))

    def __str__(self) -> str:
        top = self.question.options[int(self.logits.argmax())]
        score = f", score {self.score:.4f}" if self.question.type == "score" else ""
        return (
            f"{self.question.key}: {top} ({self.answer_confidence:.4f}{score}, "
            f"confidence {self.confidence:.4f}, act {self.action:.4f})"
        )


def decide(questions: Sequence[Question], outputs: Arrays) -> list[Decided]:
    """Rows beyond the questions, and slots beyond their options, are padding."""
    decided = []
    for row, question in enumerate(questions):
        logits = outputs["logits"][row, np.argsort(question.order)].astype(np.float64)
        action = float(softmax(outputs["act_logits"][row])[0])
        decided.append(Decided(question, logits, softmax(logits / question.temperature), action))
    return decided
