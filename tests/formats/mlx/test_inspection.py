import json
import shutil
import subprocess
import sys

import pytest
from safetensors.numpy import load_file, save_file

from exportproof.errors import ExportproofError
from exportproof.formats.mlx.inspection import INDEX, inspect, recognises
from tests.formats.mlx.checkpoints import edit_config
from tests.project import ROOT


@pytest.fixture
def folder(converted, tmp_path):
    return shutil.copytree(converted("llama", "int8"), tmp_path / "port")


def errors(folder):
    return " ".join(f.message for f in inspect(folder).findings if f.severity == "error")


def split(folder):
    tensors = list(load_file(folder / "model.safetensors").items())
    (folder / "model.safetensors").unlink()
    index = {}
    for n in (1, 2):
        file, part = f"model-0000{n}-of-00002.safetensors", dict(tensors[n - 1 :: 2])
        save_file(part, folder / file)
        index |= dict.fromkeys(part, file)
    (folder / INDEX).write_text(json.dumps({"weight_map": index}))


def test_a_missing_shard_is_an_error_with_or_without_an_index(folder):
    split(folder)
    assert errors(folder) == ""
    (folder / "model-00002-of-00002.safetensors").unlink()
    assert errors(folder).startswith("port lacks model-00002-of-00002.safetensors")
    (folder / INDEX).unlink()
    assert errors(folder).startswith("port has only 1 of its 2 shards")


def test_an_index_of_other_files_altogether_is_passed_over_as_mlx_lm_does(folder):
    (folder / INDEX).write_text('{"weight_map": {"a": "model-00001-of-00009.safetensors"}}')
    assert errors(folder) == ""


def test_a_stale_copy_of_the_weights_is_an_error(folder):
    shutil.copy(folder / "model.safetensors", folder / "model-old.safetensors")
    assert "in model-old.safetensors and model.safetensors" in errors(folder)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", INDEX])
def test_a_file_that_is_cut_short_is_named(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:-9])
    with pytest.raises(ExportproofError, match=f"^port has a damaged {name}"):
        inspect(folder)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_file": "own.py"}, "names code of its own to run (own.py"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "not a decoder-only"),
        ({"model_type": None}, "not a decoder-only"),
    ],
)
def test_a_config_of_code_or_of_another_kind_of_model_is_an_error(folder, changes, message):
    edit_config(folder, **changes)
    assert message in errors(folder)


def test_the_precision_is_that_of_the_coarsest_layer_that_is_really_packed(converted, folder):
    edit_config(folder, quantization={"bits": 8, "group_size": 64, "lm_head": {"bits": 3}})
    assert inspect(folder).precision == "int4"
    shutil.copy(converted("llama", "fp16") / "model.safetensors", folder)
    assert inspect(folder).precision == "fp16"


def test_a_folder_is_recognised_by_its_config_and_weights_together(folder):
    assert recognises(folder)
    assert not recognises(folder / "config.json")
    (folder / INDEX).unlink()
    (folder / "model.safetensors").rename(folder / "model.onnx")
    assert not recognises(folder)


def test_recognition_imports_no_numpy_and_inspection_no_runtime(folder):
    script = f"""
import pathlib, sys
from exportproof.formats.mlx.inspection import inspect, recognises
folder = pathlib.Path({str(folder)!r})
assert recognises(folder) and "numpy" not in sys.modules
assert inspect(folder).outputs and not {{"torch", "mlx", "mlx_lm"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT / "scripts", check=True, timeout=60)
