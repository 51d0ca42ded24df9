"""One copy of the weights is taken from a repo or a folder, and it is one that loads."""

import pytest

from exportproof.sources.selection import needed_files
from exportproof.sources.specs import CheckpointFolder


def shards(pattern):
    return " ".join(pattern.format(f"-0000{n}-of-00002") for n in (1, 2))


SAFE = shards("model{}.safetensors") + " model.safetensors.index.json"
PICKLED = shards("pytorch_model{}.bin") + " pytorch_model.bin.index.json"
HALF = shards("model.fp16{}.safetensors") + " model.safetensors.index.fp16.json"
OLDER_HALF = shards("model{}.fp16.safetensors") + " model.safetensors.fp16.index.json"
UNET = "diffusion_pytorch_model"


@pytest.mark.parametrize("folder", ["", "0_Transformer/"])
@pytest.mark.parametrize(
    ("needed", "others"),
    [
        ("model.safetensors", "pytorch_model.bin modeling.py onnx/model.onnx tf_model.h5"),
        ("pytorch_model.bin", "training_args.bin ggml-model.bin openvino_model.bin model.bin"),
        ("pytorch_model.bin", "adapter_model.safetensors"),
        ("pytorch_model.bin", "model.fp16.safetensors pytorch_model.fp16.bin"),
        ("pytorch_model.bin", "model_fp16.safetensors pytorch_model.safetensors"),
        ("pytorch_model.bin", f"{HALF} {OLDER_HALF}"),
        ("pytorch_model.bin", "model.safetensors.index.json"),
        ("pytorch_model.bin", shards("model{}.safetensors")),
        ("pytorch_model.bin head.safetensors", "head.bin head.fp16.safetensors"),
        ("pytorch_model.bin adapter_config.json adapter_model.safetensors", "adapter_model.bin"),
        ("model.safetensors head.safetensors", "model.any.safetensors stray.bin"),
        ("model.safetensors", f"{SAFE} ._model.safetensors"),
        (PICKLED, f"{HALF} adapter_model.safetensors"),
        (SAFE, f"{PICKLED} {HALF} consolidated.safetensors consolidated.safetensors.index.json"),
        (shards("model.safetensors{}.safetensors") + " model.safetensors.index.json", PICKLED),
        ("layers-0.safetensors layers-1.safetensors model.safetensors.index.json", ""),
        ("model.1.safetensors model.2.safetensors model.safetensors.index.json", ""),
        (HALF, "model.bf16.safetensors pytorch_model.fp16.bin"),
        ("model.fp32.safetensors", "model.fp16.safetensors"),
        ("adapter_model.safetensors", ""),
        ("weights.bin", "adapter_model.safetensors"),
        (f"{UNET}.bin", f"{UNET}.fp16.safetensors {UNET}.non_ema.safetensors"),
        (f"{UNET}.safetensors", f"{UNET}.bin {UNET}.fp16.bin {UNET}.ema.safetensors"),
    ],
)
def test_only_the_copy_that_is_loaded_is_needed(folder, needed, others):
    wanted = sorted(folder + name for name in f"config.json {needed}".split())
    assert needed_files([*(folder + name for name in others.split()), *wanted], False) == wanted


def test_code_is_needed_only_when_it_is_trusted():
    assert needed_files(["modeling.py"], with_code=True) == ["modeling.py"]


def test_a_local_folder_is_picked_from_in_the_same_way(project):
    for name in ("pytorch_model.bin", "model.fp16.safetensors", "fp16/model.safetensors"):
        project.write(f"m/{name}", "weights")
    assert CheckpointFolder(project.folder / "m").needed() == ["pytorch_model.bin"]


def test_a_checkpoint_with_only_a_variant_loads_and_an_unapplied_adapter_is_said(tmp_path):
    from exportproof.tasks import Task
    from tests.tasks import tiny

    folder = tiny.bert(tmp_path)
    weight = Task(folder).load().pooler.dense.weight
    (folder / "model.safetensors").rename(folder / "model.fp16.safetensors")
    tiny.write_json(folder / "adapter_config.json", {"peft_type": "LORA"})
    task = Task(folder)
    assert task.load().pooler.dense.weight.equal(weight)
    (warning,) = task.warnings
    assert "an adapter, which was not applied" in warning
