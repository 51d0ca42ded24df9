"""A small GLiFormer checkpoint with random weights, built and saved by the `gliformer` package."""

import tempfile

import torch
import transformers
from tokenizers import processors

from exportproof.locations import SAMPLES
from tests.tasks.tiny_laya import byte_pairs, named


def gliformer_checkpoint(folder, head=None, **settings):
    from gliformer import GLiFormer

    pairs = byte_pairs((SAMPLES / "labels.jsonl").read_text(), 420)
    pairs.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    backbone = transformers.DebertaV2Config(
        vocab_size=pairs.get_vocab_size(),
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        relative_attention=True,
        position_buckets=16,
        pos_att_type=["p2c", "c2p"],
        position_biased_input=False,
        share_att_key=True,
        norm_rel_ebd="layer_norm",
        initializer_range=0.2,
    )
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as base:
        backbone.save_pretrained(base)
        named(pairs).save_pretrained(base)
        config = {
            "model_name": base,
            "hidden_size": 32,
            "max_len": 256,
            "classification_config": {"pooling_type": "cls", **(head or {})},
            **settings,
        }
        GLiFormer.load_from_config(config, backbone_from_pretrained=False).save_pretrained(folder)
    return folder


# As the published checkpoint has it.
LAYOUT = {"model_variant": "layout", "backbone_type": "deberta_2d", "layout_image_tokens": False}
