"""`source` alone is a working config for a model that no task claims."""

import datetime

import pytest
import torch
import transformers as hf
from safetensors.torch import load_file

from exportproof.errors import ExportproofError
from exportproof.signature import Axis
from tests.tasks import tiny
from tests.tasks.direct import Trial, declaring, source_of

SMALL = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
PICTURE = {"image_size": 16, "patch_size": 8, **SMALL}
TEXT = {"input_ids": (1, 16), "attention_mask": (1, 16)}
DECODER = {"decoder_input_ids": (1, 6)}


def gpt2():
    return hf.GPT2LMHeadModel(hf.GPT2Config(vocab_size=50, n_embd=8, n_layer=1, n_head=2))


def t5():
    config = hf.T5Config(vocab_size=50, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
    return hf.T5ForConditionalGeneration(config)


def whisper():
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 8}
    both = {f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in sizes.items()}
    tokens = {f"{name}_token_id": 1 for name in ("pad", "bos", "eos", "decoder_start")}
    config = hf.WhisperConfig(vocab_size=50, d_model=8, max_source_positions=10, **both, **tokens)
    return hf.WhisperForConditionalGeneration(config)


def bert():
    return hf.BertForMaskedLM(hf.BertConfig(vocab_size=50, **SMALL))


def clip():
    return hf.CLIPModel(
        hf.CLIPConfig(text_config={"vocab_size": 50, **SMALL}, vision_config=PICTURE)
    )


def vit():
    return hf.ViTForImageClassification(hf.ViTConfig(**PICTURE))  # saved without its processor


def audio_classifier():
    config = hf.Wav2Vec2Config(conv_dim=[4] * 7, num_conv_pos_embedding_groups=2, **SMALL)
    return hf.Wav2Vec2ForSequenceClassification(config)


@pytest.mark.parametrize(
    ("build", "shapes"),
    [
        (gpt2, TEXT),
        (bert, TEXT),
        (t5, TEXT | DECODER),
        (whisper, {"input_features": (1, 80, 20)} | DECODER),
        (clip, TEXT | {"pixel_values": (1, 3, 16, 16)}),
        (vit, {"pixel_values": (1, 3, 16, 16)}),
        (audio_classifier, {"input_values": (1, 16_000)}),
    ],
)
def test_inputs_are_drawn_from_the_checkpoints_config(tmp_path, build, shapes):
    trial = Trial(source_of(tiny.save(tmp_path / "model", build)))
    assert trial.fixture.task == "tensors"
    assert {name: array.shape for name, array in trial.inputs(trial.cases[0]).items()} == shapes
    assert trial.judge()[0] == []


def test_mask_is_never_resized_without_its_tokens(tmp_path):
    signature = declaring(input_ids=(1, Axis("new")), attention_mask=(1, Axis("past + new")))
    trial = Trial(source_of(tiny.save(tmp_path / "model", gpt2)), signature)
    shapes = [{a.shape for a in trial.inputs(sample).values()} for sample in trial.fixture.samples]
    assert {(1, 27)} in shapes and all(len(distinct) == 1 for distinct in shapes)


def test_drawn_inputs_take_a_ready_made_ports_shapes(tmp_path):
    names = ("input_ids", "attention_mask", "token_type_ids")
    signature = declaring(**dict.fromkeys(names, (Axis("batch"), 40)))
    trial = Trial(source_of(tiny.save(tmp_path / "model", bert)), signature)
    inputs = trial.inputs(trial.cases[0])
    assert {name: array.shape for name, array in inputs.items()} == dict.fromkeys(names, (1, 40))
    assert inputs["input_ids"].max() > 1 and not inputs["token_type_ids"].any()


def test_pickled_checkpoint_loads_as_weights_only(tmp_path):
    folder = tiny.bert(tmp_path / "model")
    weights = load_file(folder / "model.safetensors")
    torch.save(weights, folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    assert source_of(folder).module.pooler.dense.weight.equal(weights["pooler.dense.weight"])
    torch.save({**weights, "saved": datetime.date(2020, 1, 1)}, folder / "pytorch_model.bin")
    with pytest.raises(ExportproofError, match="holds more than weights"):
        source_of(folder).task.load()


@pytest.mark.parametrize("content", ["{", "[]"])
def test_damaged_config_is_named(tmp_path, content):
    (tmp_path / "config.json").write_text(content)
    with pytest.raises(ExportproofError, match=r"checkpoint's config\.json"):
        source_of(tmp_path)


def test_decoder_passes_with_nothing_but_its_source_and_a_backend(project):
    tiny.save(project.folder / "model", gpt2)
    project.configure({"lm": {"source": "model"}}, backends=["onnxruntime"])
    assert project.compute().verdicts == {
        "lm/onnx/onnxruntime": "pass",
        "lm/onnx-dynamic/onnxruntime": "pass",
    }
