"""The mlx-lm runtime, through its cache, against torch on the whole text at once."""

import shutil
from itertools import pairwise

import mlx.core as mx
import numpy as np
import pytest
import torch
import transformers
from safetensors.numpy import load_file, save_file

from exportproof.backends import mlx_lm
from exportproof.errors import ExportproofError
from exportproof.records.runs import BackendOptions, Port
from tests.formats.mlx.checkpoints import FAMILIES, WINDOW, WORDS

TOKENS = np.random.default_rng(0).integers(WORDS, size=(1, 5 * WINDOW))
# A prompt in pieces, single steps past the window, a piece longer than it, and steps again.
ENDS = [3, 5, *range(6, 16), 26, 27, 28, 30]
# The least and the most error, as a share of the largest logit.
ERRORS = {
    "fp32": (0, 1e-5),
    "fp16": (1e-5, 5e-3),
    "bf16": (1e-3, 0.04),
    "int8": (1e-3, 0.04),
    "int4": (0.04, 0.4),
}
on_a_cpu = pytest.mark.skipif(mx.default_device() != mx.cpu, reason="a GPU is never emulated")


def session_of(path, **options):
    return mlx_lm.load(Port("mlx", "", str(path)), BackendOptions.of("mlx-lm", **options))


def logits_of(session):
    pieces = (TOKENS[:, start:end] for start, end in pairwise([0, *ENDS]))
    return np.concatenate([session.run({"input_ids": ids})["logits"] for ids in pieces], axis=1)


def error_of(logits, source):
    with torch.no_grad():
        whole = transformers.AutoModelForCausalLM.from_pretrained(source)(torch.tensor(TOKENS))
    expected = whole.logits.numpy()[:, np.array(ENDS) - 1]
    assert (logits.dtype, logits.shape) == (np.float32, expected.shape)
    return np.abs(logits - expected).max() / np.abs(expected).max()


@pytest.mark.parametrize("family", FAMILIES)
def test_every_step_gives_the_sources_logits(saved, converted, family, monkeypatch):
    monkeypatch.setattr(mlx_lm, "PREFILL_TOKENS", WINDOW + 1)
    assert error_of(logits_of(session_of(converted(family, "fp32"))), saved(family)) < 1e-5


@pytest.mark.parametrize("products", ["auto", "native"])
@pytest.mark.parametrize("precision", ERRORS)
def test_each_precision_loses_what_it_should(saved, converted, precision, products):
    least, most = ERRORS[precision]
    session = session_of(converted("llama", precision), products=products)
    assert least <= error_of(logits_of(session), saved("llama")) < most


def test_a_reset_forgets_the_conversation(converted):
    session = session_of(converted("gpt2", "fp32"))
    first, continued = logits_of(session), logits_of(session)
    session.reset()
    assert np.array_equal(logits_of(session), first)
    assert not np.allclose(continued, first, atol=1e-3)


@on_a_cpu
@pytest.mark.parametrize(("precision", "apart"), [("fp16", 3e-3), ("int4", 1e-5)])
def test_widened_products_give_mlxs_own_answers_and_are_called_emulated(
    converted, precision, apart
):
    path = converted("gpt2", precision)  # which has biases, and an embedding for its head
    widened, native = session_of(path), session_of(path, products="native")
    expected = logits_of(native)
    assert np.abs(logits_of(widened) - expected).max() < apart * np.abs(expected).max()
    assert (widened.placement().evidence, native.placement().evidence) == ("emulated", "measured")


@on_a_cpu
def test_widened_products_still_overflow_fp16(converted, tmp_path):
    path = shutil.copytree(converted("llama", "fp16"), tmp_path / "port")
    weights = load_file(path / "model.safetensors")
    weights["lm_head.weight"] = np.sign(weights["lm_head.weight"]) * np.float16(6e4)
    save_file(weights, path / "model.safetensors")
    assert np.isinf(logits_of(session_of(path))).any()


def test_fp32_is_native_and_says_where_it_ran(converted):
    placed = session_of(converted("llama", "fp32")).placement()
    assert placed.evidence == "measured"
    assert placed.device == ("CPU" if mx.default_device() == mx.cpu else "Metal GPU")
    assert {"mlx-lm", "mlx", "blas"} <= set(placed.details)


def test_a_missing_weight_is_refused_by_name(converted, tmp_path):
    path = shutil.copytree(converted("llama", "fp16"), tmp_path / "port")
    weights = load_file(path / "model.safetensors")
    del weights["model.norm.weight"]
    save_file(weights, path / "model.safetensors")
    with pytest.raises(ExportproofError, match=r"Missing 1 parameters: model\.norm\.weight"):
        session_of(path)
