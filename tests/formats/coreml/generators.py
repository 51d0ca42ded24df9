"""Tiny seeded models that generate, and a bare loop over their stateful packages."""

import numpy as np
import torch
import transformers

VOCABULARY = 50
_DECODER = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "initializer_range": 0.2,
}
_WINDOWS = {"sliding_window": 3, "layer_types": ["sliding_attention", "full_attention"]}
_BOTH = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 2, "init_std": 0.3} | {
    f"{side}_{key}": size
    for side in ("encoder", "decoder")
    for key, size in (("attention_heads", 2), ("ffn_dim", 16))
}
FAMILIES = {
    "llama": _DECODER | {"tie_word_embeddings": True},
    "gpt2": {"n_embd": 16, "n_layer": 2, "n_head": 2, "initializer_range": 0.3},
    "mistral": _DECODER | {"sliding_window": 3},
    "gemma2": _DECODER | _WINDOWS,
    "gemma3_text": _DECODER | _WINDOWS,
    "qwen2": _DECODER | _WINDOWS | {"use_sliding_window": True},
    "qwen3": _DECODER,
    "phi3": _DECODER,
    "t5": {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 2, "num_heads": 2},
    "bart": _BOTH,
    "whisper": _BOTH | {"num_mel_bins": 4, "max_source_positions": 6},
}


def generator(family, **changes):
    ids = dict.fromkeys(("pad_token_id", "bos_token_id", "decoder_start_token_id"), 1)
    settings = (
        FAMILIES.get(family, {}) | ids | {"vocab_size": VOCABULARY, "eos_token_id": 2} | changes
    )
    config = transformers.AutoConfig.for_model(family, **settings)
    kind = "Seq2SeqLM" if config.is_encoder_decoder else "CausalLM"
    kind = "SpeechSeq2Seq" if family == "whisper" else kind
    torch.manual_seed(0)
    return getattr(transformers, f"AutoModelFor{kind}").from_config(config).eval()


def encoder_inputs(module, length):
    random = np.random.default_rng(length)
    if module.config.model_type == "whisper":
        return {"input_features": random.standard_normal((1, 4, 12), np.float32)}
    if not module.config.is_encoder_decoder:
        return {}
    mask = (np.arange(length) < length - 1)[None].astype(np.int32)
    return {
        "input_ids": random.integers(3, VOCABULARY, (1, length), np.int32),
        "attention_mask": mask,
    }


def source_logits(module, given, ids):
    inputs = given | {"decoder_input_ids" if given else "input_ids": ids}
    with torch.no_grad():
        return module(**{name: torch.tensor(a) for name, a in inputs.items()}).logits.numpy()


def decoded(graphs, given, ids, pieces):
    *encoder, decoder = graphs
    fixed = {name: np.asarray(array) for run in encoder for name, array in run(given).items()}
    if "attention_mask" in given:
        fixed["encoder_attention_mask"] = given["attention_mask"]
    logits, past = [], 0
    for size in pieces:
        mask = np.triu(np.full((1, 1, size, past + size), -np.inf, np.float16), past + 1)
        step = {"inputIds": ids[:, past : past + size], "causalMask": mask}
        logits.append(decoder(fixed | step)["logits"])
        past += size
    return np.concatenate(logits, axis=1)
