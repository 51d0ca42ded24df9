"""A model that generates, as graphs that keep its cache as state, in swift-transformers' names.

The model's own code runs, with a cache and masks of ours in place of those that it would make.
"""

import contextlib
import inspect
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map
from transformers import masking_utils
from transformers.cache_utils import Cache, DynamicLayer, EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutput

from exportproof.arrays import Arrays
from exportproof.errors import ExportproofError
from exportproof.formats.protocol import Exportable
from exportproof.parts import MAIN
from exportproof.signature import Axis, Input
from exportproof.sources.calling import to_arrays, to_tensors
from exportproof.sources.rewiring import Rewired

STATES = ("keyCache", "valueCache")
CROSS = ("encoderKeys", "encoderValues")
HIDDEN = -3e4  # added to a score that is masked. FP16 holds it, and a softmax makes it exactly 0
PLAIN_MASKS = (masking_utils.causal_mask_function, masking_utils.bidirectional_mask_function)


def exportables(module: nn.Module, encoder_inputs: Arrays, context: int) -> dict[str, Exportable]:
    """The graphs, for up to `context` positions. Only an encoder-decoder has `encoder_inputs`."""
    query, end = Axis("query", 1, context), Axis("end", 1, context)
    # Two new tokens after one, so that the trace mistakes no size for another.
    example: dict[str, Any] = {
        "inputIds": np.zeros((1, 2), np.int32),
        "causalMask": np.triu(np.full((1, 1, 2, 3), -np.inf, np.float16), 2),
    }
    axes = {"inputIds": {1: query}, "causalMask": {2: query, 3: end}}
    first = _first_step(module, encoder_inputs)
    if not encoder_inputs:
        decoder = _Decoder(module, first.get("past_key_values"), context)
        return {MAIN: _exportable("model", decoder, example, axes, ("logits",), STATES)}

    text = Axis("source", 1, context) if "input_ids" in encoder_inputs else None
    given = {name: _lengthened(a) if text else a for name, a in encoder_inputs.items()}
    encoder = Rewired(module, _encode)
    with torch.no_grad():
        example |= to_arrays(encoder(**to_tensors(given)))
    if "attention_mask" in given:
        example["encoder_attention_mask"] = given["attention_mask"]
    if text:
        axes |= {name: {1: text} for name in (*given, "encoder_attention_mask")}
        axes |= {name: {3: text} for name in CROSS}
    width = first.encoder_last_hidden_state.shape[-1]
    decoder = _Decoder(module, first.past_key_values.self_attention_cache, context, width)
    return {
        "encoder": _exportable("encoder", encoder, given, axes, CROSS),
        "decoder": _exportable("decoder", decoder, example, axes, ("logits",), STATES),
    }


def _exportable(
    name: str,
    module: nn.Module,
    example: Arrays,
    axes: Mapping[str, Mapping[int, Axis]],
    outputs: tuple[str, ...],
    states: tuple[str, ...] = (),
) -> Exportable:
    signature = tuple(
        Input(key, a.dtype.name, tuple(axes.get(key, {}).get(*size) for size in enumerate(a.shape)))
        for key, a in example.items()
    )
    return Exportable(module, example, signature, outputs, name=name, states=states)


def _lengthened(array: Any) -> Any:
    return np.repeat(array, 2, axis=1) if array.shape[1] == 1 else array


def _first_step(module: nn.Module, encoder_inputs: Arrays) -> Any:
    name = "decoder_input_ids" if encoder_inputs else "input_ids"
    inputs = to_tensors({**encoder_inputs, name: np.zeros((1, 1), np.int64)})
    with torch.no_grad():
        return module(**inputs, use_cache=True, return_dict=True)


class _Kept(DynamicLayer):
    """One layer's keys and values over the encoder's output, which are made once."""

    def update(self, keys: Tensor, values: Tensor, *args: Any, **kwargs: Any) -> Any:
        self.keys, self.values, self.is_initialized = keys, values, True
        return keys, values

    def get_seq_length(self) -> int:
        return self.keys.shape[-2] if self.is_initialized else 0


class _InState(DynamicLayer):
    """One layer's part of the states, for a call that fills the positions from `past` to `end`."""

    def __init__(self, states: list[Tensor], index: int, past: int, end: int):
        super().__init__()
        self.states, self.index, self.past, self.end = states, index, past, end

    def update(self, keys: Tensor, values: Tensor, *args: Any, **kwargs: Any) -> Any:
        for state, new in zip(self.states, (keys, values), strict=True):
            state[self.index, :, :, self.past : self.end] = new
        return tuple(state[self.index, :, :, : self.end] for state in self.states)

    def get_seq_length(self) -> int:
        return self.past

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return self.end, 0


