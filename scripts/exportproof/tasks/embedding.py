"""`embedding`: token vectors over the valid tokens, and the checkpoint's own pooled vector."""

import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from exportproof.arrays import Array, Arrays
from exportproof.cases.case import Case
from exportproof.judge.answers import Pair
from exportproof.judge.metrics import cosine
from exportproof.records.fixtures import OutputRule
from exportproof.records.verdicts import Answer
from exportproof.sources.inference import modules_of
from exportproof.sources.pretrained import is_pretrained, load_model
from exportproof.tasks.embedding_layout import POOLED, Layout, read_layout, transformer_folder
from exportproof.tasks.embedding_pooling import FROM_THE_START, pool
from exportproof.tasks.protocol import Encoded, Extras
from exportproof.tasks.seeded import Sizes
from exportproof.tasks.text import TextTask

if TYPE_CHECKING:
    from torch import Tensor, nn

TOKENS = "last_hidden_state"
RANKS = {TOKENS: 3, POOLED: 2}
NO_EMBEDDING = "pooler_output"  # BERT's layer for next-sentence prediction
NO_REAL_LIMIT = 10**9


class Embedding(TextTask):
    outputs: ClassVar = {TOKENS: OutputRule(mask="attention_mask"), POOLED: OutputRule()}
    samples = "sentences.jsonl"

    def __init__(
        self,
        checkpoint: Path | None = None,
        options: Mapping[str, Any] | None = None,
        trust_remote_code: bool = False,
    ):
        self.folder = checkpoint
        super().__init__(checkpoint and transformer_folder(checkpoint), options, trust_remote_code)

    @functools.cached_property
    def layout(self) -> Layout:
        return read_layout(self.folder) if self.folder else Layout(["mean"])

    @property
    def prompt(self) -> str:
        return self.layout.prompt

    @functools.cached_property
    def tokenizer(self) -> Any:
        from tokenizers import normalizers

        tokenizer = super().tokenizer
        for name, value in self.layout.tokenizer.items():
            setattr(tokenizer, name, value)
        if self.layout.lower_case and not tokenizer.is_fast:
            tokenizer.do_lower_case = True
        elif self.layout.lower_case:
            backend = tokenizer.backend_tokenizer
            own = [] if backend.normalizer is None else [backend.normalizer]
            backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), *own])
        return tokenizer

    @functools.cached_property
    def longest(self) -> int:
        """The most tokens in a text: the stated limit, even where the model has none, as in T5."""
        stated = self.tokenizer.model_max_length
        has_limit = self.folder and modules_of(self.folder) and stated < NO_REAL_LIMIT
        return stated if has_limit and self.positions is None else super().longest

    @functools.cached_property
    def skipped(self) -> int:
        """How many tokens at the start of each text are left out of the pooling."""
        if self.layout.pools_prompt or not self.prompt:
            return 0
        ids = self.tokenizer(self.prompt)["input_ids"]
        return len(ids) - (ids[-1] in self.tokenizer.all_special_ids)

    def encode(self, case: Case, length: int | None) -> Encoded:
        encoded = super().encode(case, length)
        if self.layout.lower_case:  # a port's own tokenizer leaves that to its caller too
            text = encoded.notes["text"].lower()
            encoded.notes.update(text=text, token_ids=self.tokenizer(text, verbose=False).input_ids)
        remark = f'Each text gets the checkpoint\'s default prompt, "{self.prompt}".'
        return dataclasses.replace(encoded, remark=remark) if self.prompt else encoded

    def extras(self, case: Case, length: int | None, sizes: Sizes) -> Extras:
        return Extras(unfair=self._unfair_padding)

    def _unfair_padding(self, inputs: Arrays) -> str | None:
        mask = inputs.get("attention_mask")
        if mask is None or mask[..., 0].all() or not is_pretrained(self):
            return None
        if FROM_THE_START & set(self.layout.modes) and self.tokenizer.padding_side == "right":
            return (
                "the tokenizer never pads on the left, and versions of sentence-transformers "
                "differ in how this checkpoint pools such an input"
            )
        return None

    def load(self) -> "nn.Module":
        from exportproof.tasks.embedding_head import SentenceHead

        layout = self.layout  # what is not covered is refused before the weights are read
        # Of an encoder and a decoder, as in T5, only the encoder makes embeddings.
        both = self.config.is_encoder_decoder or "T5EncoderModel" in (
            self.config.architectures or ()
        )
        module = load_model(self, "AutoModelForTextEncoding" if both else "AutoModel", ["pooler."])
        module.sentence_head = SentenceHead(layout, self.skipped)
        return module

    def reference(self, module: "nn.Module", inputs: Mapping[str, "Tensor"]) -> object:
        if not is_pretrained(self):  # a function's module gives both outputs itself
            return module(**inputs)
        tokens = module(**inputs)[0]
        head = module.get_submodule("sentence_head")
        return {TOKENS: tokens, POOLED: head(tokens, inputs["attention_mask"])}

    def notes(self) -> dict[str, Any]:
        return {"pooling": self.layout.modes, "skipped": self.skipped}

    def shared(self, reference: Arrays, port: Arrays) -> tuple[Arrays, Arrays]:
        """The outputs that both have: a graph gives tokens, a vector or both, under any names."""
        port = _with_flat_vectors(reference, port)
        ours = {role: _names(reference, role) for role in RANKS}
        theirs = {role: _names(port, role) for role in RANKS}
        if not any(ours[role] and theirs[role] for role in RANKS):
            return reference, port
        reference, port = dict(reference), dict(port)
        for role in RANKS:
            if len(ours[role]) == 1 and not theirs[role]:
                del reference[ours[role][0]]
            elif len(ours[role]) == len(theirs[role]) == 1:
                port[ours[role][0]] = port.pop(theirs[role][0])
        return reference, port

    def compare(self, pair: Pair) -> Answer | None:
        tokens, pooled = _both(pair, TOKENS), _both(pair, POOLED)
        metrics, origin = {}, "its own pooled vector"
        if tokens:
            positions = tokens[0].shape[:2]
            mask = pair.inputs.get("attention_mask", np.ones(positions)) != 0
            metrics["min_token_cosine"] = _least_cosine(*(values[mask] for values in tokens))
            if not pooled:
                modes, skipped = pair.notes["pooling"], pair.notes.get("skipped", 0)
                pooled = [
                    pool(np, side, mask.astype(side.dtype), modes, skipped) for side in tokens
                ]
                origin = f"{' and '.join(modes)} pooling of its tokens"
        if not pooled:
            return None
        metrics["min_pooled_cosine"] = _least_cosine(*pooled)
        limit = pair.gates.min_cosine
        problems = tuple(
            f"{subject} has a cosine of {metrics[name]:.5f} (min_cosine is {limit:g})"
            for name, subject in (("min_token_cosine", "a token"), ("min_pooled_cosine", origin))
            if limit is not None and metrics.get(name, 1) < limit
        )
        return Answer(
            f"a vector of {pooled[0].shape[-1]}",
            f"cosine {metrics['min_pooled_cosine']:.6f}, by {origin}",
            problems,
            metrics,
        )


