"""The used label slots must match the native model, and the top label be equal."""

import dataclasses
import functools
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from exportproof.arrays import Array, Arrays
from exportproof.cases.case import Case
from exportproof.cases.reading import read_cases
from exportproof.errors import ExportproofError, MisfitError
from exportproof.judge.answers import Pair
from exportproof.locations import SAMPLES
from exportproof.parts import MAIN
from exportproof.records.fixtures import OutputRule
from exportproof.records.verdicts import Answer
from exportproof.signature import Axis, nearest_size
from exportproof.tasks.classification import compare_labels
from exportproof.tasks.fields import place, structured_field
from exportproof.tasks.label_scoring.checkpoint import load_gliformer
from exportproof.tasks.protocol import Encoded, Extras, Task
from exportproof.tasks.seeded import Sizes

if TYPE_CHECKING:
    from torch import Tensor, nn

SLOTS = 8


class LabelScoring(Task):
    # Position 0 is the CLS token, never a label, so it marks a slot as unused.
    outputs: ClassVar = {"logits": OutputRule(mask="category_positions")}
    default_length = 128
    metric = "accuracy"

    @functools.cached_property
    def gliformer(self) -> Any:
        return load_gliformer(self)

    def load(self) -> "nn.Module":
        return self.gliformer.model

    def cases(self) -> list[Case]:
        return read_cases(SAMPLES / "labels.jsonl")

    def encode(self, case: Case, length: int | None) -> Encoded:
        return self.calls(case, length, Sizes())[0]

    def calls(self, case: Case, length: int | None, sizes: Sizes) -> list[Encoded]:
        config = self.gliformer.config
        labels = _labels(case, config.cat_token)
        ids = self._token_ids(case, labels)
        tokens = length or nearest_size(sizes.declared("input_ids"), 1, len(ids))
        slots = nearest_size(sizes.declared("category_positions"), 1, len(labels))
        if length and not sizes.signature:
            slots = self.options.get("slots", SLOTS)
        if len(ids) > tokens:
            raise ExportproofError(
                f"{place(case)} is {len(ids)} tokens with its labels, and the port takes {tokens}. "
                "Shorten it, or export with a larger `length`."
            )
        if len(labels) > slots:
            raise ExportproofError(
                f"{place(case)} has {len(labels)} labels, and the port has {slots} slots. "
                "Use fewer, or export with more `slots`."
            )
        head, tokenizer = config.classification_config, self._tokenizer
        inputs = {
            "input_ids": _row(ids, tokens, tokenizer.pad_token_id),
            "attention_mask": _row(np.ones_like(ids), tokens),
            # The prompt comes first, so a marker that the text happens to hold is left out.
            "parent_position": _row(np.flatnonzero(ids == head.parent_token_index)[:1], 1),
            "category_positions": _row(
                np.flatnonzero(ids == head.cat_token_index)[: len(labels)], slots
            ),
        }
        text = " ".join([*labels, case.text or ""])
        notes = {"labels": labels, "text": text, "token_ids": tokenizer(text).input_ids}
        return [Encoded(inputs, notes=notes)]

    def example(self, case: Case, length: int | None) -> Arrays:
        """A short text, as the graph is the same for any. One that is too long is refused later."""
        return self.encode(Case("example", "a", fields={"labels": ["a"]}), length).inputs

    def dynamic_axes(self, inputs: Arrays) -> dict[str, dict[int, Axis]]:
        tokens = {1: Axis("tokens", high=self.gliformer.config.max_len)}
        labels = {1: Axis("labels")}
        return {"input_ids": tokens, "attention_mask": tokens, "category_positions": labels}

    def extras(self, case: Case, length: int | None, sizes: Sizes) -> Extras:
        def variations() -> Iterator[Case]:
            """The labels at other positions and in other slots, and a shorter text."""
            labels = _labels(case, self.gliformer.config.cat_token)
            text = (case.text or "").strip()
            yield Case("reversed labels", text, fields={"labels": labels[::-1]})
            yield Case("one label", text[: len(text) // 2 + 1], fields={"labels": labels[-1:]})

        return Extras(variations=variations())

    def reference(self, module: "nn.Module", inputs: Mapping[str, "Tensor"]) -> object:
        """The native model's logits. It is told how many labels there are, and not where."""
        import torch

        ids, mask = inputs["input_ids"].long(), inputs["attention_mask"].long()
        slots = inputs["category_positions"]
        counts = tuple((slots != 0).sum(1).tolist())
        # With CLS pooling the head reads no word, but the model wants at least one.
        words = torch.zeros_like(ids).scatter(1, mask.sum(1, keepdim=True) - 1, 1)
        logits = module(
            input_ids=ids,
            attention_mask=mask,
            words_mask=words,
            text_lengths=torch.ones_like(ids[:, :1]),
            classes_mapping=self._mappings(counts),
            include_media=False,
        ).cat_logits
        padded = torch.nn.functional.pad(logits, (0, slots.shape[1] - logits.shape[1]))
        return {"logits": padded.masked_fill(slots == 0, -1e4)}

    def graphs(self, module: "nn.Module") -> Mapping[str, "nn.Module"]:
        from exportproof.tasks.label_scoring.port import LabelScoringPort

        return {MAIN: LabelScoringPort(module)}

    def compare(self, pair: Pair) -> Answer:
        count = int(np.count_nonzero(pair.inputs["category_positions"][0]))
        output = next(iter(pair.reference))
        wanted, given = (outputs[output][:, :count] for outputs in (pair.reference, pair.port))
        names = {str(slot): label for slot, label in enumerate(pair.notes.get("labels", ()))}
        used = dataclasses.replace(
            pair,
            reference={output: wanted},
            port={output: given},
            notes={"labels": names, "independent": True},
        )
        answer = compare_labels(used)
        return dataclasses.replace(
            answer,
            reference=f"{answer.reference}; logits {_listed(wanted[0])}",
            port=f"{answer.port}; logits {_listed(given[0])}",
        )

    @property
    def _tokenizer(self) -> Any:
        return self.gliformer.data_processor.transformer_tokenizer

    @functools.cached_property
    def _mappings(self) -> Any:
        """gliformer's class mappings, by each row's count of labels. Cached, as calls are timed."""

        def mapping(counts: tuple[int, ...]) -> Any:
            rows = [(["a"], [str(slot) for slot in range(count)]) for count in counts]
            return self._collate(rows)["classes_mapping"]

        return functools.cache(mapping)

    def _collate(self, rows: Sequence[tuple[list[str], list[str]]]) -> dict[str, Any]:
        items = [
            {"tokenized_text": words, "classification": [{"all_labels": labels, "true_labels": []}]}
            for words, labels in rows
        ]
        with warnings.catch_warnings(action="ignore"):  # of a cut, which the caller refuses
            return self.gliformer.create_inference_collator()(items)

    def _token_ids(self, case: Case, labels: list[str]) -> Array:
        if case.text is None:
            raise ExportproofError(f"{place(case)} has no `text`, which this task needs.")
        if not case.text.strip():
            raise MisfitError(
                "its text is empty, which gliformer answers without running the model"
            )
        words = self.gliformer.prepare_inputs([case.text])[0]
        batch = self._collate([(words[0], labels)])
        ids = batch["input_ids"][0].numpy()
        # The collator cuts at the checkpoint's max_len, and does not say so.
        whole = self.gliformer.data_processor.prepare_inputs(words, batch["classes_mapping"])[0][0]
        needed = len(self._tokenizer(whole, is_split_into_words=True, verbose=False).input_ids)
        if needed > len(ids):
            raise ExportproofError(
                f"{place(case)} is {needed} tokens with its labels, and the checkpoint takes "
                f"{len(ids)}. Shorten it."
            )
        return ids


def _labels(case: Case, marker: str) -> list[str]:
    labels = structured_field(case, "labels")
    if isinstance(labels, str):
        labels = [label.strip() for label in labels.split("|" if "|" in labels else ",")]
    if not (isinstance(labels, list) and labels and all(isinstance(a, str) and a for a in labels)):
        raise ExportproofError(
            f'{place(case)} needs `labels`: a list of texts, or in a table "first|second".'
        )
    for label in labels:
        if labels.count(label) > 1:
            raise ExportproofError(f'{place(case)} has the label "{label}" twice. Keep one.')
        if marker in label:
            raise ExportproofError(
                f'{place(case)} has the label "{label}", but {marker} starts a label. Remove it.'
            )
    return labels


def _row(values: Array, size: int, fill: int = 0) -> Array:
    return np.pad(values, (0, size - len(values)), constant_values=fill).astype(np.int32)[None]


def _listed(logits: Array) -> str:
    return ", ".join(f"{value:.6g}" for value in logits)
