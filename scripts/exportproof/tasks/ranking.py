"""`ranking`: the passages of each query must come in the same order.

Each pair of a query and a passage is a case and a call, so a port of any batch size can be checked.
"""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from exportproof.arrays import Array
from exportproof.cases.case import Case
from exportproof.cases.entries import excerpt, plain_key
from exportproof.cases.selection import A_SAMPLE
from exportproof.errors import ExportproofError
from exportproof.judge.allowances import tie_width
from exportproof.judge.answers import Pair
from exportproof.judge.metrics import sigmoid
from exportproof.records.fixtures import OutputRule
from exportproof.records.verdicts import NOT_CHECKED, Answer, Score
from exportproof.tasks.classification import logit_rows, probability_check
from exportproof.tasks.fields import place, structured_field
from exportproof.tasks.protocol import Encoded
from exportproof.tasks.text import SequenceTask

SHOWN = 5  # passages of an order
LISTS = ("passages", "labels")


@dataclass(frozen=True, kw_only=True)
class Scored(Answer):
    """One pair, until the others of its query are known."""

    query: str
    passage: str
    values: tuple[float, float]  # the reference's score, and the port's
    tie: float  # how much lower another passage's score may be, and still tie with this one
    relevance: float | None


class Ranking(SequenceTask):
    outputs: ClassVar = {"logits": OutputRule()}
    samples = "queries.jsonl"
    metric = "MRR"

    def cases(self) -> list[Case]:
        return [pair for case in super().cases() for pair in self.unpacked(case)]

    def unpacked(self, case: Case) -> list[Case]:
        if (listed := _passages(case)) is None:
            if any(warning.startswith(A_SAMPLE) for warning in case.warnings):
                raise ExportproofError(
                    "`sample` draws rows, and would part the passages of a query. Give each query "
                    "one row, with a list of `passages`, or remove `sample`."
                )
            return [case]
        rest = {k: v for k, v in case.fields.items() if plain_key(k) not in LISTS}
        return [
            dataclasses.replace(
                case,
                name=f"{case.name} (passage {number})" if number > 1 else case.name,
                label=None if label is None else str(label),
                fields={**rest, "text_pair": passage},
            )
            for number, (passage, label) in enumerate(listed, 1)
        ]

    def encode(self, case: Case, length: int | None) -> Encoded:
        if self.config.num_labels > 2:
            raise ExportproofError(
                f"The model has {self.config.num_labels} classes, and so no one score to rank by. "
                "Use `task: text-classification`."
            )
        query, passage = self.pair_of(case, "query", "passage")
        encoded = self.tokenised([query, passage], length)[0]
        encoded.notes.update(passage=excerpt(passage, 40), relevance=_relevance(case))
        return encoded

    def compare(self, pair: Pair) -> Answer:
        logits = [side.astype(np.float64) for side in logit_rows(pair)]
        # Of two classes, the second is "relevant".
        ours, theirs = (side[:, -1] - side[:, :-1].sum(1) for side in logits)
        row = int(np.abs(ours - theirs).argmax())
        noise = pair.noise.get(pair.named("logits"))
        metrics, problems = probability_check(sigmoid(ours), sigmoid(theirs), pair.gates)
        return Scored(
            f"{ours[row]:.4g}",
            f"{theirs[row]:.4g}",
            tuple(problems),
            metrics,
            query=pair.notes["text"],
            passage=pair.notes["passage"],
            values=(float(ours[row]), float(theirs[row])),
            tie=float(tie_width(np.abs(logits[0][row]), noise, pair.gates)),
            relevance=pair.notes["relevance"],
        )

    def together(self, answers: Sequence[Answer]) -> Sequence[Answer]:
        queries: dict[str, dict[int, Scored]] = {}
        for index, answer in enumerate(answers):
            assert isinstance(answer, Scored)
            queries.setdefault(answer.query, {})[index] = answer
        ranked: dict[int, Answer] = {}
        for pairs in queries.values():
            ranked |= zip(pairs, _ranked(list(pairs.values())), strict=True)
        return [ranked[index] for index in range(len(answers))]


