"""Our own exports of models that generate, and files made from them, from config to report."""

import csv

import pytest

from exportproof.evidence.verifying import verify
from exportproof.records import files
from exportproof.records.summary import Summary
from exportproof.report.terminal import terminal_report
from tests.generation import surgery
from tests.generation.checkpoints import MODELS
from tests.project import Project

BRIEFLY = {"rounds": 2, "runs": 2, "warmup": 0, "threads": 1}


def model(project, name, **settings):
    source = str(project.folder / f"{name}-checkpoint")
    return {"source": source, "task": MODELS[name][1], "max_new_tokens": 6, **settings}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("generation"))


@pytest.fixture(scope="module")
def exported(project):
    for name, (build, _) in MODELS.items():
        build(project.folder / f"{name}-checkpoint")
    models = {name: model(project, name) for name in MODELS}
    project.configure(models, backends=["torch", "onnxruntime", "mlx", "coreml-emulated"])
    return project.compute()


@pytest.fixture(scope="module")
def elsewhere(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("elsewhere"))


@pytest.fixture(scope="module")
def ported(project, exported, elsewhere):
    chat, whisper = (project.results / name / "artifacts/onnx" for name in ("chat", "whisper"))
    place, changed = elsewhere.folder, surgery.changed
    ports = {
        "chat": [
            changed(chat, place / "no-cache", surgery.without_cache),
            changed(chat, place / "stale-keys", surgery.scale_output("present.1.key", 0.9)),
            changed(chat, place / "sees-padding", surgery.attend_to_padding_in_steps),
        ],
        "whisper": [
            surgery.merged(whisper, place / "merged"),
            surgery.merged(whisper, place / "bad-step", surgery.scale_weight("fc1", 1.1)),
            changed(
                whisper,
                place / "bad-encoder",
                surgery.scale_weight("conv2", 1.1),
                "encoder_model.onnx",
            ),
        ],
    }
    models = {
        name: model(project, name, artifacts={port.name: {"path": port.name} for port in own})
        for name, own in ports.items()
    }
    elsewhere.configure(models, backends=["onnxruntime"])
    return elsewhere.compute()


def test_every_export_passes_with_the_sources_text(exported):
    assert len(exported.verdicts) == 12
    for row in exported.summary["rows"]:
        assert row["verdict"] == "pass", row["reasons"]
        assert row["metrics"]["same_text"] == 1 or row["precision"] == "fp16"


def test_graphs_have_the_names_that_other_tools_look_for(project, exported):
    def graphs(model, artifact):
        folder = project.results / model / "artifacts" / artifact
        assert (folder / "config.json").is_file()
        return {path.name for path in folder.iterdir() if path.suffix in (".onnx", ".mlpackage")}

    assert graphs("chat", "onnx") == {"model.onnx"}
    assert graphs("t5", "onnx") == {
        f"{part}_model.onnx" for part in ("encoder", "decoder", "decoder_with_past")
    }
    assert graphs("whisper", "coreml-fp16") == {"encoder.mlpackage", "decoder.mlpackage"}


def test_probe_that_a_port_cannot_take_is_said(exported):
    assert exported.row("chat/onnx/onnxruntime")["skipped"] == []
    (skipped,) = exported.row("chat/coreml-fp16/coreml-emulated")["skipped"]
    assert skipped["name"] == "a left-padded batch"


def test_speech_has_a_word_error_rate(exported):
    assert exported.row("whisper/onnx/onnxruntime")["metrics"]["wer_from_source"] == 0


def test_results_verify(project, exported):
    assert verify(project.results).problems == []


def test_port_with_no_cache_passes_and_says_so(ported):
    row = ported.row("chat/no-cache/onnxruntime")
    assert row["verdict"] == "pass"
    assert any("no cache" in warning for warning in row["warnings"])


def test_merged_decoder_passes(ported):
    assert ported.row("whisper/merged/onnxruntime")["reasons"] == []


def test_padding_that_only_steps_attend_to_fails(ported):
    decider = ported.row("chat/sees-padding/onnxruntime")["decided_by"]
    assert (decider["sample"], decider["step"]) == ("a left-padded batch", 2)


@pytest.mark.parametrize(
    ("name", "token", "culprit"),
    [
        ("chat/stale-keys", 2, "model.layers.1.self_attn"),
        ("chat/sees-padding", 2, "model.layers.0.self_attn"),
        ("whisper/bad-step", 2, "model.decoder.layers.0.fc1"),
        ("whisper/bad-encoder", 1, "model.encoder.conv2"),
    ],
)
def test_diagnosis_names_the_token_and_then_the_module(ported, name, token, culprit):
    row = ported.row(f"{name}/onnxruntime")
    assert (row["verdict"], row["culprit"]) == ("fail", culprit), row["diagnosis"]
    assert f"at token {token}," in row["diagnosis"]


def test_timing_has_the_first_token_and_the_rate_at_a_stated_length(project, exported, tmp_path):
    timed = Project(tmp_path)
    port = {"path": str(project.results / "chat/artifacts/onnx")}
    settings = {"artifacts": {"port": port}, "workloads": {"long": {"length": 40}}}
    models = {"chat": model(project, "chat", **settings)}
    timed.configure(models, backends=["onnxruntime"], benchmark=BRIEFLY)
    (timing,) = timed.compute().row("chat/port/onnxruntime")["timings"]
    assert (timing["prompt_tokens"], timing["new_tokens"]) == (40, 6)
    for figure in (timing["first_token_ms"], timing["tokens_per_second"]):
        assert 0 < figure["ci95"][0] <= figure["p50"] <= figure["ci95"][1]
    assert timing["first_token_ms"]["p50"] < timing["latency_ms"]["p50"]
    with (timed.results / "tables/generation.csv").open() as file:
        (line,) = csv.DictReader(file)
    assert float(line["tokens_per_second"]) == timing["tokens_per_second"]["p50"]
    summary = files.read(timed.results / "summary.json", Summary)
    assert "mean KL  same text  tokens/s" in terminal_report(summary, timed.results)
