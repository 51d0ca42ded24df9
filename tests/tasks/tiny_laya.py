"""A small Laya checkpoint with random weights, in the layout that the `laya` package loads."""

import json

import torch
import transformers
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from exportproof.locations import SAMPLES

SPECIAL = {name: f"[{name.upper()}]" for name in ("pad", "unk", "cls", "sep", "mask")}


def byte_pairs(text, size):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=list(SPECIAL.values()),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(text.splitlines(), trainer)
    return tokenizer


def named(tokenizer):
    tokens = {f"{name}_token": token for name, token in SPECIAL.items()}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **tokens)


def laya_checkpoint(folder, **settings):
    from laya.common import DecisionModel

    tokenizer = named(byte_pairs((SAMPLES / "decisions.jsonl").read_text(), 640))
    tokenizer.save_pretrained(folder / "tokenizer")
    ids = {"pad": 0, "cls": 2, "bos": 2, "sep": 3, "eos": 3}
    config = transformers.ModernBertConfig(
        vocab_size=len(tokenizer),
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=2,  # one with global attention, and one with a sliding window
        num_attention_heads=2,
        local_attention=16,
        initializer_range=0.1,
        **{f"{name}_token_id": index for name, index in ids.items()},
    )
    config.save_pretrained(folder / "encoder")
    torch.manual_seed(0)
    model = DecisionModel(transformers.ModernBertModel(config), 1, 2)
    with torch.no_grad():  # or every answer would be a near tie
        for weight in model.encoder.layers.parameters():
            weight *= 3 if weight.ndim == 2 else 1
        model.scorer[-1].weight *= 8
        model.scorer[-1].bias += 3  # a pair of logits at zero has no signal for an SNR
        model.act_head[-1].weight *= 4
    save_file(model.state_dict(), folder / "model.safetensors")
    defaults = {
        "encoder": "tiny",
        "head_layers": 1,
        "act_costs": {"escalate": 0.5},
        "max_len": 160,
        "head_max_len": 128,
        "temperature": [1.5, 0.8, 2.0],
        "temperature_by_options": {"choice:11+": 0.7},
    }
    (folder / "rl_agent_config.json").write_text(json.dumps(defaults | settings))
    return folder
