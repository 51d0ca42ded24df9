"""Tiny, randomly initialised members of the model families that the exporters must handle."""

import numpy as np
import torch
import transformers as hf
from torch import nn

from tests.formats.modules import exportable

SIZES = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}


def text(length=7, rows=2):
    ids = np.random.default_rng(length).integers(5, 50, (rows, length))
    mask = np.ones_like(ids)
    mask[-1, -2:] = 0
    return {"input_ids": ids, "attention_mask": mask}


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, dtype=np.float32)


class First(nn.Module):
    """A model's main output alone."""

    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, **inputs):
        return self.net(**inputs)[0]


def distilbert():
    config = hf.DistilBertConfig(vocab_size=50, dim=32, hidden_dim=64, n_layers=2, n_heads=2)
    return hf.DistilBertForSequenceClassification(config), text()


def bert():
    return hf.BertModel(hf.BertConfig(vocab_size=50, **SIZES)), text()


def gpt2():
    tokens = {"bos_token_id": 0, "eos_token_id": 0}
    config = hf.GPT2Config(vocab_size=50, n_embd=32, n_layer=2, n_head=2, use_cache=False, **tokens)
    return hf.GPT2LMHeadModel(config), text()


def t5_encoder():
    config = hf.T5Config(vocab_size=50, d_model=32, d_kv=16, d_ff=64, num_layers=2, num_heads=2)
    return hf.T5EncoderModel(config), text()


def modernbert():
    tokens = {f"{name}_token_id": 0 for name in ("pad", "bos", "eos", "cls", "sep")}
    config = hf.ModernBertConfig(vocab_size=50, local_attention=4, **tokens, **SIZES)
    return hf.ModernBertModel(config), text()


def deberta_v2():
    config = hf.DebertaV2Config(
        vocab_size=50,
        relative_attention=True,
        position_buckets=8,
        pos_att_type=["p2c", "c2p"],
        norm_rel_ebd="layer_norm",
        share_att_key=True,
        position_biased_input=False,
        initializer_range=0.2,
        **SIZES,
    )
    return hf.DebertaV2Model(config), text()


def wav2vec2():
    config = hf.Wav2Vec2Config(
        conv_dim=(8, 8),
        conv_stride=(5, 2),
        conv_kernel=(10, 3),
        num_conv_pos_embeddings=4,
        num_conv_pos_embedding_groups=2,
        **SIZES,
    )
    return hf.Wav2Vec2ForCTC(config), {"input_values": noise(2, 400)}


def whisper_encoder():
    config = hf.WhisperConfig(
        num_mel_bins=8,
        d_model=32,
        encoder_layers=2,
        encoder_attention_heads=2,
        encoder_ffn_dim=64,
        max_source_positions=10,
    )
    encoder = hf.models.whisper.modeling_whisper.WhisperEncoder(config)
    return encoder, {"input_features": noise(2, 8, 20)}


def resnet():
    config = hf.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1])
    return hf.ResNetForImageClassification(config), {"pixel_values": noise(2, 3, 32, 32)}


def unet():
    from diffusers import UNet2DConditionModel

    net = UNet2DConditionModel(
        block_out_channels=(8, 16),
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        layers_per_block=1,
        norm_num_groups=4,
        cross_attention_dim=8,
        attention_head_dim=2,
    )
    return net, {
        "sample": noise(2, 4, 8, 8),
        "timestep": np.array(500),
        "encoder_hidden_states": noise(2, 3, 8),
    }


class Layers(nn.Module):
    """torch's own transformer, recurrent and transposed-convolution layers."""

    def __init__(self):
        super().__init__()
        self.attend = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.recur = nn.LSTM(8, 8, batch_first=True)
        self.widen = nn.ConvTranspose1d(8, 2, 4, stride=2)

    def forward(self, x):
        return (self.widen(self.recur(self.attend(x))[0].transpose(1, 2)),)


def torch_layers():
    return Layers(), {"x": noise(2, 5, 8)}


TEXT = (distilbert, bert, gpt2, t5_encoder, modernbert, deberta_v2)
FAMILIES = (*TEXT, wav2vec2, whisper_encoder, resnet, unet, torch_layers)


def family(build, axes=()):
    torch.manual_seed(0)
    net, example = build()
    return exportable(First(net), example, axes)
