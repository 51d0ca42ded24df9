"""`question-answering`: the span of the context that answers a question must be the same."""

import re
import string
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from exportproof.arrays import Array, Arrays
from exportproof.cases.case import Case
from exportproof.errors import ExportproofError
from exportproof.judge.allowances import settled_argmax
from exportproof.judge.answers import Pair
from exportproof.judge.metrics import softmax
from exportproof.records.fixtures import OutputRule
from exportproof.records.verdicts import Answer, Score
from exportproof.sources.pretrained import load_model
from exportproof.tasks.classification import first_difference, probability_check
from exportproof.tasks.fields import place, structured_field
from exportproof.tasks.protocol import Encoded
from exportproof.tasks.text import TextTask

if TYPE_CHECKING:
    from torch import nn

START, END = "start_logits", "end_logits"
LONGEST_ANSWER = 30  # tokens
NO_ANSWER = "no answer"


class QuestionAnswering(TextTask):
    outputs: ClassVar = {name: OutputRule(mask="attention_mask") for name in (START, END)}
    samples = "questions.jsonl"
    usual_length = 384
    metric = "span F1"

    def load(self) -> "nn.Module":
        return load_model(self, "AutoModelForQuestionAnswering")

    def encode(self, case: Case, length: int | None) -> Encoded:
        texts = self.pair_of(case, "question", "context")
        encoded, tokens = self.located(texts, length)
        context = [at for at, sequence in enumerate(tokens.sequence_ids) if sequence == 1]
        classifier = self.tokenizer.cls_token_id
        encoded.notes.update(
            context=texts[1],
            # The first is where the model points when the context has no answer.
            positions=[tokens.ids.index(classifier) if classifier in tokens.ids else 0, *context],
            offsets=[(0, 0), *(tokens.offsets[at] for at in context)],
            answers=_true_answers(case),
        )
        return encoded

    def compare(self, pair: Pair) -> Answer | None:
        sides = pair.reference, pair.port
        if not all(n in pair.port and pair.port[n].shape == a.shape for n, a in sides[0].items()):
            return None  # an ignored output may be absent, and half a span is no answer
        positions, offsets = pair.notes["positions"], pair.notes["offsets"]
        ours, theirs = (_logits(side, positions) for side in sides)
        starts, ends = _spans(len(positions))
        scores = [logits[0][:, starts] + logits[1][:, ends] for logits in (ours, theirs)]
        noise = pair.noise.get(START, 0.0) + pair.noise.get(END, 0.0)
        tops = scores[0].argmax(-1), settled_argmax(scores[0], scores[1], noise, pair.gates)
        places = [[(offsets[starts[n]][0], offsets[ends[n]][1]) for n in top] for top in tops]
        wanted, given = (side[first_difference(*places)] for side in places)

        texts = [pair.notes["context"][start:end].strip() for start, end in (wanted, given)]
        reference, port = (
            f'"{text}" (at {start})' if text else NO_ANSWER
            for text, (start, _) in zip(texts, (wanted, given), strict=True)
        )
        change = f"the answer is {port}, where the reference has {reference}"
        changes = () if reference == port else (change,)
        metrics, problems = probability_check(softmax(ours), softmax(theirs), pair.gates)
        truths = pair.notes["answers"]
        return Answer(
            reference,
            port,
            (*changes, *problems),
            metrics | {"spans_equal": float(reference == port)},
            label=None if truths is None else truths[0] or NO_ANSWER,
            scores=None if truths is None else (_f1(texts[0], truths), _f1(texts[1], truths)),
            is_changed=reference != port,
            changes=changes,
        )


def _logits(outputs: Arrays, positions: Sequence[int]) -> Array:
    """Those of the start and of the end, as [2, batch, positions]."""
    return np.stack([outputs[name][:, positions] for name in (START, END)]).astype(np.float64)


def _spans(count: int) -> tuple[Array, Array]:
    """The start and the end of each possible answer. Position 0 stands alone, for no answer."""
    starts, extents = np.indices((count, LONGEST_ANSWER)).reshape(2, -1)
    ends = starts + extents
    possible = (ends < count) & ((starts > 0) | (ends == 0))
    return starts[possible], ends[possible]


def _true_answers(case: Case) -> list[str] | None:
    """Each right answer. One that is empty says that the context has none."""
    answers: Any = structured_field(case, "answers")
    if answers in (None, ""):
        return None if case.label is None else [case.label]
    answers = answers.get("text") if isinstance(answers, dict) else answers
    listed = answers if isinstance(answers, list) else [answers]
    texts = [answer.get("text") if isinstance(answer, dict) else answer for answer in listed]
    if not all(isinstance(text, str | int | float) for text in texts):
        raise ExportproofError(
            f'{place(case)}: `answers` must be a list of texts, or {{"text": […]}} as in SQuAD.'
        )
    return list(map(str, texts)) or [""]


def _f1(answer: str, truths: Sequence[str]) -> Score:
    """The overlap in words with the nearest right answer, as SQuAD defines it."""

    def overlap(ours: Counter[str], theirs: Counter[str]) -> float:
        total = ours.total() + theirs.total()
        return 2 * (ours & theirs).total() / total if total else 1.0

    return Score(max(overlap(_words(answer), _words(truth)) for truth in truths), 1)


def _words(text: str) -> Counter[str]:
    bare = text.lower().translate(str.maketrans("", "", string.punctuation))
    return Counter(re.sub(r"\b(an?|the)\b", " ", bare).split())