def _ranked(pairs: Sequence[Scored]) -> list[Answer]:
    """Each pair's answer. The first carries the query's, so that a query counts once."""
    ours, theirs = np.array([pair.values for pair in pairs]).T
    swap = _first_swap(ours, theirs, np.array([pair.tie for pair in pairs]))
    wanted = np.argsort(-ours, stable=True)
    # Where the port ties what the reference tells apart, it has lost their order.
    given = wanted if swap is None else np.lexsort((ours, -theirs))
    places = [np.argsort(order) + 1 for order in (wanted, given)]
    answers = [
        Answer(
            f'"{pair.passage}" in place {places[0][n]} of {len(pairs)} ({pair.reference})',
            f'"{pair.passage}" in place {places[1][n]} of {len(pairs)} ({pair.port})',
            pair.problems,
            pair.metrics,
            pair.label,
        )
        for n, pair in enumerate(pairs)
    ]
    if len(pairs) == 1:
        note = f"a query of one passage has no order, {NOT_CHECKED}"
        return [dataclasses.replace(answers[0], note=note)]

    def shown(order: Array, side: int) -> str:
        top = [f'"{pairs[n].passage}" ({pairs[n].values[side]:.4g})' for n in order[:SHOWN]]
        return " > ".join([*top, "…"] if len(order) > SHOWN else top)

    swapped = [f'"{pairs[n].passage}"' for n in swap or ()]
    changes = (f"the port no longer ranks {' above '.join(swapped)}",) if swap else ()
    relevant = np.array([(pair.relevance or 0) > 0 for pair in pairs])
    scores = [Score(1 / int(side[relevant].min(initial=len(pairs))), 1) for side in places]
    agreement = {"orders_equal": float(swap is None), "best_equal": float(wanted[0] == given[0])}
    answers[0] = Answer(
        shown(wanted, 0),
        shown(given, 1),
        (*changes, *pairs[0].problems),
        pairs[0].metrics | agreement,
        label=", ".join(f'"{pairs[n].passage}"' for n in np.flatnonzero(relevant)[:SHOWN]) or None,
        scores=(scores[0], scores[1]) if relevant.any() else None,
        is_changed=swap is not None,
        changes=changes,
    )
    return answers


def _first_swap(ours: Array, theirs: Array, ties: Array) -> tuple[int, int] | None:
    """A passage that the reference clearly ranks above another, and the port does not."""
    order = np.argsort(-ours, stable=True)
    for upper in order:
        lower = order[np.searchsorted(-ours[order], ties[upper] - ours[upper], "right") :]
        if lower.size and theirs[lower].max() >= theirs[upper]:
            return int(upper), int(lower[theirs[lower].argmax()])
    return None


def _passages(case: Case) -> list[tuple[str, Any]] | None:
    """The passages of a row that lists them, each with its relevance."""
    passages, labels = (structured_field(case, key) for key in LISTS)
    if passages in (None, ""):
        return None
    if isinstance(passages, dict):  # as MS MARCO has them
        passages, labels = map(passages.get, ("passage_text", "is_selected"))
    if not (isinstance(passages, list) and passages and all(type(p) is str for p in passages)):
        raise ExportproofError(f"{place(case)}: `passages` must be a list of one or more texts.")
    if labels in (None, "") and case.label is None:
        labels = [None] * len(passages)
    if not (isinstance(labels, list) and len(labels) == len(passages)):
        raise ExportproofError(
            f"{place(case)} has {len(passages)} passages. Give their relevance as `labels`: a "
            "list with a number for each, such as [0, 1, 0]."
        )
    return list(zip(passages, labels, strict=True))


def _relevance(case: Case) -> float | None:
    if case.label is None:
        return None
    try:
        relevance = float({"true": "1", "false": "0"}.get(case.label.lower(), case.label))
    except ValueError:
        relevance = math.nan
    if not math.isfinite(relevance):
        raise ExportproofError(
            f'{place(case)} has the label "{excerpt(case.label)}". Give the relevance as a number: '
            "above 0 for a passage that answers the query."
        )
    return relevance
