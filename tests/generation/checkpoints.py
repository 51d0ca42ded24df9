"""Tiny seeded checkpoints that generate, with a tokenizer of bytes."""

import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from tests.tasks.tiny import save

PIECES = ["<pad>", "<s>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
TOKENS = {"vocab_size": len(PIECES), "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
TEMPLATE = (
    "{% for m in messages %}<s>{{ m.role }}: {{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant:{% endif %}"
)
WINDOW = 96


def tokenizer(**settings):
    pieces = Tokenizer(models.BPE({piece: id for id, piece in enumerate(PIECES)}, []))
    pieces.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    pieces.decoder = decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=pieces, pad_token="<pad>", bos_token="<s>", eos_token="</s>", **settings
    )


def decoder(folder, kind="mistral", **settings):
    """A chat model. As Mistral, it has a sliding window that no short case reaches."""
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 160}
    sizes |= {"sliding_window": WINDOW} if kind == "mistral" else {}
    config = transformers.AutoConfig.for_model(
        kind, **TOKENS | sizes | {"initializer_range": 0.25} | settings
    )
    build = transformers.AutoModelForCausalLM.from_config
    return save(folder, lambda: build(config), tokenizer(chat_template=TEMPLATE))


def t5(folder):
    sizes = {"d_model": 16, "d_ff": 32, "d_kv": 8, "num_heads": 2, "num_layers": 1}
    config = transformers.T5Config(**TOKENS, **sizes, decoder_start_token_id=0, n_positions=64)
    build = transformers.T5ForConditionalGeneration
    return save(folder, lambda: build(config), tokenizer(model_max_length=64))


def whisper(folder):
    """It hears one second."""
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    config = transformers.WhisperConfig(
        **TOKENS,
        **{f"{part}_{name}": n for part in ("encoder", "decoder") for name, n in sizes.items()},
        d_model=16,
        num_mel_bins=8,
        max_source_positions=50,
        max_target_positions=64,
        decoder_start_token_id=1,
        suppress_tokens=list(range(3, 100)),
        begin_suppress_tokens=[2],
        init_std=0.3,
    )
    extractor = transformers.WhisperFeatureExtractor(feature_size=8, chunk_length=1)
    build = transformers.WhisperForConditionalGeneration
    return save(folder, lambda: build(config), tokenizer(), extractor)


MODELS = {
    "chat": (decoder, "text-generation"),
    "t5": (t5, "text-generation"),
    "whisper": (whisper, "speech-to-text"),
}
