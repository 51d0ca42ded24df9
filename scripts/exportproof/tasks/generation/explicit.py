"""A model as Optimum exports it: its cache goes in as `past_key_values`, and out as `present`."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers.cache_utils import DynamicCache, DynamicLayer, EncoderDecoderCache

from exportproof.arrays import Array, Arrays
from exportproof.drivers.generation import LOGITS
from exportproof.errors import ExportproofError
from exportproof.formats.protocol import Exportable
from exportproof.parts import DECODER, ENCODER, MAIN, WITH_PAST
from exportproof.signature import Axis, Input
from exportproof.sources.calling import to_arrays, to_tensors
from exportproof.sources.rewiring import Rewired
from exportproof.tasks.generation.eager import takes

Tensors = Mapping[str, Tensor]
Axes = Mapping[str, Mapping[int, Axis]]
# An exporter takes sizes of 0 and 1 for constants, and equal sizes for one axis.
ROWS, PAST_TOKENS, NEW_TOKENS = 2, 5, 3
BATCH, NEW = Axis("batch_size"), Axis("sequence_length")
PAST, ENCODED = Axis("past_sequence_length"), Axis("encoder_sequence_length")
PREFIX = "past_key_values"


def exportables(module: Any, encoder_inputs: Arrays, axes: Axes) -> dict[str, Exportable]:
    """`axes` are those of the encoder's inputs that vary."""
    if encoder_inputs:
        return _of_encoder_decoder(module, encoder_inputs, axes)
    first = _run(module, _decoder_only, _text(module, 0, PAST_TOKENS))
    example = _text(module, PAST_TOKENS, NEW_TOKENS) | _as_past(first)
    lengths = {"attention_mask": {1: Axis("total_sequence_length")}}
    return {MAIN: _exportable("model", module, _decoder_only, example, lengths)}


def _of_encoder_decoder(module: Any, inputs: Arrays, axes: Axes) -> dict[str, Exportable]:
    if "input_ids" in inputs:  # a case can be one token long
        ids = _ids(PAST_TOKENS + NEW_TOKENS + 1)[:1]
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    inputs = {name: np.repeat(array, ROWS, 0) for name, array in inputs.items()}
    masks = {f"encoder_{name}": array for name, array in inputs.items() if name == "attention_mask"}
    hidden = _run(module, _encoder, inputs)["last_hidden_state"]
    first = {"input_ids": _ids(PAST_TOKENS), **masks, "encoder_hidden_states": hidden}
    later = {"input_ids": _ids(NEW_TOKENS), **masks} | _as_past(_run(module, _decoder, first))

    def with_past(module: Any, given: Tensors) -> dict[str, Tensor]:
        # A model attends to the encoder only if it gets its states, though it reads the cache.
        rows, _, length, _ = given[f"{PREFIX}.0.encoder.key"].shape
        unread = torch.zeros(rows, length, hidden.shape[-1])
        outputs = _decoder(module, {**given, "encoder_hidden_states": unread})
        return {name: tensor for name, tensor in outputs.items() if ".encoder." not in name}

    own = {name: dict.fromkeys(axes.get(name, {}).keys() - {0}, ENCODED) for name in inputs}
    varies = any(own.values())
    cross = {name: {2: ENCODED} if varies else {} for name in later if ".encoder." in name}
    cross |= {name: {1: ENCODED} if varies else {} for name in (*masks, "encoder_hidden_states")}
    return {
        ENCODER: _exportable("encoder_model", module, _encoder, inputs, own),
        DECODER: _exportable("decoder_model", module, _decoder, first, cross),
        WITH_PAST: _exportable("decoder_with_past_model", module, with_past, later, cross),
    }


def _decoder_only(module: Any, given: Tensors) -> dict[str, Tensor]:
    cache = _cache(given, "")
    own = {name: tensor for name, tensor in given.items() if not name.startswith(PREFIX)}
    logits = module(**own, past_key_values=cache, use_cache=True).logits
    return {LOGITS: logits} | _present({"": cache})


def _encoder(module: Any, given: Tensors) -> dict[str, Tensor]:
    return {"last_hidden_state": module.get_encoder()(**given).last_hidden_state}


def _decoder(module: Any, given: Tensors) -> dict[str, Tensor]:
    caches = {part: _cache(given, part) for part in ("decoder.", "encoder.")}
    mask = given.get("encoder_attention_mask")
    result = module(
        **({} if mask is None else {"attention_mask": mask}),
        encoder_outputs=(given["encoder_hidden_states"],),
        decoder_input_ids=given["input_ids"],
        past_key_values=EncoderDecoderCache(*caches.values()),
        use_cache=True,
    )
    return {LOGITS: result.logits} | _present(caches)


def _cache(given: Tensors, part: str) -> DynamicCache:
    """Every layer keeps the whole past, as in Optimum's files: a sliding window is in the mask."""
    cache = DynamicCache()
    while (name := f"{PREFIX}.{len(cache.layers)}.{part}") + "key" in given:
        layer, keys, values = DynamicLayer(), given[f"{name}key"], given[f"{name}value"]
        layer.lazy_initialization(keys, values)
        layer.keys, layer.values = keys, values
        cache.layers.append(layer)
    return cache


def _present(caches: Mapping[str, DynamicCache]) -> dict[str, Tensor]:
    layers = zip(*(cache.layers for cache in caches.values()), strict=True)
    present = {
        f"present.{index}.{part}{kind}": tensor
        for index, same in enumerate(layers)
        for part, layer in zip(caches, same, strict=True)
        for kind, tensor in (("key", layer.keys), ("value", layer.values))
    }
    if not present or any(tensor is None for tensor in present.values()):
        raise ExportproofError("Only a model with keys and values in every layer can be exported.")
    return present


def _as_past(outputs: Arrays) -> dict[str, Array]:
    return {n.replace("present", PREFIX): array for n, array in outputs.items() if n != LOGITS}


def _ids(length: int) -> Array:
    return np.arange(ROWS * length).reshape(ROWS, length) % 7 + 1


def _text(module: Any, past: int, length: int) -> dict[str, Array]:
    inputs = {"input_ids": _ids(length), "attention_mask": np.ones((ROWS, past + length), np.int64)}
    positions = np.tile(np.arange(past, past + length), (ROWS, 1))
    return inputs | ({"position_ids": positions} if takes(module, "position_ids") else {})


def _run(module: Any, call: Callable[[Any, Tensors], Tensors], inputs: Arrays) -> dict[str, Array]:
    with torch.no_grad():
        return to_arrays(call(module, to_tensors(inputs)))


def _exportable(
    name: str, module: Any, call: Callable[[Any, Tensors], Tensors], example: Arrays, axes: Axes
) -> Exportable:
    """Besides `axes`, the batch varies, and the length of the tokens and of the past."""

    def declared(name: str, array: Array) -> Input:
        own = axes.get(name, {2: PAST} if name.startswith(PREFIX) else {1: NEW})
        sizes = dict(enumerate(array.shape)) | {0: BATCH, **own}
        return Input(name, array.dtype.name, tuple(sizes.values()))

    signature = tuple(declared(*item) for item in example.items())
    outputs = tuple(_run(module, call, example))
    return Exportable(Rewired(module, call), example, signature, outputs, name=name)
