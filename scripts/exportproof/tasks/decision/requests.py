"""A case as laya takes it, and the tensors that laya makes of it."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from exportproof.cases.case import Case
from exportproof.errors import ExportproofError, MisfitError
from exportproof.tasks.decision.answers import Question
from exportproof.tasks.fields import field, place, structured_field
from exportproof.tasks.protocol import Encoded

SLOTTED = ("marker_pos", "marker_mask")
INPUTS = ("input_ids", "attention_mask", *SLOTTED, "qtype", "position_ids", "option_ids")


@dataclass(frozen=True)
class Request:
    """A state and its questions, tokenised by laya: one row of the batch for each question."""

    encoder: Any
    state: Any
    questions: dict[str, Any]  # in laya's inner form
    rows: list[dict[str, Any]]

    @classmethod
    def of(cls, case: Case, encoder: Any) -> "Request":
        state, written = read_case(case)
        if not written:
            raise MisfitError("it has no questions, which laya answers without running the model")
        try:
            for key, question in written.items():
                encoder._check_question(key, question)
            questions = {key: encoder._to_internal(question) for key, question in written.items()}
            rows = encoder._encode_state(state, list(questions), questions)
        except ValueError as error:
            raise ExportproofError(f"{place(case)}: {error}.") from None
        return cls(encoder, state, questions, rows)

    @property
    def tokens(self) -> int:
        return max(len(row["ids"]) for row in self.rows)

    @property
    def options(self) -> int:
        return max(len(row["markers"]) for row in self.rows)

    def part(self, start: int, count: int) -> "Request":
        questions = dict(list(self.questions.items())[start : start + count])
        return dataclasses.replace(self, questions=questions, rows=self.rows[start : start + count])

    def encoded(self, rows: int, tokens: int, slots: int) -> Encoded:
        """Cut as laya cuts, and padded. Spare rows repeat the questions."""
        from laya.common import collate_items

        if self.options > slots:
            raise MisfitError(f"it has {self.options} options, and the artifact {slots} slots")
        kept = self._cut_to(tokens)
        pad_id = self.encoder.tok.pad_token_id
        batch = collate_items([[kept[row % len(kept)] for row in range(rows)]], pad_id)
        inputs = {name: batch[name].numpy() for name in INPUTS if name in batch}
        for name, array in inputs.items():
            if array.ndim == 2:
                spare = (slots if name in SLOTTED else tokens) - array.shape[1]
                fill = pad_id if name == "input_ids" else 0
                inputs[name] = np.pad(array, ((0, 0), (0, spare)), constant_values=fill)
        questions = [
            self._question(key, row) for key, row in zip(self.questions, kept, strict=True)
        ]
        return Encoded(inputs, self._loss(kept), {"questions": msgspec.to_builtins(questions)})

    def text(self) -> str:
        """All that the tokenizer sees, on which a port's own tokenizer can be tried."""
        from laya.common import render_options, serialize_state

        asked = (text for q in self.questions.values() for text in (q["ins"], *render_options(q)))
        return " ".join([serialize_state(self.state), *asked])

    def _cut_to(self, tokens: int) -> list[dict[str, Any]]:
        if self.tokens <= tokens:
            return self.rows
        try:
            return self.encoder._encode_state(
                self.state, list(self.questions), self.questions, max_len=tokens
            )
        except ValueError:
            raise MisfitError(f"its options alone need more than {tokens} tokens") from None

    def _loss(self, kept: list[dict[str, Any]]) -> str | None:
        counts = min((row["state_stats"] for row in kept), key=lambda s: s["state_tokens_used"])
        if counts["truncated"]:
            return (
                f"state cut from {counts['state_tokens']} to {counts['state_tokens_used']} tokens"
            )
        tokens = max(len(row["ids"]) for row in kept)
        return f"cut from {self.tokens} to {tokens} tokens" if tokens < self.tokens else None

    def _question(self, key: str, row: dict[str, Any]) -> Question:
        from laya.common import clamp_temperature, temp_bucket

        question, settings, count = self.questions[key], self.encoder.cfg, len(row["markers"])
        options = {"choice": question["crit"], "score": range(count), "noul": ("false", "true")}
        by_type = settings.get("temperature", [1.0] * 3)[row["qtype"]]
        by_count = settings.get("temperature_by_options", {})
        return Question(
            key=key,
            type=question["t"],
            options=tuple(map(str, options[question["t"]])),
            order=tuple(question.get("option_order", range(count))),
            temperature=clamp_temperature(by_count.get(temp_bucket(row["qtype"], count), by_type)),
            tokens=len(row["ids"]),
        )


def right_options(case: Case) -> dict[str, str]:
    """By question and in lower case: its `answers`, or the `label` of its only question."""
    keys, answers = list(read_case(case)[1]), structured_field(case, "answers")
    if not isinstance(answers, dict):
        answers = {keys[0]: case.label} if len(keys) == 1 and case.label is not None else {}
    return {key: str(answers[key]).strip().casefold() for key in keys if key in answers}


def read_case(case: Case) -> tuple[Any, dict[str, Any]]:
    """Its state and its questions."""
    state, questions = field(case, "state"), structured_field(case, "questions")
    state = case.text if state is None else state
    if not isinstance(state, str | dict | list):
        raise ExportproofError(
            f"{place(case)} needs a `state`: a text, an object, or a list of messages."
        )
    if not isinstance(questions, dict):
        raise ExportproofError(
            f"{place(case)} needs `questions`: an object that has each question under its key."
        )
    return state, questions