def _encode(module: nn.Module, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The decoder's layers make their own keys and values. A trace drops the rest of their step."""
    own, cross = (Cache(layer_class_to_replicate=_Kept) for _ in range(2))
    with _masks(module, None):
        module(
            **inputs,
            decoder_input_ids=torch.zeros(1, 1, dtype=torch.long),
            past_key_values=EncoderDecoderCache(own, cross),
            use_cache=True,
        )
    pairs = ((layer.keys, layer.values) for layer in cross.layers)
    return dict(zip(CROSS, map(torch.stack, zip(*pairs, strict=True)), strict=True))


class _Decoder(Rewired):
    def __init__(self, module: nn.Module, cache: Any, context: int, encoder_width: int = 0):
        super().__init__(module, self._decode)
        self._encoder_width, self._context = encoder_width, context
        self._buffers = dict(self._buffers)  # the source must not gain the states
        for name, part in zip(STATES, ("keys", "values"), strict=True):
            held = [getattr(layer, part, None) for layer in getattr(cache, "layers", ())]
            shapes = {getattr(tensor, "shape", ()) for tensor in held}
            if len(shapes) != 1 or len(shape := list(shapes.pop())) != 4:
                raise ExportproofError(
                    f"{type(module).__name__} does not cache {part} of one shape in every layer, "
                    f"so they do not fit the state {name}. Leave its Core ML artifacts out."
                )
            self.register_buffer(name, torch.zeros(len(held), 1, shape[1], context, shape[3]))
        self._layers = len(held)

    def _decode(self, module: nn.Module, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        ids, mask = inputs["inputIds"].long(), inputs["causalMask"]
        end = mask.shape[3]
        past, states = end - ids.shape[1], [getattr(self, name) for name in STATES]
        cache = Cache([_InState(states, index, past, end) for index in range(self._layers)])
        arguments: dict[str, Any] = {"input_ids": ids}
        if self._encoder_width:
            keys, values = (inputs[name] for name in CROSS)
            cross = Cache(layer_class_to_replicate=_Kept)
            for index in range(self._layers):
                cross.update(keys[index], values[index], index)
            cache = EncoderDecoderCache(cache, cross)
            # With its keys and values cached, only the size of the encoder's output is read.
            unread = keys.new_zeros(1, keys.shape[3], self._encoder_width)
            arguments = {"decoder_input_ids": ids, "encoder_outputs": BaseModelOutput(unread)}
            if "encoder_attention_mask" in inputs:
                arguments["attention_mask"] = inputs["encoder_attention_mask"]
        angles = _angles_looked_up(module, self._context, slice(past, end))
        with _masks(module, mask.float().maximum(torch.tensor(HIDDEN))), angles:
            result = module(**arguments, past_key_values=cache, use_cache=True, return_dict=True)
        return {"logits": result.logits}


@contextlib.contextmanager
def _angles_looked_up(module: nn.Module, context: int, positions: slice) -> Iterator[None]:
    """Have rotary embeddings read a table of every position, which the converter folds in FP32.

    Worked out in FP16, the angle of position 2,000 would be wrong by up to half a radian.
    """

    def looked_up(forward: Any, x: Tensor, position_ids: Tensor, *args: Any, **kwargs: Any) -> Any:
        tables = forward(x, torch.arange(context)[None], *args, **kwargs)
        return tree_map(lambda table: table[:, positions], tables)

    with contextlib.ExitStack() as stack:
        for part in module.modules():
            if [*inspect.signature(part.forward).parameters][:2] == ["x", "position_ids"]:
                stack.enter_context(
                    mock.patch.object(part, "forward", partial(looked_up, part.forward))
                )
        yield


@contextlib.contextmanager
def _masks(module: nn.Module, causal: Tensor | None) -> Iterator[None]:
    """Have transformers build on the caller's causal mask, with numbers that FP16 can hold."""
    makers = masking_utils.ALL_MASK_ATTENTION_FUNCTIONS
    names = list(makers)
    for name in names:
        makers[name] = partial(_mask, causal)
    try:
        yield
    finally:
        for name in names:
            del makers[name]


def _mask(
    causal: Tensor | None, mask_function: Any, attention_mask: Tensor | None, **asked: Any
) -> Tensor | None:
    mask = causal
    if "allow_is_bidirectional_skip" in asked:  # only a mask that is not causal is asked so
        mask = None
        if attention_mask is not None:
            mask = (1 - attention_mask[:, None, None].float()) * HIDDEN
    if mask_function not in PLAIN_MASKS:  # a sliding window, say
        queries = torch.arange(asked["q_length"]) + asked["q_offset"]
        first = torch.zeros(1, 1, 1, 1, dtype=torch.long)
        keys = torch.arange(asked["kv_length"])
        seen = mask_function(first, first, queries[None, None, :, None], keys[None, None, None])
        hidden = (1 - seen.float()) * HIDDEN
        mask = hidden if mask is None else mask + hidden
    return mask
