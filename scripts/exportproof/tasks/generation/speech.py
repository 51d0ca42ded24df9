"""`speech-to-text`: encoder-decoder speech models, such as Whisper."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from exportproof.arrays import Array, Arrays
from exportproof.cases.case import Case
from exportproof.cases.reading import read_cases
from exportproof.errors import ExportproofError
from exportproof.judge.answers import Pair
from exportproof.locations import SAMPLES
from exportproof.records.verdicts import Answer
from exportproof.signature import Axis
from exportproof.sources.pretrained import load_model, load_part
from exportproof.tasks import transcripts
from exportproof.tasks.fields import place
from exportproof.tasks.generation.task import GenerationTask
from exportproof.tasks.protocol import Encoded

if TYPE_CHECKING:
    from torch import nn

LONGEST_SECONDS = 30  # unless the feature extractor has a window of its own


class SpeechToText(GenerationTask):
    new_tokens = 128
    metric, lower_is_better = "wer", True

    @functools.cached_property
    def extractor(self) -> Any:
        return load_part(self, "AutoFeatureExtractor")

    def load(self) -> "nn.Module":
        return load_model(self, "AutoModelForSpeechSeq2Seq")

    def cases(self) -> list[Case]:
        return read_cases(SAMPLES / "speech" / "cases.csv")

    def encode(self, case: Case, length: int | None) -> Encoded:
        from exportproof.cases.audio import read_audio

        if case.audio is None:
            raise ExportproofError(f"{place(case)} has no `audio`, which this task needs.")
        rate = self.extractor.sampling_rate
        audio = read_audio(case.audio, rate)
        size = min(len(audio), getattr(self.extractor, "n_samples", LONGEST_SECONDS * rate))
        cut = f"cut from {len(audio) / rate:.2f} s to {size / rate:.2f} s"
        notes = {"audio_seconds": size / rate, "whole": size == len(audio)}
        return Encoded(self._features(audio[:size]), None if notes["whole"] else cut, notes)

    def dynamic_axes(self, inputs: Arrays) -> dict[str, dict[int, Axis]]:
        """Whisper's extractor pads every clip to one length. Others leave it to vary."""
        rate = self.extractor.sampling_rate
        short, long = (self._features(np.zeros(size, np.float32)) for size in (rate // 2, rate))
        return {
            name: {0: Axis("batch")}
            | {at: Axis("time") for at, n in enumerate(a.shape) if n != long[name].shape[at]}
            for name, a in short.items()
        }

    def compare(self, pair: Pair) -> Answer:
        answer = transcripts.against_label(pair, super().compare(pair))
        metrics = dict(answer.metrics)
        if transcripts.words(answer.reference):
            metrics["wer_from_source"] = transcripts.error_rate(answer.reference, answer.port)
        return dataclasses.replace(answer, metrics=metrics)

    def summarise(self, answers: Sequence[Answer]) -> tuple[dict[str, float], list[str]]:
        metrics, problems = super().summarise(answers)
        return metrics | transcripts.over_all_labels(answers), problems

    def _features(self, audio: Array) -> dict[str, Array]:
        rate = self.extractor.sampling_rate
        batch = self.extractor(audio, sampling_rate=rate, return_tensors="pt")
        is_padded = hasattr(self.extractor, "n_samples")  # and the model attends to the padding
        return {n: np.asarray(v) for n, v in batch.items() if not (is_padded and "mask" in n)}
