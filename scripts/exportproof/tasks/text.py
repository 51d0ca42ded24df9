"""What the tasks on text share: the tokenizer, its padding and its cuts."""

import functools
import inspect
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from exportproof.arrays import Array, Arrays
from exportproof.cases.case import Case
from exportproof.cases.reading import read_cases
from exportproof.errors import ExportproofError
from exportproof.locations import SAMPLES
from exportproof.signature import Axis, Input
from exportproof.sources.pretrained import is_pretrained, load_model, load_part, load_tokenizer
from exportproof.tasks.fields import field
from exportproof.tasks.protocol import Encoded, Task

if TYPE_CHECKING:
    from torch import nn

UNSTATED_LIMIT = 512
# These count positions from the padding id, which takes up the first two.
OFFSET_POSITIONS = ("roberta", "camembert", "longformer", "mpnet", "data2vec-text")


class TextTask(Task):
    samples: ClassVar[str] = "reviews.jsonl"
    usual_length: ClassVar[int] = 128

    @functools.cached_property
    def default_length(self) -> int:  # type: ignore[override]
        return min(self.usual_length, self.longest) if is_pretrained(self) else self.usual_length

    @property
    def prompt(self) -> str:
        """What goes before every text."""
        return ""

    @functools.cached_property
    def config(self) -> Any:
        return load_part(self, "AutoConfig")

    @functools.cached_property
    def tokenizer(self) -> Any:
        tokenizer = load_tokenizer(self)
        if tokenizer.pad_token is None:
            tokenizer.pad_token = tokenizer.eos_token or tokenizer.unk_token
        return tokenizer

    @functools.cached_property
    def longest(self) -> int:
        """The most tokens in a text. A tokenizer with no limit says 1e30, so the model is asked."""
        return int(min(self.tokenizer.model_max_length, self.positions or UNSTATED_LIMIT))

    @property
    def positions(self) -> int | None:
        """How many tokens the model takes, if it says."""
        positions = getattr(self.config, "max_position_embeddings", None) or 0
        if positions <= 0:
            return None
        return positions - 2 * any(family in self.config.model_type for family in OFFSET_POSITIONS)

    @functools.cached_property
    def has_token_types(self) -> bool:
        """Whether the model takes token types. DistilBERT's tokenizer makes them in vain."""
        from transformers import MODEL_MAPPING

        if getattr(self.config, "type_vocab_size", None) == 0:
            return False
        base = MODEL_MAPPING.get(type(self.config), None)
        if not isinstance(base, type):
            return True
        return "token_type_ids" in inspect.signature(base.forward).parameters  # type: ignore[attr-defined]

    def cases(self) -> list[Case]:
        return read_cases(SAMPLES / self.samples) if is_pretrained(self) else []

    def encode(self, case: Case, length: int | None) -> Encoded:
        text, second = self.text_of(case), field(case, "text_pair")
        return self.tokenised([text] if second is None else [text, str(second)], length)[0]

    def text_of(self, case: Case) -> str:
        if case.text is None:
            raise ExportproofError(
                f"{case.origin or case.name} has no `text`, which this task needs. If it is "
                "under another name, say so, as in `columns: {text: body}`."
            )
        return case.text

    def pair_of(self, case: Case, *names: str) -> list[str]:
        """The two texts of a task that needs both. `names` are what it calls them."""
        texts = [case.text, field(case, "text_pair")]
        if None in texts:
            raise ExportproofError(
                f"{case.origin or case.name} has no `{names[texts.index(None)]}`, which this task "
                "needs. If it has another name, say so, as in `columns: {text: a, text_pair: b}`."
            )
        return list(map(str, texts))

    def located(self, texts: Sequence[str], length: int | None) -> tuple[Encoded, Any]:
        """With the `tokenizers.Encoding`, which says where in the texts each token is."""
        encoded, batch = self.tokenised(texts, length)
        if not batch.encodings:
            raise ExportproofError(
                "This task needs the place of each token in its text, which the checkpoint's "
                "tokenizer does not give. Save a tokenizer.json into it, or use `task: tensors`."
            )
        return encoded, batch.encodings[0]

    def tokenised(self, texts: Sequence[str], length: int | None) -> tuple[Encoded, Any]:
        """One text or a pair as the model takes it, and as the tokenizer gave it."""
        if length is not None and length > self.longest:
            raise ExportproofError(
                f"A length of {length} is asked for, but the model takes {self.longest} tokens "
                "at most."
            )
        text = self.prompt + texts[0]
        ids = self.tokenizer(text, verbose=False)["input_ids"]
        # A tokenizer that adds no special tokens leaves nothing of an empty text.
        texts = [text if ids else self.tokenizer.bos_token or self.tokenizer.pad_token, *texts[1:]]
        whole = len(self.tokenizer(*texts, verbose=False)["input_ids"])
        limit = length or self.longest
        batch = self.tokenizer(
            *texts,
            truncation=True,
            max_length=limit,
            padding="max_length" if length else False,
            return_tensors="np",
        )
        if not self.has_token_types:
            batch.pop("token_type_ids", None)
        encoded = Encoded(
            {name: np.asarray(array, np.int64) for name, array in batch.items()},
            cut=f"cut from {whole} to {limit} tokens" if whole > limit else None,
            notes={"text": text, "token_ids": ids},
        )
        return encoded, batch

    def dynamic_axes(self, inputs: Arrays) -> dict[str, dict[int, Axis]]:
        return {name: {0: Axis("batch"), 1: Axis("tokens", high=self.longest)} for name in inputs}

    def feed(self, declared: Input, inputs: Arrays) -> Array | None:
        return given_or_implied(declared.name, inputs)


class SequenceTask(TextTask):
    """A task whose model gives one row of logits for a text, or for a pair."""

    def load(self) -> "nn.Module":
        return load_model(self, "AutoModelForSequenceClassification")

    def dynamic_axes(self, inputs: Arrays) -> dict[str, dict[int, Axis]]:
        axes = super().dynamic_axes(inputs)
        # A decoder finds each row's last token by the padding id. Without one it takes no batch.
        if getattr(self.config, "pad_token_id", None) is None:
            return {name: {1: by_position[1]} for name, by_position in axes.items()}
        return axes


def given_or_implied(name: str, inputs: Arrays) -> Array | None:
    """An input, or what a transformers model assumes when it is not given that one."""
    if name in inputs or (ids := inputs.get("input_ids")) is None:
        return inputs.get(name)
    positions = np.broadcast_to(np.arange(ids.shape[-1]), ids.shape)
    return {"token_type_ids": np.zeros_like(ids), "position_ids": positions}.get(name)
