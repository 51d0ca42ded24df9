"""Real checkpoints, exported by the product, for the tests and the benchmark to share."""

from pathlib import Path

import numpy as np
import soundfile
import torch
import transformers

from exportproof.formats.onnx.export import export
from exportproof.formats.protocol import Exportable
from exportproof.records.artifacts import ExportOptions
from exportproof.signature import Axis, Input
from exportproof.sources.calling import named_outputs, to_arrays, to_tensors

CLIP = Path(__file__).parents[3] / "config/samples/speech/austen-0880.flac"
TEXT = "The port gave the same answers as its source, and it was quick about it. " * 7


def text(repo):
    tokens = transformers.AutoTokenizer.from_pretrained(repo)(TEXT)["input_ids"][:120]
    ids = np.pad(np.array([tokens], np.int64), [(0, 0), (0, 128 - len(tokens))])
    return {"input_ids": ids, "attention_mask": (np.arange(128) < len(tokens))[None].astype(int)}


def speech(repo):
    samples, rate = soundfile.read(CLIP, frames=48_000, dtype="float32", fill_value=0)
    extractor = transformers.AutoFeatureExtractor.from_pretrained(repo)
    return dict(extractor(samples, sampling_rate=rate, return_tensors="np"))


def image(repo):
    return {"pixel_values": np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)}


CHECKPOINTS = {
    "distilbert": (
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "AutoModelForSequenceClassification",
        text,
    ),
    "wav2vec2": ("facebook/wav2vec2-base-960h", "AutoModelForCTC", speech),
    "resnet-50": ("microsoft/resnet-50", "AutoModelForImageClassification", image),
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", "AutoModel", text),
    "distilgpt2": ("distilbert/distilgpt2", "AutoModelForCausalLM", text),
    "whisper-encoder": ("openai/whisper-tiny", "WhisperModel", speech),
    "t5-encoder": ("google-t5/t5-small", "T5EncoderModel", text),
}


def load(name):
    """The module in eval mode, and one case for it."""
    repo, kind, case = CHECKPOINTS[name]
    module = getattr(transformers, kind).from_pretrained(repo, dtype=torch.float32).eval()
    module.config.use_cache = False
    return module.encoder if kind == "WhisperModel" else module, case(repo)


def reference(module, inputs):
    with torch.inference_mode():
        return to_arrays(named_outputs(module(**to_tensors(inputs))))


def exported(module, inputs, folder, dynamic=False, precision="fp32"):
    """The ONNX file in `folder`, which is exported unless it is there. `dynamic` frees length."""
    if not (folder / "model.onnx").exists():
        signature = tuple(
            Input(name, array.dtype.name, (1, Axis("length")) if dynamic else array.shape)
            for name, array in inputs.items()
        )
        model = Exportable(module, inputs, signature, tuple(reference(module, inputs)))
        export(model, ExportOptions(precision), folder)
    return folder / "model.onnx"
