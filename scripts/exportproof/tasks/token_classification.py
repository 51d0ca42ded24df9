"""`token-classification`: the entities must be equal, and the probabilities close."""

import dataclasses
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from exportproof.cases.case import Case
from exportproof.cases.entries import quoted
from exportproof.errors import ExportproofError
from exportproof.judge.answers import Pair
from exportproof.judge.metrics import softmax
from exportproof.records.fixtures import OutputRule
from exportproof.records.verdicts import Answer, Score
from exportproof.sources.pretrained import load_model
from exportproof.tasks.classification import class_name, first_difference, probability_check
from exportproof.tasks.fields import place, structured_field
from exportproof.tasks.protocol import Encoded
from exportproof.tasks.text import TextTask

if TYPE_CHECKING:
    from torch import nn

OUTSIDE = "O"
OPENING, CLOSING, INSIDE = ("B", "S", "U"), ("E", "L", "S", "U"), "I"


class Word(NamedTuple):
    start: int  # in the text
    end: int
    token: int | None  # its first, whose tag is the word's. None where the model never gets it


class Entity(NamedTuple):
    first: int  # word
    last: int
    kind: str


class TokenClassification(TextTask):
    outputs: ClassVar = {"logits": OutputRule(mask="attention_mask", argmax=True)}
    samples = "entities.jsonl"
    metric = "entity F1"

    def load(self) -> "nn.Module":
        return load_model(self, "AutoModelForTokenClassification")

    def notes(self) -> dict[str, Any]:
        return {"labels": {str(index): tag for index, tag in self.config.id2label.items()}}

    def encode(self, case: Case, length: int | None) -> Encoded:
        given = _listed(case, "tokens")
        if given is not None:
            given = list(map(str, given))
            case = dataclasses.replace(case, text=" ".join(given))
        encoded, tokens = self.located([self.text_of(case)], length)
        words = _own_words(tokens) if given is None else _given_words(given, tokens)
        encoded.notes["words"] = words
        if (tags := self._true_tags(case, given)) is None:
            return encoded
        encoded.notes["tags"] = tags
        known = {_parts(tag)[1] for tag in (OUTSIDE, *self.config.id2label.values())}
        if strange := sorted({_parts(tag)[1] for tag in tags} - known):
            remark = f"The model has no tag for {quoted(strange[:1])}, so both sides miss those."
            return dataclasses.replace(encoded, remark=remark)
        return encoded

    def _true_tags(self, case: Case, words: Sequence[str] | None) -> list[str] | None:
        if (tags := _listed(case, "ner_tags")) is None:
            return None
        if words is None or len(tags) != len(words):
            raise ExportproofError(
                f"{place(case)} has {len(tags)} `ner_tags` for {len(words or ())} `tokens`. Give "
                "each word its tag."
            )
        names = self.notes()["labels"]
        for tag in map(str, tags):
            if tag not in (*names, *names.values()) and tag.lstrip("-").isdigit():
                raise ExportproofError(
                    f"{place(case)} has the tag {tag}, and the model's are 0 to {len(names) - 1}. "
                    'Give the tags by name, as in "B-PER".'
                )
        return [tag if tag in names.values() else names.get(tag, tag) for tag in map(str, tags)]

    def compare(self, pair: Pair) -> Answer:
        output = pair.named("logits")
        words = [Word(*word) for word in pair.notes["words"]]

        def found(classes: Sequence[int]) -> list[Entity]:
            tokens = (word.token for word in words)
            return entities(
                [OUTSIDE if at is None else class_name(classes[at], pair.notes) for at in tokens]
            )

        def shown(some: Collection[Entity]) -> str:
            text = pair.notes["text"]
            named = (f'{e.kind} "{text[words[e.first].start : words[e.last].end]}"' for e in some)
            return ", ".join(named) or "no entity"

        sides = [list(map(found, top.tolist())) for top in pair.top(output)]
        wanted, given = (side[first_difference(*sides)] for side in sides)
        tagged = np.array([word.token for word in words if word.token is not None], int)
        ours, theirs = (softmax(side[output][:, tagged]) for side in (pair.reference, pair.port))
        metrics, problems = probability_check(ours, theirs, pair.gates)
        extra, lost = sorted({*given} - {*wanted}), sorted({*wanted} - {*given})
        change = f"the port finds {shown(extra)}, where the reference finds {shown(lost)}"
        changes = () if wanted == given else (change,)
        truth = entities(pair.notes["tags"]) if "tags" in pair.notes else None
        return Answer(
            shown(wanted),
            shown(given),
            (*changes, *problems),
            metrics | {"entities_equal": float(wanted == given)},
            label=None if truth is None else shown(truth),
            scores=None if truth is None else (_f1(wanted, truth), _f1(given, truth)),
            is_changed=wanted != given,
            changes=changes,
        )


def entities(tags: Sequence[str]) -> list[Entity]:
    """The entities of BIO, BIOES or BILOU tags. Like tags with no prefix run together."""
    found: list[Entity] = []
    open_kind = ""
    for index, (prefix, kind) in enumerate(map(_parts, tags)):
        if kind and kind == open_kind and prefix not in OPENING:
            found[-1] = found[-1]._replace(last=index)
        elif kind:
            found.append(Entity(index, index, kind))
        open_kind = "" if prefix in CLOSING else kind
    return found


def _parts(tag: str) -> tuple[str, str]:
    """A tag's prefix, and its kind of entity, which is empty outside any."""
    prefix, _, kind = tag.partition("-")
    if kind and prefix in (*OPENING, *CLOSING, INSIDE):
        return prefix, kind
    return INSIDE, "" if tag == OUTSIDE else tag


def _f1(found: Collection[Entity], truth: Collection[Entity]) -> Score:
    return Score(2 * len({*found} & {*truth}), len(found) + len(truth))


def _listed(case: Case, key: str) -> list[Any] | None:
    value = structured_field(case, key)
    if value is None or isinstance(value, list):
        return value
    return str(value).split() or None


def _own_words(tokens: Any) -> list[Word]:
    """The words as the tokenizer splits the text."""
    words: dict[int, Word] = {}
    for at, (word, (start, end)) in enumerate(zip(tokens.word_ids, tokens.offsets, strict=True)):
        if word is not None:
            words[word] = words.get(word, Word(start, end, at))._replace(end=end)
    return list(words.values())


def _given_words(given: Sequence[str], tokens: Any) -> list[Word]:
    """The case's own words, in a text that has a space between each two."""
    words, start = [], 0
    for word in given:
        covering = (tokens.char_to_token(at) for at in range(start, start + len(word)))
        first = next((token for token in covering if token is not None), None)
        words.append(Word(start, start + len(word), first))
        start += len(word) + 1
    return words
