"""`text-generation`: decoder-only and encoder-decoder language models, with chat templates."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from exportproof.arrays import Arrays
from exportproof.cases.case import Case
from exportproof.cases.reading import read_cases
from exportproof.errors import ExportproofError, describe
from exportproof.locations import SAMPLES
from exportproof.signature import Axis
from exportproof.sources.pretrained import load_model
from exportproof.tasks.fields import place, structured_field
from exportproof.tasks.generation.task import GenerationTask
from exportproof.tasks.protocol import Encoded

if TYPE_CHECKING:
    from torch import nn

UNSTATED_INPUT = 512


class TextGeneration(GenerationTask):
    new_tokens = 32

    @property
    def longest_input(self) -> int | None:
        if not self.config.is_encoder_decoder:
            return None
        positions = getattr(self.config, "max_position_embeddings", None) or UNSTATED_INPUT
        return int(min(self.tokenizer.model_max_length, positions))

    def load(self) -> "nn.Module":
        kind = "Seq2SeqLM" if self.config.is_encoder_decoder else "CausalLM"
        return load_model(self, f"AutoModelFor{kind}")

    def cases(self) -> list[Case]:
        """Texts; for a chat model, conversations in place of all but the first."""
        texts = read_cases(SAMPLES / "prompts.jsonl")
        chats = read_cases(SAMPLES / "chats.jsonl") if self.tokenizer.chat_template else []
        return [*chats, *texts[: len(texts) - len(chats)]]

    def encode(self, case: Case, length: int | None) -> Encoded:
        if (messages := structured_field(case, "messages")) not in (None, ""):
            text, is_marked = self._chat(case, messages), True
        elif case.text is not None:
            text, is_marked = case.text, False
        else:
            raise ExportproofError(f"{place(case)} has no `text` or `messages`, and needs one.")
        own = self.tokenizer(text, verbose=False)["input_ids"]
        settings = {"add_special_tokens": not is_marked, "verbose": False}
        whole = ids = self.tokenizer(text, **settings)["input_ids"]
        if (limit := self.longest_input) and len(whole) > limit:
            ids = self.tokenizer(text, truncation=True, max_length=limit, **settings)["input_ids"]
        start = (self.tokenizer.bos_token_id, self.tokenizer.eos_token_id, 0)
        tokens = np.array([ids or [next(id for id in start if id is not None)]], np.int64)
        return Encoded(
            {"input_ids": tokens, "attention_mask": np.ones_like(tokens)},
            cut=f"cut from {len(whole)} to {len(ids)} tokens" if ids != whole else None,
            notes={"text": text, "token_ids": own, "file_token_ids": self._by_its_file(text)},
        )

    def dynamic_axes(self, inputs: Arrays) -> dict[str, dict[int, Axis]]:
        return {name: {0: Axis("batch"), 1: Axis("tokens")} for name in inputs}

    @functools.cached_property
    def _file_tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        file = Path(str(self.checkpoint), "tokenizer.json")
        return Tokenizer.from_file(str(file)) if file.is_file() else None

    def _by_its_file(self, text: str) -> list[int] | None:
        """transformers can split a text otherwise than the tokenizer.json that ports ship."""
        return self._file_tokenizer and self._file_tokenizer.encode(text).ids

    def _chat(self, case: Case, messages: object) -> str:
        turns = messages if isinstance(messages, list) else []
        keys = (set(turn) if isinstance(turn, dict) else set() for turn in turns)
        if not turns or not all({"role", "content"} <= own for own in keys):
            raise ExportproofError(
                f"{place(case)}: `messages` must be a list of objects with `role` and `content`."
            )
        if not self.tokenizer.chat_template:
            raise ExportproofError(
                f"{place(case)} has `messages`, but the checkpoint has no chat template. Write "
                "the prompt as `text`."
            )
        try:
            return self.tokenizer.apply_chat_template(
                turns, add_generation_prompt=True, tokenize=False
            )
        except Exception as error:  # a template raises what it likes
            raise ExportproofError(
                f"{place(case)}: the chat template refuses its `messages`: {describe(error, 200)}"
            ) from error
