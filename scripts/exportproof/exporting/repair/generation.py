"""The checks of a model that generates, whose samples each take many calls."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

import numpy as np

from exportproof.arrays import Array, Arrays
from exportproof.drivers.generation import (
    FREE,
    LOGITS,
    PIECE,
    TOKENS,
    Conversation,
    Generation,
    prompt_name,
)
from exportproof.drivers.protocol import CallGraph, driver_of
from exportproof.exporting.repair.checks import Check, Checks
from exportproof.fixtures.generation import build_generation
from exportproof.fixtures.prompts import PROBE_TOKENS
from exportproof.fixtures.specs import FixtureSpec
from exportproof.records.fixtures import FORCED, Sample


class GenerationChecks(Checks):
    def _build(self, spec: FixtureSpec, folder: Path) -> None:
        build_generation(spec, self.source, self.artifact, folder)

    @property
    def _driver(self) -> Generation:
        driver = driver_of(self.fixture.episode)
        assert isinstance(driver, Generation)
        return driver

    def episode(self, call: CallGraph, inputs: Arrays, reset: Callable[[], None]) -> Arrays:
        return self._driver(self._typed(call), inputs, reset)

    def at_once(self, call: CallGraph, inputs: Arrays) -> Arrays:
        """With the forced tokens in the prompt, one call gives the logits of every step."""
        name, forced, driver = prompt_name(inputs), inputs[FORCED], self._driver
        whole = {**inputs, name: np.hstack([inputs[name], forced[:, :-1]]), PIECE: np.array(0)}
        if name == "input_ids":
            ones = np.ones_like(forced[:, :-1])
            whole["attention_mask"] = np.hstack([inputs["attention_mask"], ones])
        typed, logits = self._typed(call), []

        def decode(graph: str, arrays: Arrays) -> Arrays:
            outputs = typed(graph, arrays)
            logits.append(outputs[driver.logits])
            return outputs

        Conversation(driver, decode, driver.encoded(typed, whole)).start()
        # There is no free run, which below FP32 is reported and decides nothing.
        return {LOGITS: np.concatenate(logits, 1)[:, -forced.shape[1] :], TOKENS: forced[0]}

    def direction(self, check: Check, random: np.random.Generator, outputs: Arrays) -> Arrays:
        """Along which an error's square is, on average, twice the KL that it causes."""
        inputs, reference = check.load()
        chances = np.exp(reference[LOGITS] - reference[LOGITS].max(-1, keepdims=True))
        chances /= chances.sum(-1, keepdims=True)
        drawn = np.sqrt(chances) * random.choice([-1, 1], chances.shape)
        centred = drawn - chances * drawn.sum(-1, keepdims=True)
        unjudged = inputs[prompt_name(inputs)].shape[1] - 1
        return {LOGITS: np.pad(centred, ((0, 0), (unjudged, 0), (0, 0)))}

    def _as_variation(self, case: Sample, inputs: Arrays) -> tuple[Sample, dict[str, Array]]:
        """It is judged as a probe is, since its tokens are not those that the source would pick."""
        short = {FORCED: inputs[FORCED][:, :PROBE_TOKENS], FREE: np.array(0)}
        return dataclasses.replace(case, kind="probe"), {**inputs, **short}
