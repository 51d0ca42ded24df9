"""Folders on mlx-lm, in its own model and prompt cache: Metal on a Mac, the CPU on Linux."""

import dataclasses
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import mlx.core as mx
import numpy as np
from mlx_lm.models.cache import make_prompt_cache

from exportproof.arrays import Array, Arrays
from exportproof.backends.mlx_device import placement_on, prepare
from exportproof.backends.mlx_products import widen_products
from exportproof.backends.protocol import Session
from exportproof.formats.mlx.loading import model_in
from exportproof.records.runs import BackendOptions, Placement, Port

PREFILL_TOKENS = 2048  # the most that mlx-lm's own loop gives the model at once


def load(port: Port, options: BackendOptions) -> Session:
    return MlxLmSession(port, options)


class MlxLmSession(Session):
    """A call takes only the new `input_ids`, and gives the `logits` of the last of them."""

    def __init__(self, port: Port, options: BackendOptions):
        mx.reset_peak_memory()
        self._device = mx.default_device()
        prepare(self._device)
        self._model, _ = model_in(Path(port.path))
        may_widen = self._device == mx.cpu and options["products"] == "auto"
        self._is_emulated = may_widen and widen_products(self._model)
        self.reset()

    def reset(self) -> None:
        self._cache = make_prompt_cache(self._model)

    def bind(self, inputs: Arrays) -> Callable[[], Any]:
        tokens = mx.array(inputs["input_ids"].astype(np.int32))
        earlier, last = tokens[:, :-1], tokens[:, -1:]

        def call() -> mx.array:
            # As mlx-lm generates: MLX is lazy, so the logits that nobody reads are never computed.
            for start in range(0, earlier.shape[1], PREFILL_TOKENS):
                self._model(earlier[:, start : start + PREFILL_TOKENS], cache=self._cache)
                mx.eval([layer.state for layer in self._cache])
            logits = self._model(last, cache=self._cache)
            mx.eval(logits)
            return logits

        return call

    def read(self, result: Any) -> dict[str, Array]:
        return {"logits": np.array(result.astype(mx.float32))}

    def placement(self) -> Placement:
        products = "in FP32, then rounded" if self._is_emulated else "MLX's own"
        placed = placement_on(self._device, {"mlx-lm": version("mlx-lm"), "products": products}, {})
        if self._is_emulated:
            return dataclasses.replace(placed, device="emulated on the CPU", evidence="emulated")
        return placed

    def runtime_peak_bytes(self) -> int:
        return mx.get_peak_memory()
