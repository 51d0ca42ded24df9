"""`ctc`: speech recognition. Frames must agree, and greedy transcripts be equal."""

import bisect
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from exportproof.arrays import Array, Arrays
from exportproof.cases.case import Case
from exportproof.cases.reading import read_cases
from exportproof.errors import ExportproofError, no_effect
from exportproof.judge.answers import Pair
from exportproof.locations import SAMPLES
from exportproof.records.fixtures import OutputRule
from exportproof.records.verdicts import Answer
from exportproof.signature import Axis
from exportproof.sources.pretrained import is_pretrained, load_model, load_part, read_json
from exportproof.tasks import transcripts
from exportproof.tasks.protocol import Encoded, Extras, Task
from exportproof.tasks.seeded import Sizes

if TYPE_CHECKING:
    from torch import nn

USUAL_LENGTH = 48_000
LONGEST_SECONDS = 60  # of a dynamic artifact: attention's memory grows with the square of this


class Ctc(Task):
    outputs: ClassVar = {"logits": OutputRule(argmax=True)}
    default_length = USUAL_LENGTH
    metric, lower_is_better = "wer", True

    @functools.cached_property
    def extractor(self) -> Any:
        return load_part(self, "AutoFeatureExtractor")

    @property
    def rate(self) -> int:
        return int(getattr(self.extractor, "sampling_rate", 16_000))

    def load(self) -> "nn.Module":
        return load_model(self, "AutoModelForCTC")

    def cases(self) -> list[Case]:
        return read_cases(SAMPLES / "speech" / "cases.csv") if is_pretrained(self) else []

    def encode(self, case: Case, length: int | None) -> Encoded:
        audio = self._audio(case)
        size = length or min(len(audio), LONGEST_SECONDS * self.rate)
        cut = None
        if len(audio) > size:
            cut = f"cut from {len(audio) / self.rate:.2f} s to {size / self.rate:.2f} s"
        notes = {"audio_seconds": size / self.rate, "whole": cut is None}
        return Encoded(self._features(audio, size), cut, notes)

    def calls(self, case: Case, length: int | None, sizes: Sizes) -> list[Encoded]:
        return [self.encode(case, length or self._fitting_length(case, sizes))]

    def extras(self, case: Case, length: int | None, sizes: Sizes) -> Extras:
        def stress() -> Iterator[tuple[str, Encoded]]:
            audio = self._audio(case)
            size = length or self._fitting_length(case, sizes) or min(len(audio), USUAL_LENGTH)
            yield "silence", Encoded(self._features(audio * 0, size))
            yield "very quiet", Encoded(self._features(audio / 1000, size))
            yield "very loud", Encoded(self._features((audio * 100).clip(-1, 1), size))

        return Extras(stress=stress() if case.audio else None)

    def dynamic_axes(self, inputs: Arrays) -> dict[str, dict[int, Axis]]:
        # A convolutional front end needs some audio to give one frame.
        shortest, longest = (self._steps(int(s * self.rate)) for s in (0.1, LONGEST_SECONDS))
        return {
            name: {0: Axis("batch")}
            | ({1: Axis("time", shortest, longest)} if array.ndim > 1 else {})
            for name, array in inputs.items()
        }

    def notes(self) -> dict[str, Any]:
        """Each class's text, so that transcripts can be made again without a tokenizer."""
        config = read_json(self, "config.json")
        blank = self.options.get("blank_id", config.get("blank_token_id"))
        model, named = self.options.get("sentencepiece"), Path(str(config.get("tokenizer_file")))
        if model is None and self.checkpoint and named.suffix == ".model":
            model = self.checkpoint / named.name
        if model is not None:
            offset = self.options.get("piece_offset")
            return {"blank": blank or 0, "pieces": _pieces(model), "piece_offset": offset}
        if "piece_offset" in self.options:
            self.warnings.append(no_effect("piece_offset", "there is no SentencePiece model"))
        if not is_pretrained(self):
            return {"blank": blank or 0, "pieces": [], "piece_offset": 0}
        tokenizer = load_part(self, "AutoTokenizer")
        tokens = tokenizer.convert_ids_to_tokens(list(range(len(tokenizer))))
        space = getattr(tokenizer, "word_delimiter_token", None)
        return {
            "blank": tokenizer.pad_token_id if blank is None else blank,
            "pieces": [" " if token == space else str(token).replace("▁", " ") for token in tokens],
            "piece_offset": 0,
        }

    def compare(self, pair: Pair) -> Answer:
        output = pair.named("logits")
        texts = _class_texts(pair.reference[output].shape[-1], pair.notes)
        wanted, given = (
            [_transcript(row, texts) for row in top.reshape(-1, top.shape[-1])]
            for top in pair.top(output)
        )
        row = next((i for i, text in enumerate(wanted) if text != given[i]), 0)
        equal = wanted[row] == given[row]
        problem = f'the transcript is "{given[row]}", where the reference has "{wanted[row]}"'
        changes, metrics = () if equal else (problem,), {"transcripts_equal": float(equal)}
        answer = Answer(
            wanted[row], given[row], changes, metrics, is_changed=not equal, changes=changes
        )
        return transcripts.against_label(pair, answer)

    def summarise(self, answers: Sequence[Answer]) -> tuple[dict[str, float], list[str]]:
        metrics, problems = super().summarise(answers)
        metrics |= transcripts.over_all_labels(answers)
        if not any(answer.reference for answer in answers):
            problems.append(
                "Every reference transcript is empty, so equal transcripts prove nothing. "
                "Check the audio and `blank_id`."
            )
        return metrics, problems

    def _audio(self, case: Case) -> Array:
        from exportproof.cases.audio import read_audio

        if case.audio is None:
            raise ExportproofError(f"{case.origin or case.name} has no `audio`, which ctc needs.")
        return read_audio(case.audio, self.rate)

    def _features(self, audio: Array, size: int) -> dict[str, Array]:
        """The inputs for audio that we cut or pad: some extractors ignore their own arguments."""
        audio = np.pad(audio[:size], (0, max(0, size - len(audio))))
        batch = self.extractor(audio, sampling_rate=self.rate, return_tensors="pt")
        return {name: np.asarray(values) for name, values in batch.items()}

    def _fitting_length(self, case: Case, sizes: Sizes) -> int | None:
        """The samples that give as many frames as the artifact takes, if the case's own do not."""
        if (size := sizes.nearest(self.encode(case, None).inputs)) is None:
            return None
        if self._steps(likely := sizes.length or USUAL_LENGTH) == size:
            return likely
        if self._steps(self.rate) == self.rate:
            return size
        # The extractor alone knows how many samples make a frame, so search for it.
        lengths = range(self.rate // 10, LONGEST_SECONDS * self.rate + 1)
        return lengths[min(bisect.bisect_left(lengths, size, key=self._steps), len(lengths) - 1)]

    def _steps(self, samples: int) -> int:
        return int(next(iter(self._features(np.zeros(0, np.float32), samples).values())).shape[1])


def _pieces(model: Path) -> list[str]:
    import sentencepiece

    try:
        processor = sentencepiece.SentencePieceProcessor(model_proto=model.read_bytes())
    except (OSError, RuntimeError):
        raise ExportproofError(f"{model.name} is missing, or is no SentencePiece model.") from None
    return [processor.id_to_piece(i).replace("▁", " ") for i in range(len(processor))]


def _class_texts(count: int, notes: Mapping[str, Any]) -> list[str]:
    """What each class adds to a transcript. One that has no piece shows as its number."""
    pieces, blank, offset = notes["pieces"], notes["blank"], notes["piece_offset"]
    if blank is None or blank >= count:
        raise ExportproofError(
            f"The blank is class {blank}, but the logits have {count} classes. Set `blank_id`."
        )
    if offset is None:
        # A blank that comes first, and is no piece itself, has pushed every piece up by one.
        offset = int(blank == 0 and count > len(pieces))
    texts = [
        pieces[c - offset] if 0 <= c - offset < len(pieces) else f"<{c}>" for c in range(count)
    ]
    texts[blank] = ""
    return texts


def _transcript(classes: Array, texts: Sequence[str]) -> str:
    return " ".join("".join(texts[c] for c, _ in itertools.groupby(classes)).split())
