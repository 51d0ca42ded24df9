"""Tiny language models with random weights, and their folders for mlx-lm."""

import json

import transformers

from exportproof.formats.mlx.export import from_checkpoint
from exportproof.records.artifacts import ExportOptions
from tests.tasks import tiny

WORDS, WINDOW = len(tiny.WORD_PIECES), 6
COMMON = {"vocab_size": WORDS, "initializer_range": 0.1, "bos_token_id": 2, "eos_token_id": 3}
SIZES = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}
FAMILIES = {
    # Its rotary settings are not mlx-lm's defaults, and are saved where that does not look.
    "llama": SIZES
    | {"rope_parameters": {"rope_type": "linear", "rope_theta": 500.0, "factor": 2.0}},
    "gpt2": {"n_embd": 64, "n_layer": 2, "n_head": 4},
    "gemma3_text": SIZES
    | {
        "head_dim": 16,
        "sliding_window": WINDOW,
        "num_hidden_layers": 6,
        "layer_types": ["sliding_attention"] * 5 + ["full_attention"],
    },
}


def checkpoint(folder, family="llama", **settings):
    config = transformers.AutoConfig.for_model(family, **COMMON | FAMILIES[family] | settings)
    return tiny.save(
        folder, lambda: transformers.AutoModelForCausalLM.from_config(config), tiny.word_pieces()
    )


def convert(source, folder, precision="fp16", *kept):
    return from_checkpoint(source, ExportOptions(precision, kept), folder)


def edit_config(folder, **changes):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))
