"""A file with no source: the config that `init` writes for it, and what that can show."""

import json
import shutil
from dataclasses import replace

import pytest
from huggingface_hub import HfApi, ModelInfo

import exportproof
from exportproof.cli import main
from exportproof.config.drafting import usual_sizes
from exportproof.config.spelling import read_config
from exportproof.records.artifacts import Inspection
from exportproof.signature import Axis, Input
from exportproof.sources import hub
from tests.commands import graphs
from tests.project import Project

COMMIT = "1234567890" * 4
PIPER = "rhasspy/piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def initialised(project, source):
    assert main(["init", str(source), "-o", str(project.config)]) == 0
    (model,) = read_config(project.config)["models"].values()
    return model


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("lone"))
    for write in (graphs.noisy, graphs.dropping):
        write(project.folder / "ports" / f"{write.__name__}.onnx")
    graphs.product(project.folder / "ports/faint.onnx", graphs.WEIGHT * 1e-9)  # zero in FP16
    lone = initialised(project, project.folder / "ports")
    plain = {
        "artifacts": {n: lone["artifacts"][n] for n in ("faint", "noisy")},
        "axes": {"batch": 2},
    }
    backends = ["onnxruntime", {"runtime": "mlx", "dtype": "float16"}]
    project.configure({"lone": lone, "plain": plain}, backends=backends)
    project.update(["export", "fixture", "qualify", "parity"])
    found = project.results.glob("*/rows/*/*/*/parity.json")
    return {"/".join((f.parts[-6], *f.parts[-3:-1])): json.loads(f.read_text()) for f in found}


def test_noise_goes_through_but_live_dropout_does_not(rows):
    assert {rows[f"{m}/noisy/onnxruntime"]["verdict"] for m in ("lone", "plain")} == {"unchecked"}
    assert rows["lone/dropping/onnxruntime"]["verdict"] == "fail"
    assert "no source" in rows["lone/noisy/onnxruntime"]["warnings"][0]


def test_a_backend_that_disagrees_fails_but_only_where_that_is_asked(rows):
    names = ("lone/faint/onnxruntime", "lone/faint/mlx", "plain/faint/mlx")
    assert [rows[name]["verdict"] for name in names] == ["unchecked", "fail", "unchecked"]


def test_a_graph_that_keeps_state_is_not_taken_to_draw_noise():
    noisy = Inspection((), (), ops={"random_normal": 1})
    assert noisy.may_draw() and not replace(noisy, states=(Input("s", "float16", (1,)),)).may_draw()


def test_init_reads_a_files_precision_and_says_that_it_has_no_source(project, capsys):
    model = initialised(project, graphs.quantised(project.folder / "q.onnx"))
    assert model["artifacts"] == {"q": {"path": "./q.onnx", "precision": "int8"}}
    assert "no source" in capsys.readouterr().out


def test_a_repo_of_graphs_is_pinned_and_a_large_one_needs_a_name(project, monkeypatch, capsys):
    file, names = graphs.quantised(project.folder / "q.onnx"), ["README.md", "onnx/0.onnx"]

    def info(*_, **__):
        return ModelInfo(id="owner/ports", sha=COMMIT, siblings=[{"rfilename": n} for n in names])

    monkeypatch.setattr(HfApi, "model_info", info)
    monkeypatch.setattr(hub.Snapshot, "fetch", lambda _, __, target: shutil.copy(file, target))
    entry = {"repo": "owner/ports", "revision": COMMIT, "path": "onnx/0.onnx", "precision": "int8"}
    assert initialised(project, "owner/ports")["artifacts"] == {"0": entry}
    project.config.unlink()
    names += [f"onnx/{number}.onnx" for number in range(1, 20)]
    assert main(["init", "owner/ports", "-o", str(project.config)]) == 2
    assert "as in owner/ports/onnx/0.onnx" in capsys.readouterr().err
    assert initialised(project, "owner/ports/onnx/0.onnx")["artifacts"] == {"0": entry}


@pytest.mark.parametrize(
    ("name", "dtype", "axes", "sizes"),
    [
        ("ids", "int64", ["batch_size", "sequence"], [1, 32]),
        ("pixels", "float32", ["s0", "s1", "s2", "s3"], [1, 3, 224, 224]),
        ("input_values", "float32", ["", ""], [1, 16_000]),
        ("mask", "int64", ["batch", "past", "past + 1"], [1, 32, 33]),
        ("signal", "float32", [""], [32]),
    ],
)
def test_dynamic_axes_get_sensible_sizes(name, dtype, axes, sizes):
    signature = (Input(name, dtype, tuple(map(Axis, axes))),)
    assert list(usual_sizes([signature], {}).values()) == sizes


@pytest.mark.real_model
def test_a_piper_voice_goes_through():
    result = exportproof.check(None, PIPER)
    assert result and result.rows[0]["verdict"] == "unchecked"
