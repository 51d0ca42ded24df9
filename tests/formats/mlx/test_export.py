import json
import shutil
import sys

import pytest
from safetensors.numpy import load_file

from exportproof.errors import ExportproofError
from exportproof.formats.mlx.inspection import inspect
from exportproof.records.artifacts import Selector
from exportproof.registry import FORMATS
from tests.formats.mlx.checkpoints import checkpoint, convert, edit_config


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.fixture
def source(saved, tmp_path):
    return shutil.copytree(saved("llama"), tmp_path / "my [best] model")


@pytest.mark.parametrize("precision", FORMATS["mlx"].precisions)
def test_a_folder_holds_the_precision_that_was_asked_for(converted, precision):
    path = converted("llama", precision)
    found = inspect(path)
    assert (path.name, found.inputs, found.outputs) == ("model.mlx", (), ("logits",))
    assert (found.precision or "fp32", found.findings) == (precision, ())


def test_mlx_lm_generates_from_a_folder_with_the_tokenizer_in_it(converted):
    import mlx_lm

    model, tokenizer = mlx_lm.load(str(converted("llama", "int4")))
    assert tokenizer.tokenize("the film") == ["the", "film"]
    assert len(list(mlx_lm.stream_generate(model, tokenizer, "the film", max_tokens=3))) == 3


def test_another_place_gives_the_same_bytes_and_no_code_or_card(converted, source, tmp_path):
    (source / "tokenization_own.py").write_text("raise SystemExit")
    (source / "README.md").write_text("A card")
    files = contents(convert(source, tmp_path / "out", "int4"))
    assert files == contents(converted("llama", "int4"))
    assert str(tmp_path.parent).encode() not in b"".join(files.values())


def test_a_smaller_group_is_taken_where_it_packs_more_layers(converted, tmp_path):
    narrow = convert(checkpoint(tmp_path / "source", intermediate_size=96), tmp_path, "int8")
    configs = (
        json.loads((p / "config.json").read_text()) for p in (converted("llama", "int8"), narrow)
    )
    assert [config["quantization"]["group_size"] for config in configs] == [64, 32]


def test_selected_layers_keep_the_checkpoints_weights(source, tmp_path):
    path = convert(source, tmp_path, "int4", Selector("*.mlp"), Selector(op=("Embedding",)))
    before, after = (load_file(folder / "model.safetensors") for folder in (source, path))
    packed = {name for name, values in before.items() if values.tolist() != after[name].tolist()}
    assert packed == {name for name in before if "self_attn" in name or "lm_head" in name}


@pytest.mark.parametrize(
    ("module", "message"), [("lm_haed", 'Did you mean "lm_head"'), ("*", "leaves no layer")]
)
def test_a_selector_of_nothing_or_of_everything_is_refused(source, tmp_path, module, message):
    with pytest.raises(ExportproofError, match=message):
        convert(source, tmp_path, "int8", Selector(module))


def test_a_model_with_no_layer_to_pack_is_refused(tmp_path):
    source = checkpoint(tmp_path / "source", hidden_size=16, intermediate_size=24)
    with pytest.raises(ExportproofError, match=r"no layer .* int4.* 16, 24. Use precision"):
        convert(source, tmp_path, "int4")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "aurora"}, 'does not know the architecture "aurora". Try a later'),
        ({"model_file": "own.py"}, "names code of its own"),
        ({"is_encoder_decoder": True}, "not a decoder-only language model"),
        ({"quantization": {"bits": 4, "group_size": 64}}, "already quantised"),
        ({"num_hidden_layers": 3}, "cannot fit these weights .* Missing 9 parameters"),
    ],
)
def test_a_checkpoint_that_cannot_be_converted_says_why(source, tmp_path, changes, message):
    edit_config(source, **changes)
    with pytest.raises(ExportproofError, match=message):
        convert(source, tmp_path)


def test_weights_that_mlx_lm_would_not_read_are_refused(source, tmp_path):
    (source / "adapter_config.json").write_text("{}")
    with pytest.raises(ExportproofError, match="merging any adapter"):
        convert(source, tmp_path)
    (source / "adapter_config.json").unlink()
    (source / "model.safetensors").rename(source / "pytorch_model.bin")
    with pytest.raises(ExportproofError, match="save_pretrained"):
        convert(source, tmp_path)


def test_without_mlx_lm_the_message_names_the_extra(source, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "mlx_lm", None)
    with pytest.raises(ExportproofError, match=r"pip install \"exportproof\[mlx-lm\]\""):
        convert(source, tmp_path)
