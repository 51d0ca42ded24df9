"""What the tasks that generate share: a transformers model's decoding, and its texts."""

import functools
import json
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from exportproof.arrays import Array, Arrays
from exportproof.drivers.generation import LOGITS, TOKENS
from exportproof.judge.allowances import tie_width
from exportproof.judge.answers import Pair
from exportproof.records.fixtures import FORCED
from exportproof.records.verdicts import Answer
from exportproof.sources.pretrained import load_part, load_tokenizer
from exportproof.tasks.protocol import Decoding, Generator

if TYPE_CHECKING:
    from torch import Tensor, nn

    from exportproof.formats.protocol import Exportable

UNSTATED_CONTEXT = 2048  # of a model with no limit on its positions
STATE_CONTEXT = 2048  # the most that a cache as state has room for, unless `length` says
FIRST, MARGIN = "first_different_token", "source_margin"


class GenerationTask(Generator):
    new_tokens: ClassVar[int]  # unless `max_new_tokens` says

    @functools.cached_property
    def config(self) -> Any:
        return load_part(self, "AutoConfig")

    @functools.cached_property
    def tokenizer(self) -> Any:
        return load_tokenizer(self)

    @property
    def longest_input(self) -> int | None:
        return None

    def decoding(self, module: "nn.Module") -> Decoding:
        from exportproof.tasks.generation import eager

        config = self.config.get_text_config(decoder=True)
        limits = ("max_target_positions", "max_position_embeddings", "n_positions")
        heads = _first(config, "num_attention_heads") or 1
        width = _first(config, "hidden_size") or 0
        settings = eager.Settings.of(module)
        return Decoding(
            new_tokens=self.options.get("max_new_tokens", self.new_tokens),
            context=_angles_change_at(config) or _first(config, *limits) or UNSTATED_CONTEXT,
            longest_input=self.longest_input,
            window=_first(config, "sliding_window", "window_size", "attention_chunk_size"),
            weights=sum(parameter.numel() for parameter in module.parameters()),
            vocabulary=config.vocab_size,
            heads=_first(config, "num_key_value_heads") or heads,
            head_size=_first(config, "head_dim", "d_kv") or width // heads,
            padding=settings.padding,
            ends=settings.ends,
            banned=settings.banned,
            banned_first=settings.banned_first,
            remark=settings.remark,
        )

    def prompted(self, module: "nn.Module", inputs: Arrays) -> dict[str, Array]:
        from exportproof.tasks.generation import eager

        if not self.config.is_encoder_decoder:
            return dict(inputs)
        return {**inputs, "decoder_input_ids": eager.decoder_start(module, inputs)}

    def generated(self, module: "nn.Module", inputs: Arrays, least: int, most: int) -> Array:
        from exportproof.tasks.generation import eager

        return eager.greedy(module, inputs, least, most)

    def reference(self, module: "nn.Module", inputs: Mapping[str, "Tensor"]) -> object:
        from exportproof.tasks.generation import eager

        return {LOGITS: eager.one_pass(module, inputs)}

    def stepper(self, module: "nn.Module") -> "Callable[[Mapping[str, Tensor]], dict[str, Tensor]]":
        from exportproof.tasks.generation import eager

        return eager.Stepper(module)

    def cached_call(
        self, module: "nn.Module", inputs: Arrays, past: int, last: int, encodes: bool
    ) -> Callable[[], dict[str, Array]]:
        from exportproof.tasks.generation import eager

        return eager.cached_call(module, inputs, past, last, encodes)

    def exportables(
        self, module: "nn.Module", example: Arrays, cache: str, context: int | None
    ) -> "dict[str, Exportable]":
        from exportproof.tasks.generation import explicit, stateful

        encoder_inputs = example if self.config.is_encoder_decoder else {}
        if cache == "inputs":
            return explicit.exportables(module, encoder_inputs, self.dynamic_axes(example) or {})
        room = min(context or STATE_CONTEXT, self.decoding(module).context)
        return stateful.exportables(module, encoder_inputs, room)

    def notes(self) -> dict[str, Any]:
        """Each token's piece, and how pieces join, so that texts need no checkpoint."""
        tokenizer, special = self.tokenizer, set(self.tokenizer.all_special_ids)
        pieces = tokenizer.convert_ids_to_tokens(list(range(len(tokenizer))))
        fast = getattr(tokenizer, "backend_tokenizer", None)
        spaces = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"}
        return {
            "pieces": [piece or "" for piece in pieces],
            "special": sorted(special),
            "joiner": json.loads(fast.to_str())["decoder"] if fast else spaces,
        }

    def compare(self, pair: Pair) -> Answer:
        wanted, given = pair.inputs[FORCED][0].tolist(), pair.port[TOKENS].tolist()
        reference, port = (
            _text([token for token in tokens if token not in pair.notes["special"]], pair.notes)
            for tokens in (wanted, given)
        )
        if wanted == given:
            return Answer(reference, port, metrics={"same_text": 1.0}, is_changed=False)
        pairs = enumerate(zip(wanted, given, strict=False))
        at = next((at for at, (a, b) in pairs if a != b), min(len(wanted), len(given)) - 1)
        scores = pair.reference[LOGITS][0, at].astype(np.float64)
        margin = float(scores[wanted[at]] - scores[given[at]])
        width = tie_width(scores, pair.noise.get(LOGITS), pair.gates)
        is_tie = wanted[at] != given[at] and bool(abs(margin) <= width)
        ours, theirs = (
            json.dumps(_text([tokens[at]], pair.notes), ensure_ascii=False)
            for tokens in (wanted, given)
        )
        sentence = (
            f"left to itself, the port first differs at token {at + 1}, with {theirs} for the "
            f"source's {ours}, which leads by {margin:.2g} there{', a near tie' * is_tie}"
        )
        metrics = {"same_text": 0.0, FIRST: at + 1, MARGIN: margin}
        is_fp32 = pair.gates.precision == "fp32"
        if is_fp32 and not is_tie:
            changes = (sentence,)
            return Answer(reference, port, changes, metrics, is_changed=True, changes=changes)
        # Below FP32 a tie is so wide that nearly every other text starts at one, so those count.
        return Answer(reference, port, (), metrics, note=sentence, is_changed=not is_fp32)

    def summarise(self, answers: Sequence[Answer]) -> tuple[dict[str, float], list[str]]:
        """Where texts differ, the figures are those of the one that differs first."""
        metrics, problems = super().summarise(answers)
        if differing := [answer.metrics for answer in answers if FIRST in answer.metrics]:
            first = min(differing, key=lambda case: case[FIRST])
            metrics |= {name: first[name] for name in (FIRST, MARGIN)}
        return metrics, problems


def _first(config: Any, *names: str) -> int | None:
    values = (getattr(config, name, None) for name in names)
    return next((value for value in values if type(value) is int and value > 0), None)


def _angles_change_at(config: Any) -> int | None:
    """Past this length LongRoPE turns every position otherwise, which no cache follows."""
    rope = getattr(config, "rope_parameters", None) or {}
    return (
        rope.get("original_max_position_embeddings")
        if rope.get("rope_type") == "longrope"
        else None
    )


def _text(tokens: Sequence[int], notes: Mapping[str, Any]) -> str:
    """A token that has no piece shows as its number."""
    from tokenizers import Tokenizer

    known = notes["pieces"]
    pieces = [known[token] if token < len(known) else f"<{token}>" for token in tokens]
    model = {"type": "WordLevel", "vocab": {}, "unk_token": ""}
    joiner = Tokenizer.from_str(json.dumps({"model": model, "decoder": notes["joiner"]})).decoder
    return joiner.decode(pieces) if joiner else " ".join(pieces)
