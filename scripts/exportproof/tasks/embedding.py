"""`embedding`: token vectors over the valid tokens, and the checkpoint's own pooled vector."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from exportproof.arrays import Array, Arrays
from exportproof.judge.metrics import cosine
from exportproof.records.fixtures import OutputRule
from exportproof.records.verdicts import Answer
from exportproof.sources.inference import module_kind, modules_of
from exportproof.sources.pretrained import is_pretrained, load_model, read_json, read_settings
from exportproof.tasks.embedding_pooling import modes_of, pool
from exportproof.tasks.protocol import Pair
from exportproof.tasks.text import TextTask

if TYPE_CHECKING:
    from torch import Tensor, nn

TOKENS, POOLED = "last_hidden_state", "sentence_embedding"
RANKS = {TOKENS: 3, POOLED: 2}
NO_EMBEDDING = "pooler_output"  # BERT's layer for next-sentence prediction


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
        self.paths = (
            {module_kind(m): m["path"] for m in modules_of(checkpoint)} if checkpoint else {}
        )
        # Older checkpoints keep the transformer in a folder of its own.
        transformer = checkpoint and checkpoint / self.paths.get("Transformer", "")
        super().__init__(transformer, options, trust_remote_code)

    @functools.cached_property
    def modes(self) -> list[str]:
        if self.folder is None or "Pooling" not in self.paths:
            return ["mean"]  # as sentence-transformers does for a bare encoder
        return modes_of(read_settings(self.folder, f"{self.paths['Pooling']}/config.json", dict))

    @functools.cached_property
    def longest(self) -> int:
        trained = read_json(self, "sentence_bert_config.json").get("max_seq_length")
        return min(super().longest, trained or super().longest)

    def load(self) -> "nn.Module":
        from exportproof.tasks.embedding_head import SentenceHead

        assert self.folder is not None
        # Of an encoder and a decoder, as in T5, only the encoder makes embeddings.
        both = self.config.is_encoder_decoder or "T5EncoderModel" in (
            self.config.architectures or ()
        )
        module = load_model(self, "AutoModelForTextEncoding" if both else "AutoModel", ["pooler."])
        module.sentence_head = SentenceHead(self.folder, self.modes)
        return module

    def reference(self, module: "nn.Module", inputs: Mapping[str, "Tensor"]) -> object:
        if not is_pretrained(self):  # a function's module gives both outputs itself
            return module(**inputs)
        tokens = module(**inputs)[0]
        head = module.get_submodule("sentence_head")
        return {TOKENS: tokens, POOLED: head(tokens, inputs["attention_mask"])}

    def exportable(self, module: "nn.Module") -> "nn.Module":
        from exportproof.sources.rewiring import Rewired

        return Rewired(module, self.reference)

    def notes(self) -> dict[str, Any]:
        return {"pooling": self.modes}

    def shared(self, reference: Arrays, port: Arrays) -> tuple[Arrays, Arrays]:
        """A published graph gives the tokens, the pooled vector or both, under any names."""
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
                modes = pair.notes["pooling"]
                pooled = [pool(np, values, mask.astype(values.dtype), modes) for values in tokens]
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
