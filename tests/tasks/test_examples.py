import re
import socket

import pytest

from exportproof.config.paths import is_commit
from exportproof.config.spelling import read_config
from exportproof.errors import ExportproofError
from exportproof.plan.loading import load_plan
from tests.project import ROOT

EXAMPLES = ROOT / "config" / "examples"
FILES = sorted(EXAMPLES.glob("*.yaml"))


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_example_plans_without_the_network_or_names_the_file_that_it_needs(
    file, tmp_path, monkeypatch
):
    monkeypatch.setattr(socket, "socket", lambda *_, **__: pytest.fail("It used the network."))
    try:
        plan = load_plan(read_config(file), [file], tmp_path / "results")
    except ExportproofError as error:
        missing = re.search(r'is "(?:\./)?(.+?)/?", but .* does not exist', str(error))
        assert missing, str(error)
        comments = [line for line in file.read_text().splitlines() if line.startswith("#")]
        assert missing[1] in " ".join(comments)
    else:
        assert any(step.kind == "parity" for step in plan.steps)


@pytest.mark.parametrize("name", ["aurora-asr", "embedding", "image", "own-task"])
def test_example_pins_everything_that_it_takes_from_the_hub(name):
    (model,) = read_config(EXAMPLES / f"{name}.yaml")["models"].values()
    published = [artifact for artifact in model["artifacts"].values() if "repo" in artifact]
    assert all(is_commit(entry["revision"]) for entry in (model, *published))


def run_example(project, name):
    project.configure(**read_config(EXAMPLES / f"{name}.yaml"))
    return project.compute()


@pytest.mark.real_model
def test_published_minilm_passes_and_its_quantised_file_loses_a_little(project):
    outcome = run_example(project, "embedding")
    assert outcome.status == 0
    assert outcome.verdicts["minilm/published/onnxruntime"] == "pass"
    assert (
        0.96
        < outcome.row("minilm/published-int8/onnxruntime")["metrics"]["min_pooled_cosine"]
        < 0.995
    )


@pytest.mark.real_model
def test_whisper_gives_the_sources_text(project):
    outcome = run_example(project, "speech-to-text")
    assert outcome.status == 0
    for port in ("onnx/onnxruntime", "onnx/mlx", "coreml-fp16/coreml-emulated"):
        assert outcome.row(f"whisper/{port}")["metrics"]["wer_from_source"] == 0


@pytest.mark.real_model
def test_resnet_keeps_its_top_five(project):
    outcome = run_example(project, "image")
    assert outcome.status == 0
    for port in ("onnx-dynamic/onnxruntime", "coreml-fp32/coreml-emulated"):
        metrics = outcome.row(f"resnet/{port}")["metrics"]
        assert metrics["labels_equal"] == metrics["top5_overlap"] == 1
