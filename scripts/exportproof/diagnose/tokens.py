"""Where a generation goes wrong: its first wrong token, and the one call that is to blame.

The port and the source each come to that token through their own cache. So a cache that was
written wrongly shows in the first module that reads it.
"""

import dataclasses
from pathlib import Path

import numpy as np

from exportproof.arrays import Array, load_arrays, save_arrays
from exportproof.diagnose.subject import SourceCall, Subject
from exportproof.diagnose.symptom import Symptom
from exportproof.drivers.generation import FREE, LOGITS, PIECE, Generation, prompt_name
from exportproof.drivers.protocol import driver_of
from exportproof.judge.outputs import Expected
from exportproof.records.fixtures import FORCED
from exportproof.registry import FORMATS
from exportproof.tasks.protocol import Generator
from exportproof.tasks.source import Source
from exportproof.workers.launcher import Launcher

MOST_TRACED = 256  # tokens in one call. Of a longer prompt only the last is, to spare the disk


def token_of(symptom: Symptom) -> int:
    """The first that is wrong or, where only all together miss a gate, the worst. From 1."""
    return symptom.result.first_wrong_step or int(np.argmax(symptom.result.kl or [0])) + 1


def at_token(symptom: Symptom) -> Symptom:
    token, sample = token_of(symptom), symptom.sample
    values, port = symptom.expected.values[:, token - 1], symptom.port[:, token - 1]
    return dataclasses.replace(
        symptom,
        sample=dataclasses.replace(sample, name=f"{sample.name}, at token {token}"),
        expected=Expected(symptom.expected.name, values),
        port=port,
    )


def where_to_look(symptom: Symptom) -> str:
    if (symptom.result.first_wrong_step or 0) > 1:
        return " The tokens before it are right, so look first at the cache and the positions."
    return ""


class WrongToken:
    def __init__(
        self, row: Launcher, source: Source, symptom: Symptom, folder: Path, timeout: float
    ):
        driver, task = driver_of(row.fixture.episode), source.task
        assert isinstance(driver, Generation) and isinstance(task, Generator)
        self.row, self.driver, self.task, self.module = row, driver, task, source.module
        self.symptom, self.folder = at_token(symptom), folder
        sample = load_arrays(row.inputs / symptom.sample.file)
        self.inputs = {n: a for n, a in sample.items() if n not in (FORCED, FREE, PIECE)}
        self.forced = sample[FORCED][:, : token_of(symptom)]
        length = sample[prompt_name(sample)].shape[1]
        piece = np.array(length - 1) if length > MOST_TRACED else sample[PIECE]
        shortened = {**self.inputs, FORCED: self.forced, FREE: np.array(0), PIECE: piece}
        save_arrays(folder / "sample.npz", shortened)
        request = {"inputs": folder / "sample.npz", "folder": folder}
        optimise = {"optimise": symptom.call.purpose != "unoptimised"}
        self.decoder = row.call("diagnose.tracers.generation", request | optimise, str, timeout)

    def subject(self, limit: float) -> Subject:
        """The encoder, if its relative error is above the limit, and else the decoder."""
        if self.driver.encoder:
            outputs = self._encoder(self.driver.encoder)
            if wrong := [subject for subject in outputs if subject.symptom.error > limit]:
                return wrong[0]
        return self._decoder()

    def _encoder(self, graph: str) -> list[Subject]:
        """One for each of its outputs that our own export of the source would have too."""
        import torch

        from exportproof.sources.calling import to_arrays, to_tensors

        given = {name: self.inputs[name] for name in self.driver.graphs[graph].values()}
        first = {name: array[:1] for name, array in self.inputs.items() if name in given}
        cache = str(FORMATS[self.row.port.format].cache)
        encoder = self.task.exportables(self.module, first, cache, None)[graph].module
        call = torch.no_grad()(lambda: to_arrays(encoder(**to_tensors(given))))
        theirs = load_arrays(self.folder / f"{graph}.out.npz")
        return [
            self._subject(graph, call, Expected(name, values), name, theirs[name])
            for name, values in call().items()
            if name in theirs and theirs[name].shape == values.shape
        ]

    def _decoder(self) -> Subject:
        fed, outputs = (load_arrays(self.folder / f"{self.decoder}.{n}.npz") for n in ("in", "out"))
        roles = {role: name for name, role in self.driver.graphs[self.decoder].items()}
        count, name = fed[roles["new tokens"]].shape[1], prompt_name(self.inputs)
        tokens = np.concatenate([self.inputs[name], self.forced[:, :-1]], 1)
        mask = np.ones_like(tokens)
        if is_alone := name == "input_ids":  # it has no encoder
            mask[:, : self.inputs[name].shape[1]] = self.inputs["attention_mask"]
        padding = (0, 0), (0, max(count - tokens.shape[1], 0))  # of a graph with no cache
        tokens, mask = np.pad(tokens, padding), np.pad(mask, padding)
        text = {**self.inputs, name: tokens, **({"attention_mask": mask} if is_alone else {})}

        output = self.driver.logits if self.driver.logits in outputs else next(iter(outputs))
        port = outputs[output].reshape(len(tokens), -1, outputs[output].shape[-1])
        past, last = tokens.shape[1] - count, port.shape[1]
        call = self.task.cached_call(self.module, text, past, last, not self.driver.encoder)
        expected = Expected(LOGITS, call()[LOGITS], mask[:, -last:] != 0)
        return self._subject(self.decoder, call, expected, output, port)

    def _subject(
        self, graph: str, call: SourceCall, expected: Expected, output: str, port: Array
    ) -> Subject:
        symptom = dataclasses.replace(
            self.symptom,
            expected=expected,
            output=output,
            port=port,
            read=lambda values: values.reshape(port.shape),
        )
        return Subject(self.row.of_graph(graph), self.folder / f"{graph}.in.npz", call, symptom)
