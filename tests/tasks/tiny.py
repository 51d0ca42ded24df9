"""Tiny local checkpoints with random weights, saved as their real libraries save them.

Each builder writes into a folder and returns it. Weights are drawn wider than the libraries'
defaults, which would leave every output near zero and every argmax a near tie.
"""

import json
import shutil
import string

import torch
import transformers

transformers.logging.disable_progress_bar()

LETTERS = string.ascii_lowercase
WORD_PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *LETTERS, *(f"##{c}" for c in LETTERS)]
WORD_PIECES += ["the", "and", "film", "not", "it", "is", ".", ",", "!"]


def save(folder, build, *parts):
    torch.manual_seed(0)
    for part in (build(), *parts):
        part.save_pretrained(folder)
    return folder


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))


def word_pieces(kind="BertTokenizer"):
    vocab = {piece: index for index, piece in enumerate(WORD_PIECES)}
    return getattr(transformers, kind)(vocab=vocab, model_max_length=160)


def distilbert(folder, **settings):
    """A sentiment classifier, for `text-classification`."""
    defaults = {"id2label": {0: "NEGATIVE", 1: "POSITIVE"}}
    config = transformers.DistilBertConfig(
        vocab_size=len(WORD_PIECES),
        dim=16,
        hidden_dim=32,
        n_layers=1,
        n_heads=2,
        max_position_embeddings=160,
        initializer_range=0.3,
        **defaults | settings,
    )
    return save(
        folder,
        lambda: transformers.DistilBertForSequenceClassification(config),
        word_pieces("DistilBertTokenizer"),
    )


def wav2vec2(folder):
    """A speech recogniser on raw audio with a tokenizer of letters, for `ctc`."""
    letters = ["<pad>", "<s>", "</s>", "<unk>", "|", *LETTERS.upper(), "'"]
    write_json(folder / "vocab.json", {letter: index for index, letter in enumerate(letters)})
    config = transformers.Wav2Vec2Config(
        vocab_size=len(letters),
        hidden_size=16,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        conv_dim=(8, 8, 8),
        conv_kernel=(20, 10, 8),
        conv_stride=(10, 8, 8),
        num_conv_pos_embeddings=8,
        num_conv_pos_embedding_groups=2,
        initializer_range=0.3,
    )
    return save(
        folder,
        lambda: transformers.Wav2Vec2ForCTC(config),
        transformers.Wav2Vec2CTCTokenizer(str(folder / "vocab.json")),
        transformers.Wav2Vec2FeatureExtractor(),
    )


def bert(folder, kind="BertModel", **settings):
    config = transformers.BertConfig(
        vocab_size=len(WORD_PIECES),
        hidden_size=16,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        max_position_embeddings=160,
        initializer_range=0.3,
        **settings,
    )
    return save(folder, lambda: getattr(transformers, kind)(config), word_pieces())


def tagger(folder):
    tags = ["O", *(f"{prefix}-{kind}" for kind in ("PER", "LOC", "ORG") for prefix in "BI")]
    return bert(folder, "BertForTokenClassification", id2label=dict(enumerate(tags)))


def reader(folder):
    return bert(folder, "BertForQuestionAnswering")


def cross_encoder(folder):
    return bert(folder, "BertForSequenceClassification", num_labels=1)


def dinov2(folder):
    """As in the real one, the config's size is not the processor's."""
    config = transformers.Dinov2Config(
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        image_size=56,
        patch_size=8,
        initializer_range=0.1,
    )
    processor = {
        "image_processor_type": "BitImageProcessor",
        "size": {"shortest_edge": 36},
        "do_center_crop": True,
        "crop_size": {"height": 32, "width": 32},
    }
    write_json(folder / "preprocessor_config.json", processor)
    return save(folder, lambda: transformers.Dinov2Model(config))


def sentence_bert(folder, pooling=None, dense=False, transformer=""):
    """An encoder in sentence-transformers' layout, for `embedding`."""
    bert(folder / transformer)
    write_json(folder / transformer / "sentence_bert_config.json", {"max_seq_length": 144})
    write_json(folder / "1_Pooling/config.json", pooling or {"pooling_mode_mean_tokens": True})
    stages = {"Transformer": transformer, "Pooling": "1_Pooling"}
    if dense:
        stages["Dense"] = "2_Dense"
        tanh = "torch.nn.modules.activation.Tanh"
        layer = {"in_features": 16, "out_features": 12, "bias": True, "activation_function": tanh}
        write_json(folder / "2_Dense/config.json", layer)
        weights = {"linear.weight": torch.randn(12, 16) / 4, "linear.bias": torch.randn(12)}
        torch.save(weights, folder / "2_Dense/pytorch_model.bin")
    stages["Normalize"] = "3_Normalize"
    modules = [{"path": p, "type": f"sentence_transformers.models.{k}"} for k, p in stages.items()]
    write_json(folder / "modules.json", modules)
    return folder


def resnet(folder):
    """Ten classes, with a processor's config as older checkpoints have it."""
    config = transformers.ResNetConfig(
        embedding_size=8,
        hidden_sizes=[8, 16],
        depths=[1, 1],
        id2label={index: f"thing {index}, object {index}" for index in range(10)},
    )
    processor = {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 32, "crop_pct": 0.9}
    write_json(folder / "preprocessor_config.json", processor)
    return save(folder, lambda: transformers.ResNetForImageClassification(config))


def aurora(folder):
    """A CTC recogniser with AuroraASR's interface: remote code, no tokenizer, SentencePiece."""
    import sentencepiece

    from tests.tasks import aurora_code

    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "bpe256.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(["he was not an ill disposed young man", LETTERS]),
            model_writer=file,
            model_type="bpe",
            vocab_size=40,
            minloglevel=2,
        )
    config = aurora_code.AuroraConfig(
        vocab_size=41, blank_token_id=0, tokenizer_file="bpe256.model"
    )
    config.auto_map = {
        "AutoConfig": "aurora_code.AuroraConfig",
        "AutoModelForCTC": "aurora_code.AuroraForCTC",
    }
    extractor = {"auto_map": {"AutoFeatureExtractor": "aurora_code.AuroraExtractor"}}
    write_json(folder / "preprocessor_config.json", extractor)
    shutil.copy(aurora_code.__file__, folder)
    return save(folder, lambda: aurora_code.AuroraForCTC(config))


def unet(folder, kind="SD 1.5", **saving):
    """A diffusers pipeline's folder with only its UNet, for `denoiser`."""
    from diffusers import UNet2DConditionModel

    def sdxl(prompt_width, ids):
        return {
            "addition_embed_type": "text_time",
            "addition_time_embed_dim": 4,
            "projection_class_embeddings_input_dim": prompt_width + 4 * ids,
        }

    kinds = {
        "SD 1.5": {},
        "LCM": {"time_cond_proj_dim": 8},
        "SDXL base": sdxl(10, 6),
        "SDXL refiner": sdxl(16, 5),
    }
    torch.manual_seed(0)
    UNet2DConditionModel(
        sample_size=8,
        block_out_channels=(16, 32),
        down_block_types=("DownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "UpBlock2D"),
        layers_per_block=1,
        cross_attention_dim=16,
        attention_head_dim=2,
        norm_num_groups=8,
        **kinds[kind],
    ).save_pretrained(folder / "unet", **saving)
    write_json(folder / "model_index.json", {"unet": ["diffusers", "UNet2DConditionModel"]})
    return folder
