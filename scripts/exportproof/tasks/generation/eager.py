"""A transformers model as it is: its greedy tokens, its logits for them, and its own cache."""

import copy
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor
from transformers import GenerationConfig, GenerationMixin

from exportproof.arrays import Array, Arrays
from exportproof.drivers.generation import FREE, LOGITS, PIECE, prompt_name
from exportproof.errors import ExportproofError
from exportproof.records.fixtures import FORCED
from exportproof.sources.calling import to_arrays, to_tensors

# What an application may do with the logits, each with the value at which it does nothing.
STRATEGIES = {
    "do_sample": False,
    "num_beams": 1,
    "repetition_penalty": 1,
    "no_repeat_ngram_size": 0,
    "min_length": 0,
}


@dataclass(frozen=True)
class Settings:
    """What greedy decoding keeps of a checkpoint's generation config."""

    ends: tuple[int, ...]
    padding: int
    banned: tuple[int, ...]
    banned_first: tuple[int, ...]
    remark: str | None

    @classmethod
    def of(cls, module: Any) -> "Settings":
        config = module.generation_config
        size = module.config.get_text_config(decoder=True).vocab_size

        def tokens(name: str) -> tuple[int, ...]:
            value = getattr(config, name, None)
            ids = () if value is None else np.ravel(value).tolist()
            return tuple(id for id in ids if 0 <= id < size)

        unused = [n for n, off in STRATEGIES.items() if getattr(config, n, None) not in (None, off)]
        remark = f"Both sides decode greedily, without the checkpoint's {', '.join(unused)}."
        return cls(
            ends=tokens("eos_token_id"),
            padding=(*tokens("pad_token_id"), 0)[0],
            banned=tokens("suppress_tokens"),
            banned_first=tokens("begin_suppress_tokens"),
            remark=remark if unused else None,
        )


def takes(module: Any, argument: str) -> bool:
    return argument in inspect.signature(module.forward).parameters


def decoder_start(module: Any, inputs: Arrays) -> Array:
    """What the model's own `generate` puts before the first token, such as Whisper's language."""
    settings = {"do_sample": False, "num_beams": 1, "return_dict_in_generate": True}
    settings |= {"max_new_tokens": 1, "num_return_sequences": 1}
    found = module.generate(**to_tensors(inputs), **settings)
    start = found["sequences"][:, :-1].numpy()
    forced = getattr(module.generation_config, "forced_bos_token_id", None)
    return start if forced is None else np.append(start, [[forced]], 1)


def greedy(module: Any, inputs: Arrays, least: int, most: int) -> Array:
    settings, prompt = Settings.of(module), inputs[prompt_name(inputs)]
    plain = GenerationConfig(
        max_new_tokens=most,
        min_new_tokens=least if least and settings.ends else None,
        eos_token_id=list(settings.ends) or None,
        pad_token_id=settings.padding,
        decoder_start_token_id=int(prompt[0, 0]) if module.config.is_encoder_decoder else None,
        suppress_tokens=list(settings.banned) or None,
        begin_suppress_tokens=list(settings.banned_first) or None,
    )
    # Whatever a config leaves unset, `generate` would take from the model's own.
    with mock.patch.object(module, "generation_config", plain):
        found = GenerationMixin.generate(module, **to_tensors(inputs), generation_config=plain)
    return found[:, prompt.shape[1] :].numpy()


def one_pass(module: Any, inputs: Mapping[str, Tensor]) -> Tensor:
    """The logits from which each forced token was chosen. Empty `position_ids` are left out."""
    forced, name = inputs[FORCED], prompt_name(inputs)
    given: dict[str, Any] = {n: t for n, t in inputs.items() if n not in (FORCED, FREE, PIECE)}
    given[name] = torch.cat([given[name], forced[:, :-1]], 1)
    if not module.config.is_encoder_decoder:
        mask = torch.cat([given["attention_mask"], torch.ones_like(forced[:, :-1])], 1)
        positions = given.pop("position_ids", (mask.cumsum(1) - 1).clamp(0))
        given["attention_mask"] = mask
        given |= (
            {"position_ids": positions} if takes(module, "position_ids") and len(positions) else {}
        )
    given |= {"logits_to_keep": forced.shape[1]} if takes(module, "logits_to_keep") else {}
    return module(**given, use_cache=False).logits[:, -forced.shape[1] :]


class Stepper:
    """The model with its own cache. A call takes the new tokens, and any encoder's inputs."""

    def __init__(self, module: Any, kept: Mapping[str, Any] | None = None, last: int = 1):
        """It gives the logits of the `last` so many tokens."""
        self.module, self.kept, self.last = module, dict(kept or {}), last
        self.kept |= {"logits_to_keep": last} if takes(module, "logits_to_keep") else {}

    @torch.no_grad()
    def __call__(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        result = self.module(**inputs, **self.kept, use_cache=True)
        name = next((n for n in ("past_key_values", "cache_params") if n in result), None)
        if name is None:
            raise ExportproofError(f"{type(self.module).__name__} gives back no cache.")
        self.kept[name] = result[name]
        if self.module.config.is_encoder_decoder:
            self.kept["encoder_outputs"] = (result.encoder_last_hidden_state,)
        return {LOGITS: result.logits[:, -self.last :]}


def cached_call(
    module: Any, inputs: Arrays, past: int, last: int, encodes: bool
) -> Callable[[], dict[str, Array]]:
    given, name = to_tensors(inputs), prompt_name(inputs)

    def between(start: int, end: int | None) -> dict[str, Tensor]:
        part = {**given, name: given[name][:, start:end]}
        if not module.config.is_encoder_decoder:
            part["attention_mask"] = mask = given["attention_mask"][:, :end]
            if takes(module, "position_ids"):
                part["position_ids"] = (mask.cumsum(1) - 1).clamp(0)[:, start:]
        return part

    primed = Stepper(module)
    if past or not encodes:
        primed(between(0, past or 1))
    kept = {n: value for n, value in primed.kept.items() if past or n == "encoder_outputs"}
    return lambda: to_arrays(Stepper(module, copy.deepcopy(kept), last)(between(past, None)))
