import importlib.util

import numpy as np
import pytest
import torch

from exportproof.errors import ExportproofError
from exportproof.signature import Axis
from exportproof.tasks.denoiser import Denoiser
from exportproof.tasks.seeded import Sizes
from tests.tasks import tiny
from tests.tasks.direct import Trial, declaring, source_of, trace_to_onnx

CONTEXT = "encoder_hidden_states"
PLAIN = {"sample": (2, 4, 8, 12), "timestep": (2,), CONTEXT: (2, 16, 1, 77)}
EXTRAS = {
    "SD 1.5": {},
    "LCM": {"timestep_cond": (1, 8)},
    "SDXL base": {"text_embeds": (2, 10), "time_ids": (2, 6)},
    "SDXL refiner": {"text_embeds": (2, 16), "time_ids": (2, 5)},
}


@pytest.fixture(scope="module")
def sdxl(tmp_path_factory):
    return source_of(tiny.unet(tmp_path_factory.mktemp("denoiser") / "sdxl", "SDXL base"))


def seeded(seed=0, axes=None, **shapes):
    return Denoiser().seeded(Sizes(declaring(**PLAIN | shapes), axes or {}), seed)


def stand_in(path, channels_first=True, gain=1.0):
    """A graph with a UNet's interface, in which every input counts."""

    def port(sample, timestep, context):
        tokens = context[:, :, 0].transpose(1, 2) if channels_first else context
        return gain * sample * tokens[:, :4, 5, None, None] + timestep[:, None, None, None] / 999

    inputs = seeded(**{} if channels_first else {CONTEXT: (2, 77, 16)}).inputs
    trace_to_onnx(port, inputs, ["noise_pred"], path)


def test_unet_through_snakemake_passes_a_sound_port_and_fails_a_damaged_one(project, sdxl):
    module = sdxl.module.requires_grad_(False)

    def reverses_the_time_ids(sample, timestep, context, text_embeds, time_ids):
        added = {"text_embeds": text_embeds, "time_ids": time_ids.flip(1)}
        return module(sample, timestep, context[:, :, 0].transpose(1, 2), added_cond_kwargs=added)[
            0
        ]

    inputs = seeded(**EXTRAS["SDXL base"]).inputs
    trace_to_onnx(reverses_the_time_ids, inputs, ["out_sample"], project.folder / "damaged.onnx")
    artifacts = {"ours": {"format": "coreml"}, "damaged": {"path": "damaged.onnx"}}
    model = {"source": str(sdxl.task.checkpoint.resolve()), "artifacts": artifacts}
    project.configure({"unet": model}, backends=["onnxruntime", "coreml-emulated"])
    outcome = project.snakemake()
    assert outcome.status == 1
    assert outcome.verdicts == {
        "unet/ours/coreml-emulated": "pass",
        "unet/damaged/onnxruntime": "fail",
    }
    assert 'output "noise_pred" is off by' in outcome.row("unet/damaged/onnxruntime")["reasons"][0]


def test_converted_models_run_without_a_source_and_give_an_estimate_of_n_steps(project):
    stand_in(project.folder / "unets/sound.onnx")
    stand_in(project.folder / "unets/overflows.onnx", gain=3e38)
    model = {"task": "denoiser", "artifacts": "unets", "pipelines": {"image": {"steps": 20}}}
    benchmark = {"runs": 2, "rounds": 1, "warmup": 0}
    project.configure({"unet": model}, backends=["onnxruntime"], benchmark=benchmark)
    outcome = project.compute()
    assert outcome.verdicts == {
        "unet/sound/onnxruntime": "unchecked",
        "unet/overflows/onnxruntime": "fail",
    }
    assert any("SD 1.5" in note for note in outcome.row("unet/sound/onnxruntime")["notes"])
    totals = {entry["variant"]: entry["total_ms"] for entry in outcome.summary["pipelines"]}
    step = outcome.row("unet/sound/onnxruntime")["latency_ms"]["p50"]
    assert totals == {"sound": pytest.approx(20 * step), "overflows": None}


def test_converted_model_can_be_the_reference_of_one_in_the_other_layout(project):
    stand_in(project.folder / "plain.onnx", channels_first=False)
    stand_in(project.folder / "apple.onnx")
    artifacts = {name: {"path": f"{name}.onnx"} for name in ("plain", "apple")}
    model = {"task": "denoiser", "artifacts": artifacts, "reference": "plain"}
    project.configure({"unet": model}, backends=["onnxruntime"])
    assert project.compute().verdicts["unet/apple/onnxruntime"] == "pass"