def _with_flat_vectors(reference: Arrays, port: Arrays) -> Arrays:
    """A pooled vector as [batch, width], where the port has it with more or fewer axes of 1."""
    if POOLED not in reference or TOKENS not in reference:
        return port
    batch, flat = len(reference[POOLED]), dict(port)
    # Of a text of one token, the tokens have such a shape too.
    tokens = [n for n in _names(port, TOKENS) if port[n].shape == reference[TOKENS].shape][:1]
    for name, values in port.items():
        is_vector = values.ndim > 0 and values.shape[-1] > 1 and values[..., 0].size == batch
        if is_vector and name not in (*tokens, TOKENS):
            flat[name] = values.reshape(batch, -1)
    return flat


def _names(outputs: Arrays, role: str) -> list[str]:
    """The outputs that could play a role."""
    if role in outputs:
        return [role]
    names = [name for name, values in outputs.items() if values.ndim == RANKS[role]]
    return [name for name in names if name != NO_EMBEDDING or len(outputs) == 1]


def _both(pair: Pair, role: str) -> list[Array]:
    """The reference's and the port's, or nothing. An ignored output may have any shape."""
    for name in _names(pair.reference, role)[:1]:
        if name in pair.port and pair.port[name].shape == pair.reference[name].shape:
            return [side[name].astype(np.float64) for side in (pair.reference, pair.port)]
    return []


def _least_cosine(reference: Array, port: Array) -> float:
    return min(cosine(ours, theirs) for ours, theirs in zip(reference, port, strict=True))
