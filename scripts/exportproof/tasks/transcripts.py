"""Word error rates, for the tasks on speech."""

import re
from collections.abc import Sequence

from exportproof.judge.answers import Pair
from exportproof.records.verdicts import Answer


def words(text: str) -> list[str]:
    return re.sub(r"[^\w']+", " ", text.casefold()).split()


def error_rate(right: str, transcript: str) -> float:
    import jiwer

    return float(jiwer.wer(" ".join(words(right)), " ".join(words(transcript))))


def against_label(pair: Pair, reference: str, port: str) -> dict[str, float]:
    """A label transcribes the whole clip, so it says nothing of one that was cut."""
    label = pair.label or ""
    if not (words(label) and pair.notes.get("whole", True)):
        return {}
    rates = {"wer": error_rate(label, port), "reference_wer": error_rate(label, reference)}
    return {"label_words": len(words(label))} | rates


def over_all_labels(answers: Sequence[Answer]) -> dict[str, float]:
    """The rates with every word counted once, rather than every clip."""
    if not (labelled := [answer.metrics for answer in answers if "wer" in answer.metrics]):
        return {}
    count = sum(case["label_words"] for case in labelled)
    return {"label_words": count} | {
        name: sum(case[name] * case["label_words"] for case in labelled) / count
        for name in ("wer", "reference_wer")
    }