@pytest.mark.parametrize("kind", EXTRAS)
def test_kind_is_detected_from_a_checkpoint_and_from_a_signature(tmp_path, kind):
    source = source_of(tiny.unet(tmp_path / "model", kind))
    encoded = source.task.encode(source.task.cases()[0], None)
    extras = {name: array.shape for name, array in encoded.inputs.items() if name not in PLAIN}
    assert (encoded.notes["kind"], extras) == (kind, EXTRAS[kind])
    assert source.run(encoded.inputs)["noise_pred"].shape == encoded.inputs["sample"].shape
    assert seeded(**EXTRAS[kind]).notes["kind"] == kind


def test_timesteps_and_time_ids_are_those_of_a_sampler():
    assert [seeded(seed).inputs["timestep"].tolist() for seed in range(3)] == [
        [999, 999],
        [500, 500],
        [1, 1],
    ]
    assert seeded(time_ids=(2, 6)).inputs["time_ids"].tolist() == [[64, 96, 0, 0, 64, 96]] * 2
    assert seeded(time_ids=(10,)).inputs["time_ids"].tolist() == [64, 96, 0, 0, 6] * 2


def test_guidance_input_is_the_one_that_diffusers_makes():
    from diffusers.models.embeddings import get_timestep_embedding

    wanted = get_timestep_embedding(torch.tensor([7000.0]), 256, downscale_freq_shift=1)
    given = seeded(timestep_cond=(1, 256)).inputs["timestep_cond"]
    np.testing.assert_allclose(given, wanted, atol=5e-3)


def test_open_axes_get_usual_sizes_but_a_width_must_be_given():
    batch = Axis("batch")
    shapes = {
        "sample": (batch, Axis("channels"), Axis("height"), Axis("width")),
        "timestep": (),
        CONTEXT: (batch, Axis("tokens"), Axis("hidden")),
    }
    with pytest.raises(ExportproofError, match='"hidden": 1'):
        seeded(**shapes)
    inputs = seeded(axes={"hidden": 16, "width": 96}, **shapes).inputs
    assert [array.shape for array in inputs.values()] == [(2, 4, 64, 96), (), (2, 77, 16)]


def test_graph_that_is_no_unet_is_refused():
    with pytest.raises(ExportproofError, match="use `task: tensors`"):
        Denoiser().seeded(Sizes(declaring(z=(1, 4, 8, 8))), 0)


def test_source_gives_the_same_noise_for_both_layouts(sdxl):
    trials = [
        Trial(sdxl, declaring(**PLAIN | EXTRAS["SDXL base"] | layout))
        for layout in ({"time_ids": (12,)}, {CONTEXT: (2, 77, 16), "timestep": (1,)})
    ]
    apple, plain = (trial.reference(trial.cases[0])["noise_pred"] for trial in trials)
    assert apple.shape == PLAIN["sample"]
    np.testing.assert_allclose(apple, plain, atol=1e-5)


def test_users_own_arrays_are_put_in_the_ports_layout(sdxl, tmp_path):
    arrays = seeded(**EXTRAS["SDXL base"] | {CONTEXT: (2, 77, 16), "timestep": ()}).inputs
    np.savez(tmp_path / "step.npz", **arrays)
    trial = Trial(sdxl, declaring(**PLAIN | EXTRAS["SDXL base"]), tmp_path / "step.npz")
    inputs = trial.inputs(trial.cases[0])
    assert inputs[CONTEXT][1, 3, 0, 70] == arrays[CONTEXT][1, 70, 3]
    assert inputs["timestep"].tolist() == [999, 999]


def test_probes_keep_timesteps_whole_for_a_port_that_takes_integers(sdxl):
    trial = Trial(sdxl, declared="dynamic")
    timesteps = trial.inputs(trial.fixture.sample("batch=4"))["timestep"]
    assert len(set(timesteps)) > 1 and not (timesteps % 1).any()


def test_length_is_the_latents_side(sdxl):
    assert sdxl.task.encode(sdxl.task.cases()[0], 16).inputs["sample"].shape == (2, 4, 16, 16)


def test_unet_alone_with_only_fp16_weights_loads(tmp_path):
    source = source_of(tiny.unet(tmp_path / "model", variant="fp16") / "unet")
    assert (source.task_name, source.module.dtype) == ("denoiser", torch.float32)


def test_missing_extra_is_named(sdxl, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ExportproofError, match=r"exportproof\[denoiser\]"):
        sdxl.task.load()
