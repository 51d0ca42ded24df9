"""Word error rates, for the tasks on speech."""

import dataclasses
import re
from collections.abc import Sequence

from exportproof.judge.answers import Pair
from exportproof.records.verdicts import Answer, Score


def words(text: str) -> list[str]:
    return re.sub(r"[^\w']+", " ", text.casefold()).split()


def error_rate(right: str, transcript: str) -> float:
    import jiwer

    return float(jiwer.wer(" ".join(words(right)), " ".join(words(transcript))))


def against_label(pair: Pair, answer: Answer) -> Answer:
    """A label transcribes the whole clip, so it says nothing of one that was cut."""
    label = pair.label or ""
    if not (words(label) and pair.notes.get("whole", True)):
        return answer
    count = len(words(label))
    ours, theirs = error_rate(label, answer.reference), error_rate(label, answer.port)
    return dataclasses.replace(
        answer,
        metrics=answer.metrics | {"label_words": count, "wer": theirs, "reference_wer": ours},
        scores=(Score(round(ours * count), count), Score(round(theirs * count), count)),
    )


def over_all_labels(answers: Sequence[Answer]) -> dict[str, float]:
    """The rates with every word counted once, rather than every clip."""
    if not (labelled := [answer.metrics for answer in answers if "wer" in answer.metrics]):
        return {}
    count = sum(case["label_words"] for case in labelled)
    return {"label_words": count} | {
        name: sum(case[name] * case["label_words"] for case in labelled) / count
        for name in ("wer", "reference_wer")
    }
