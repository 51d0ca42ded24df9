"""`tensors`: any module, on arrays as they are. The numeric gates are its only check."""

import functools
from typing import Any

import numpy as np

from exportproof.arrays import Array, Arrays
from exportproof.errors import ExportproofError
from exportproof.signature import Input
from exportproof.sources.pretrained import TIMM_SETTINGS, is_pretrained, load_part, read_json
from exportproof.tasks.array_task import ArrayTask
from exportproof.tasks.protocol import Encoded
from exportproof.tasks.seeded import Sizes
from exportproof.tasks.text import given_or_implied

TOKENS = 16
# Another length than the encoder's, whose mask would else be taken for the decoder's too.
DECODER_TOKENS = 6
SAMPLES = 16_000
IMAGE_SIDE = 224


class Tensors(ArrayTask):
    def seeded(self, sizes: Sizes, seed: int) -> Encoded:
        drawer = _Drawer(sizes, seed)
        inputs = drawer.inputs(self._config) if is_pretrained(self) else {}
        if not drawer.has_length:
            self._ignore(sizes.length, "no input is known to be text or raw audio")
        if inputs:
            return Encoded(inputs)
        if is_pretrained(self) and sizes.signature is None:
            raise ExportproofError(
                "The checkpoint's config does not say what the model takes. Give it `cases`: a "
                "folder with one .npz a case, keyed by forward()'s argument names."
            )
        return super().seeded(sizes, seed)

    def feed(self, declared: Input, inputs: Arrays) -> Array | None:
        name = declared.name
        return given_or_implied(name, inputs) if is_pretrained(self) else inputs.get(name)

    @functools.cached_property
    def _config(self) -> dict[str, Any]:
        """The checkpoint's config with its class's defaults, which config.json may leave out."""
        config = load_part(self, "AutoConfig").to_dict()
        if shape := config.get(TIMM_SETTINGS, {}).get("input_size"):
            return config | {"num_channels": shape[0], "image_size": shape[1:]}
        # The config's size is that of the training. DINOv2 says 518, and gets crops of 224.
        processor = read_json(self, "preprocessor_config.json")
        if processor.get("do_center_crop") and (crop := processor.get("crop_size")):
            config["image_size"] = [crop["height"], crop["width"]] if type(crop) is dict else crop
        return config


class _Drawer:
    """Inputs for a transformers model, as far as its config tells what it takes."""

    def __init__(self, sizes: Sizes, seed: int):
        self.sizes, self.random = sizes, np.random.default_rng(seed)
        self.has_length = False  # whether `length` sizes any input that it has drawn

    def inputs(self, config: dict[str, Any]) -> dict[str, Array]:
        if isinstance(text := config.get("text_config"), dict):
            # A chat model takes pixels only beside its image tokens. CLIP always takes both.
            chat = any(key.startswith("image_token") for key in config)
            vision = {} if chat else config.get("vision_config") or {}
            return self._encoder(text) | self._encoder(vision)
        encoder, decoder = (
            part if isinstance(part := config.get(name), dict) else config
            for name in ("encoder", "decoder")
        )
        inputs = self._encoder(encoder)
        if inputs and config.get("is_encoder_decoder") and decoder.get("vocab_size"):
            batch = len(next(iter(inputs.values())))
            inputs |= self._ids("decoder_input_ids", decoder, batch, DECODER_TOKENS)
        return inputs

    def _encoder(self, config: dict[str, Any]) -> dict[str, Array]:
        if "num_mel_bins" in config and "max_source_positions" in config:
            frames = 2 * config["max_source_positions"]
            return self._noise("input_features", config["num_mel_bins"], frames)
        if "num_mel_bins" in config and config.get("max_length"):
            return self._noise("input_values", config["max_length"], config["num_mel_bins"])
        if "conv_stride" in config:
            return self._noise("input_values", self._length(SAMPLES))
        if "num_channels" in config:
            size = config.get("image_size") or IMAGE_SIDE
            sides = size if isinstance(size, list | tuple) else [size, size]
            return self._noise("pixel_values", config["num_channels"], *sides)
        if config.get("vocab_size"):
            inputs = self._ids("input_ids", config, 1, self._length(TOKENS))
            return inputs | {"attention_mask": np.ones_like(inputs["input_ids"])}
        return {}

    def _length(self, usual: int) -> int:
        self.has_length = True
        return self.sizes.length or usual

    def _noise(self, name: str, *shape: int) -> dict[str, Array]:
        return {name: self.random.standard_normal(self.sizes.of(name, 1, *shape), np.float32)}

    def _ids(self, name: str, config: dict[str, Any], *shape: int) -> dict[str, Array]:
        return {name: self.random.integers(config["vocab_size"], size=self.sizes.of(name, *shape))}
