"""`keep_fp32` for models that generate, with faults planted in their weights."""

import yaml
from safetensors.numpy import load_file, save_file

from tests.generation import checkpoints

CASES = '{"text": "The keeper climbed"}\n{"text": "Three things"}\n'


def scaled(folder, factors):
    file = folder / "model.safetensors"
    weights = load_file(file)
    for name, factor in factors.items():
        weights[name] = weights[name] * factor
    save_file(weights, file, {"format": "pt"})


def rows(project, backend, **artifacts):
    project.write("cases.jsonl", CASES)
    model = {"source": "net", "task": "text-generation", "cases": "cases.jsonl"}
    model |= {"max_new_tokens": 6, "artifacts": artifacts}
    project.configure({"net": model}, backends=[backend])
    return {row["artifact"]: row for row in project.compute().summary["rows"]}


def test_a_decoders_norm_that_overflows_is_kept_and_its_weights_stay_compressed(project):
    checkpoints.decoder(project.folder / "net", num_hidden_layers=1)
    scaled(project.folder / "net", {"model.layers.0.mlp.down_proj.weight": 300})
    auto = {"format": "coreml", "precision": "int8", "keep_fp32": "auto"}
    row = rows(project, "coreml-emulated", auto=auto)["auto"]
    repair = row["repair"]
    assert (row["verdict"], repair["pin"]) == ("pass", "[{module: model.norm}]")
    assert (repair["fp16_share"], repair["held_out_passed"], repair["held_out_total"]) == (1, 6, 6)


def test_an_encoder_and_a_decoder_share_one_recipe_whose_pin_gives_the_same_bytes(project):
    checkpoints.t5(project.folder / "net")
    feed_forward = ("encoder.block.0.layer.1", "decoder.block.0.layer.2")
    scaled(project.folder / "net", {f"{at}.DenseReluDense.wo.weight": 1000 for at in feed_forward})
    auto = {"format": "coreml", "precision": "fp16", "keep_fp32": "auto"}
    row = rows(project, "coreml-emulated", a=auto)["a"]
    recipe = yaml.safe_load(row["repair"]["pin"])
    assert row["verdict"] == "pass"
    assert recipe == [{"module": f"{part}.final_layer_norm"} for part in ("encoder", "decoder")]
    pinned = rows(project, "coreml-emulated", a=auto | {"keep_fp32": recipe})["a"]
    assert pinned["sha256"] == row["sha256"]


def test_three_onnx_graphs_share_one_recipe(project):
    checkpoints.t5(project.folder / "net")
    file = project.folder / "net/model.safetensors"
    weights, layer = load_file(file), "decoder.block.0.layer.2.DenseReluDense"
    weights[f"{layer}.wi.weight"][5] = 0  # so the huge weights change nothing but their scales
    weights[f"{layer}.wo.weight"][:, 5] = 500
    save_file(weights, file, {"format": "pt"})
    auto = {"format": "onnx", "precision": "int8", "keep_fp32": "auto"}
    row = rows(project, "onnxruntime", a=auto)["a"]
    pin = "[{module: decoder.block.*.layer.*.DenseReluDense.wo}]"
    assert (row["verdict"], row["repair"]["pin"]) == ("pass", pin)
