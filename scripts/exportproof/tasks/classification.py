"""What the tasks that pick a label share: the top label, and the error in probabilities."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from exportproof.arrays import Array
from exportproof.judge.answers import Pair
from exportproof.judge.metrics import sigmoid, softmax
from exportproof.records.fixtures import OutputRule
from exportproof.records.verdicts import Answer, Gates, Score
from exportproof.sources.pretrained import read_json
from exportproof.tasks.protocol import Task


class Classification(Task):
    """A task whose answer is the top label of its logits."""

    outputs: ClassVar = {"logits": OutputRule(argmax=True)}
    metric = "accuracy"

    def notes(self) -> dict[str, Any]:
        config = read_json(self, "config.json")
        independent = config.get("problem_type") == "multi_label_classification"
        return {"labels": config.get("id2label", {}), "independent": independent}

    def compare(self, pair: Pair) -> Answer:
        return compare_labels(pair)


def logit_rows(pair: Pair) -> tuple[Array, Array]:
    """The reference's and the port's logits, a row for each answer."""
    name = pair.named("logits")
    reference, port = np.atleast_1d(pair.reference[name], pair.port[name])
    return reference.reshape(-1, reference.shape[-1]), port.reshape(-1, port.shape[-1])


def compare_labels(pair: Pair) -> Answer:
    logits = logit_rows(pair)
    count = logits[0].shape[-1]
    squash = sigmoid if pair.notes.get("independent") or count == 1 else softmax
    ours, theirs = map(squash, logits)
    metrics, problems = probability_check(ours, theirs, pair.gates)
    if count == 1:  # a reranker's or a regression's score, which has no label to pick
        shown = (f"{values[0, 0]:.4g}" for values in logits)
        return Answer(next(shown), next(shown), tuple(problems), metrics)

    tops = [top.reshape(-1) for top in pair.top(pair.named("logits"))]
    row = int(np.argmax(tops[0] != tops[1]))
    wanted, given = (int(top[row]) for top in tops)
    names = [class_name(index, pair.notes) for index in (wanted, given)]
    change = f'the top label is "{names[1]}", where the reference has "{names[0]}"'
    changes, scores = () if wanted == given else (change,), None
    metrics["labels_equal"] = float(wanted == given)
    if right := labelled_classes(pair, count):
        metrics["accuracy"] = float(given in right)
        metrics["reference_accuracy"] = float(wanted in right)
        scores = Score(wanted in right, 1), Score(given in right, 1)
    return Answer(
        f"{names[0]} ({ours[row, wanted]:.3f})",
        f"{names[1]} ({theirs[row, given]:.3f})",
        (*changes, *problems),
        metrics,
        scores=scores,
        is_changed=wanted != given,
        changes=changes,
    )


def probability_check(
    reference: Array, port: Array, gates: Gates
) -> tuple[dict[str, float], list[str]]:
    """The largest error as a metric, and as a problem if it is over the limit."""
    error, limit = float(np.abs(reference - port).max(initial=0)), gates.max_probability_error
    problem = f"a probability is off by {error:.3g} (max_probability_error is {limit or 0:g})"
    return {"max_probability_error": error}, [problem] * (limit is not None and error > limit)


def first_difference(reference: Sequence[object], port: Sequence[object]) -> int:
    """The row of a batch to show: the first with another answer, or else the first of all."""
    return next((row for row, wanted in enumerate(reference) if wanted != port[row]), 0)


def class_name(index: int, notes: Mapping[str, Any]) -> str:
    return str(notes.get("labels", {}).get(str(index), index))


def labelled_classes(pair: Pair, count: int) -> set[int]:
    """The classes that a case's label names: by name, by a synonym, or else by number.

    A label that names none says nothing of accuracy, and must not pass for a wrong answer.
    """
    if pair.label is None:
        return set()
    label = _plain(pair.label)
    names = [str(pair.notes.get("labels", {}).get(str(index), "")) for index in range(count)]
    return (
        {index for index, name in enumerate(names) if label == _plain(name)}
        or {index for index, name in enumerate(names) if label in map(_plain, name.split(","))}
        or {index for index in range(count) if label == str(index)}
    )


def _plain(label: str) -> str:
    """A label as it is compared. pandas writes class 1 as 1.0 once any label is missing."""
    whole, _, fraction = label.strip().partition(".")
    if whole.lstrip("-").isdigit() and not fraction.strip("0"):
        return whole
    return label.strip().casefold()
