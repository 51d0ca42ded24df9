"""A task of one's own: a port must find the same named entities as its source."""

import functools
from typing import ClassVar

from exportproof.tasks import Answer, Axis, Case, Encoded, OutputRule, Task


class Entities(Task):
    # Only the logits are exported. They are compared over the real tokens, argmax included.
    outputs: ClassVar = {"logits": OutputRule(mask="attention_mask", argmax=True)}
    default_length = 128

    @functools.cached_property
    def tokenizer(self):
        from transformers import AutoTokenizer  # here, as `compare` runs without it

        return AutoTokenizer.from_pretrained(self.checkpoint)

    def cases(self):
        return [
            Case("places", text="The night train from Vienna reaches Venice at eight."),
            Case("bodies", text="The World Health Organization met in Geneva."),
            Case("nothing", text="It rained all day."),
        ]

    def encode(self, case, length):
        batch = self.tokenizer(
            case.text,
            max_length=length,
            truncation=True,
            padding="max_length" if length else False,
            return_offsets_mapping=True,
            return_tensors="np",
        )
        spans = batch.pop("offset_mapping")[0].tolist()
        return Encoded(
            dict(batch),
            cut=f"cut to {len(spans)} tokens" if batch.encodings[0].overflowing else None,
            notes={"text": case.text, "spans": spans},
        )

    def dynamic_axes(self, inputs):
        return {name: {0: Axis("batch"), 1: Axis("tokens", high=512)} for name in inputs}

    def notes(self):
        from transformers import AutoConfig

        names = AutoConfig.from_pretrained(self.checkpoint).id2label
        tags = [names[index] for index in range(len(names))]
        return {"tags": tags, "ignore": self.options.get("ignore", [])}

    def compare(self, pair):
        wanted, given = (entities(top[0], pair.notes) for top in pair.top("logits"))
        problems = () if given == wanted else (f"the entities are {given}, not {wanted}",)
        metrics = {"entities_equal": float(given == wanted)}
        return Answer("; ".join(wanted), "; ".join(given), problems, metrics)


def entities(classes, notes):
    """B-LOC starts a place, I-LOC continues it, and O is outside any entity."""
    found, previous = [], ""
    for index, (start, end) in zip(classes, notes["spans"], strict=True):
        position, _, kind = notes["tags"][index].partition("-")
        if start == end or kind in notes["ignore"]:  # special tokens and padding span no text
            kind = ""
        if kind and kind == previous and position == "I":
            found[-1][2] = end
        elif kind:
            found.append([kind, start, end])
        previous = kind
    return [f"{kind} {notes['text'][start:end]}" for kind, start, end in found]
