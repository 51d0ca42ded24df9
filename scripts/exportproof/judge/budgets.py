"""The answers of all the cases together: their quality, and the two gates that are budgets."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from exportproof.errors import ExportproofError
from exportproof.judge import intervals
from exportproof.judge.answers import AnswerCheck
from exportproof.records.verdicts import (
    Answer,
    Breach,
    Decider,
    Gates,
    Quality,
    SampleResult,
    Score,
)

ROUNDING = 1e-12  # 2 cases of 200 are within a budget of 0.01
NO_ANSWERS = (
    "`{gate}` can have no effect, as this model's task has no answers that are either the same or "
    "changed. Remove the gate, or name a `task` that has them."
)
NO_LABELS = (
    "`max_accuracy_drop` can have no effect, as no case has a label that the task could score. A "
    "label must name one of the model's answers, and a clip that was cut has none. Give the cases "
    "labels, or use `max_changed_answers`, which needs none."
)


def is_counted(answer: Answer | None, gates: Gates) -> bool:
    """Whether a budget would count a change in this answer. Only then may it excuse one."""
    if answer is None:
        return False
    as_changed = gates.max_changed_answers is not None and answer.is_changed is not None
    return as_changed or (gates.max_accuracy_drop is not None and answer.scores is not None)


def settled(answer: Answer, gates: Gates) -> Answer:
    """Where a budget counts its change, it is without the problems that say only that."""
    answer = _in_plain_types(answer)
    changes = answer.changes if answer.is_changed and is_counted(answer, gates) else ()
    problems = tuple(problem for problem in answer.problems if problem not in changes)
    return dataclasses.replace(answer, problems=problems)


def _in_plain_types(answer: Answer) -> Answer:
    """As it can be stored and added up: a task may give numpy's numbers, or a NaN."""
    scores = None
    if answer.scores:
        ours, theirs = (Score(float(s.earned), float(s.possible)) for s in answer.scores)
        if not all(math.isfinite(s.earned + s.possible) for s in (ours, theirs)):
            raise ExportproofError(f"The task gave a score that is not finite: {ours}, {theirs}.")
        scores = ours, theirs
    is_changed = None if answer.is_changed is None else bool(answer.is_changed)
    return dataclasses.replace(answer, scores=scores, is_changed=is_changed)


@dataclass(frozen=True)
class Spending:
    """How much of one budget a port uses."""

    gate: str
    breach: Breach
    ci95: intervals.Interval
    finding: str  # the start of a sentence
    blamed: str | None  # the first case that uses some

    def is_over(self, value: float | None) -> bool:
        return value is None or value > self.breach.limit + ROUNDING


class AllAnswers:
    """It has no figures if a case could not be compared, as they would leave out the worst."""

    def __init__(self, cases: Sequence[SampleResult], gates: Gates, task: AnswerCheck):
        self.gates, self.task = gates, task
        self.is_whole = bool(cases) and all(case.answer or not case.problems for case in cases)
        answers = {case.name: case.answer for case in cases if case.answer and self.is_whole}
        self.told = {n: a.is_changed for n, a in answers.items() if a.is_changed is not None}
        self.scores = {name: answer.scores for name, answer in answers.items() if answer.scores}
        labelled = (case.answer for case in cases if case.answer and not case.cut)
        self.unscored = [
            answer.label
            for answer in labelled
            if answer.label and not answer.scores and answer.is_changed is not None
        ]
        self.gains: dict[str, float] = {}
        self.quality = self._quality()

    def metrics(self) -> dict[str, float]:
        return {"changed_answers": sum(self.told.values()) / len(self.told)} if self.told else {}

    def misses(self) -> Iterator[tuple[Decider, str]]:
        for spent in self._spendings():
            if spent.is_over(spent.breach.value):
                decider = Decider("case", spent.blamed or "", breach=spent.breach, is_overall=True)
                yield decider, f"{spent.finding} ({spent.gate} is {spent.breach.limit:g})."

    def warnings(self, skipped: int) -> Iterator[str]:
        spendings = list(self._spendings())
        for spent in spendings:
            low, high = spent.ci95
            if spent.is_over(high) and not spent.is_over(low):
                yield (
                    f"The 95% interval is too wide to tell whether {spent.gate} "
                    f"({spent.breach.limit:g}) holds beyond these cases: the "
                    f"{spent.breach.measure} may be from {low:.2g} to {high:.2g}. Give more cases."
                )
        if self.unscored:
            yield (
                f'Labels that the task could not score, such as "{self.unscored[0][:60]}", are in '
                f"no figure ({len(self.unscored):,}). A label must name one of the model's answers."
            )
        if spendings and skipped:
            yield f"The budget says nothing of the cases that were skipped ({skipped:,})."
        if spendings and "min_agreement" in self.gates.written:
            yield "The budget takes the place of `min_agreement` for the argmaxes of each case."

    def _quality(self) -> Quality | None:
        reference, port = ([pair[side] for pair in self.scores.values()] for side in (0, 1))
        if not all(sum(score.possible for score in side) > 0 for side in (reference, port)):
            return None
        ours, theirs = intervals.ratio(reference), intervals.ratio(port)
        sign = -1 if self.task.lower_is_better else 1
        self.gains = {
            name: sign * (b.earned - a.earned - ours * (b.possible - a.possible))
            for name, (a, b) in self.scores.items()
        }
        return Quality(
            metric=self.task.metric,
            reference=ours,
            port=theirs,
            change=theirs - ours,
            ci95=intervals.of_change(reference, port),
            gained=sum(gain > ROUNDING for gain in self.gains.values()),
            lost=sum(gain < -ROUNDING for gain in self.gains.values()),
            cases=len(self.scores),
            lower_is_better=self.task.lower_is_better,
        )

    def _spendings(self) -> Iterator[Spending]:
        if not self.is_whole:  # a case has failed the row already
            return
        if self.gates.max_accuracy_drop is not None:
            yield self._on_quality(self.gates.max_accuracy_drop)
        if self.gates.max_changed_answers is not None:
            yield self._on_changes(self.gates.max_changed_answers)

    def _on_quality(self, limit: float) -> Spending:
        gate, found = "max_accuracy_drop", self.quality
        if found is None:
            raise ExportproofError(NO_LABELS if self.told else NO_ANSWERS.format(gate=gate))
        low, high = sorted(map(found.as_drop, found.ci95))
        drop, word = found.as_drop(found.change), "rise" if found.lower_is_better else "drop"
        finding = (
            f"Over {found.cases:,} labelled cases, {found.title} goes from {found.reference:.4g} "
            f"to {found.port:.4g}, a {word} of {drop:.3g}, with {found.lost:,} lost and "
            f"{found.gained:,} gained"
        )
        blamed = next((name for name, gain in self.gains.items() if gain < 0), None)
        breach = Breach(f"{word} in {found.title}", drop, limit)
        return Spending(gate, breach, (low, high), finding, blamed)

    def _on_changes(self, limit: float) -> Spending:
        gate, count, total = "max_changed_answers", sum(self.told.values()), len(self.told)
        if not total:
            raise ExportproofError(NO_ANSWERS.format(gate=gate))
        finding = (
            f"The answer changes in {count:,} of {total:,} cases, a share of {count / total:.3g}"
        )
        blamed = next((name for name, is_changed in self.told.items() if is_changed), None)
        breach = Breach("share of changed answers", count / total, limit)
        return Spending(gate, breach, intervals.of_share(count, total), finding, blamed)
