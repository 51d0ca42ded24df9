"""The top option must be equal, and the calibrated probabilities close."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import msgspec
import numpy as np

from exportproof.arrays import Arrays
from exportproof.cases.case import Case
from exportproof.cases.reading import read_cases
from exportproof.judge.allowances import settled_argmax
from exportproof.judge.answers import Pair
from exportproof.locations import SAMPLES
from exportproof.parts import MAIN
from exportproof.records.fixtures import OutputRule
from exportproof.records.verdicts import Answer, Score
from exportproof.signature import Axis, nearest_size
from exportproof.sources.pretrained import read_json
from exportproof.tasks.decision.answers import Decided, Question, decide
from exportproof.tasks.decision.checkpoint import SETTINGS, load_encoder, load_model
from exportproof.tasks.decision.requests import SLOTTED, Request, read_case, right_options
from exportproof.tasks.protocol import Encoded, Extras, Run, Task
from exportproof.tasks.seeded import Sizes

if TYPE_CHECKING:
    from torch import Tensor, nn

WORKLOADS = ("short-question", "short-set", "long-set")  # among the built-in cases
PLAIN = {"type": "choice", "instructions": "Which?", "criteria": ["a"]}


class Decision(Task):
    outputs: ClassVar = {"logits": OutputRule(mask="marker_mask"), "act_logits": OutputRule()}
    metric = "accuracy"

    @functools.cached_property
    def default_length(self) -> int:  # type: ignore[override]
        # At any shorter length, a static artifact would cut states that laya reads whole.
        return read_json(self, SETTINGS).get("max_len", 512)

    @functools.cached_property
    def encoder(self) -> Any:
        return load_encoder(self.checkpoint, read_json(self, SETTINGS))

    def load(self) -> "nn.Module":
        return load_model(self.checkpoint)

    def cases(self) -> list[Case]:
        return read_cases(SAMPLES / "decisions.jsonl")

    def encode(self, case: Case, length: int | None) -> Encoded:
        return self.calls(case, length, Sizes())[0]

    def calls(self, case: Case, length: int | None, sizes: Sizes) -> list[Encoded]:
        whole = Request.of(case, self.encoder)
        ids, markers = sizes.declared("input_ids"), sizes.declared("marker_pos")
        rows = nearest_size(ids, 0, len(whole.rows))
        parts = [whole.part(start, rows) for start in range(0, len(whole.rows), rows)]
        calls = [
            part.encoded(
                rows,
                tokens=length or nearest_size(ids, 1, part.tokens),
                slots=nearest_size(markers, 1, part.options),
            )
            for part in parts
        ]
        if right := right_options(case):
            for call in calls:
                call.notes["right"] = right
        text = whole.text()
        calls[0].notes.update(text=text, token_ids=self.encoder.tok(text, verbose=False).input_ids)
        return calls

    def example(self, case: Case, length: int | None) -> Arrays:
        """One question a call, with a slot for every option that the length has room for."""
        request = Request.of(Case("example", "", fields={"questions": {"q": PLAIN}}), self.encoder)
        tokens = length or self.default_length
        return request.encoded(1, tokens, self.options.get("slots", tokens // 2)).inputs

    def dynamic_axes(self, inputs: Arrays) -> dict[str, dict[int, Axis]]:
        tokens = Axis("tokens", high=self.default_length)
        return {
            name: {0: Axis("questions")}
            | ({1: Axis("options") if name in SLOTTED else tokens} if array.ndim > 1 else {})
            for name, array in inputs.items()
        }

    def extras(self, case: Case, length: int | None, sizes: Sizes) -> Extras:
        def answer(run: Run) -> list[tuple[float, float]]:
            request = Request.of(case, self.encoder)
            encoded = request.encoded(len(request.rows), request.tokens, request.options)
            decided = decide(_questions(encoded.notes), run(encoded.inputs))
            return [(one.score, one.confidence) for one in decided]

        built_in = {case.name: case for case in self.cases()}
        # Under names that none of a user's cases has, as the timer finds them by name.
        workloads = {n: dataclasses.replace(built_in[n], name=f"built-in {n}") for n in WORKLOADS}
        return Extras(variations=_variations(case), workloads=workloads, end_to_end=answer)

    def reference(self, module: "nn.Module", inputs: Mapping[str, "Tensor"]) -> object:
        logits, act_logits = module(**inputs)
        return {"logits": logits, "act_logits": act_logits}

    def graphs(self, module: "nn.Module") -> Mapping[str, "nn.Module"]:
        from exportproof.sources.rewiring import Rewired
        from exportproof.tasks.decision.port import export_safe_forward

        return {MAIN: Rewired(module, export_safe_forward)}

    def compare(self, pair: Pair) -> Answer | None:
        if "questions" not in pair.notes:  # a stored reference has tensors alone
            return None
        questions = _questions(pair.notes)
        wanted, given = decide(questions, pair.reference), decide(questions, pair.port)
        compared = [_compare(*both, pair) for both in zip(wanted, given, strict=True)]
        problems = tuple(problem for answer in compared for problem in answer.problems)
        scored = [answer.scores for answer in compared if answer.scores]
        ours, theirs = (Score(sum(s[side].earned for s in scored), len(scored)) for side in (0, 1))
        # Where only accuracy is budgeted, a question with no right answer must keep its own.
        has_all = pair.gates.max_changed_answers is not None
        counted = [answer for answer in compared if answer.scores or has_all]
        return Answer(
            "; ".join(map(str, wanted)),
            "; ".join(map(str, given)),
            problems,
            self.summarise(compared)[0],
            scores=(ours, theirs) if scored else None,
            is_changed=any(answer.is_changed for answer in compared),
            changes=tuple(change for answer in counted for change in answer.changes),
        )

    def summarise(self, answers: Sequence[Answer]) -> tuple[dict[str, float], list[str]]:
        metrics, problems = super().summarise(answers)
        counts = [answer.metrics for answer in answers]
        for name in ("questions", "input_tokens"):
            metrics[name] = sum(count[name] for count in counts)
        equal = sum(count["top_options_equal"] * count["questions"] for count in counts)
        return metrics | {"top_options_equal": equal / metrics["questions"]}, problems


def _variations(case: Case) -> Iterator[Case]:
    """Other counts of rows, tokens and options, with padding in both kinds of mask."""
    state, questions = read_case(case)
    key = next(iter(questions))
    first = {key: questions[key]}
    others = {f"{key} ({n})": {**PLAIN, "criteria": list("abcdefg"[:n])} for n in (3, 7)}
    yield Case("no state", fields={"state": "", "questions": first})
    yield Case("uneven questions", fields={"state": state, "questions": first | others})


def _questions(notes: Mapping[str, Any]) -> list[Question]:
    return msgspec.convert(notes["questions"], list[Question])


def _compare(wanted: Decided, given: Decided, pair: Pair) -> Answer:
    question = wanted.question
    errors = {
        "probability": float(np.abs(wanted.probabilities - given.probabilities).max()),
        "action": abs(wanted.action - given.action),
        "confidence": abs(wanted.confidence - given.confidence),
        "answer_confidence": abs(wanted.answer_confidence - given.answer_confidence),
    }
    if question.type == "score":
        errors["score"] = abs(wanted.score - given.score)
    ours = int(wanted.logits.argmax())
    theirs = int(settled_argmax(wanted.logits, given.logits, pair.noise.get("logits"), pair.gates))

    problems = []
    if ours != theirs:
        problems.append(
            f'the top option of "{question.key}" is "{question.options[theirs]}", '
            f'where the reference has "{question.options[ours]}"'
        )
    changes, scores = tuple(problems), None
    options = [option.casefold() for option in question.options]
    if (right := pair.notes.get("right", {}).get(question.key)) in options:
        scores = Score(options[ours] == right, 1), Score(options[theirs] == right, 1)
    limit = pair.gates.max_probability_error
    for name, subject in (("probability", "a probability"), ("action", "the action probability")):
        if limit is not None and errors[name] > limit:
            problems.append(
                f'{subject} of "{question.key}" is off by {errors[name]:.3g} '
                f"(max_probability_error is {limit:g})"
            )
    metrics = {
        "questions": 1,
        "input_tokens": question.tokens,
        "top_options_equal": float(ours == theirs),
        **{f"max_{name}_error": error for name, error in errors.items()},
    }
    return Answer(
        str(wanted),
        str(given),
        tuple(problems),
        metrics,
        scores=scores,
        is_changed=ours != theirs,
        changes=changes,
    )
