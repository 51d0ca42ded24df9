"""A key that has no effect is named in a warning, and the config still runs."""

import shutil

import numpy as np
import onnx
import pytest

from exportproof.sources.specs import ModelSpec
from exportproof.tasks.seeded import Sizes
from exportproof.tasks.source import Source
from tests.tasks import tiny

HUB = {"source": "owner/name"}
CHAT = {**HUB, "task": "text-generation"}
DECIDES = {**HUB, "task": "decision", "slots": 4}
LOSS = {"gates": {"max_quantisation_error": 1}}
X = np.ones((1, 4), np.float32)


def one(**settings):
    return {"artifacts": {"a": settings}}


@pytest.fixture
def files(project):
    text = '<ir_version: 9, opset_import: ["": 20]> g (float[N,4] x) => (float[N,4] y) {y=Abs(x)}'
    onnx.save(onnx.parser.parse_model(text), project.folder / "a.onnx")
    project.case("cases/0.npz", x=X)
    project.case("stored.npz", x=X, reference_y=X)
    return project


@pytest.mark.parametrize(
    ("model", "keys"),
    [
        ({**HUB, "length": 8, "probes": {"pin": "x"}}, []),
        ({**CHAT, "length": 8}, []),
        ({**CHAT, "length": 8, **one(format="onnx")}, ["length"]),
        ({**CHAT, **one(format="onnx", length=8)}, ["length"]),
        ({**CHAT, **one(format="coreml", length=8)}, []),
        ({**CHAT, **one(format="onnx", dynamic=True)}, ["dynamic"]),
        ({**DECIDES, **one(format="onnx")}, []),
        ({**DECIDES, **one(format="onnx", dynamic=True)}, ["slots"]),
        ({**DECIDES, **one(path="a.onnx")}, ["slots"]),
        ({**HUB, **LOSS}, ["max_quantisation_error"]),
        ({**HUB, **one(format="gguf", **LOSS)}, ["max_quantisation_error"]),
        ({**HUB, **LOSS, **one(format="gguf", precision="q8_0")}, []),
        ({**one(path="a.onnx"), "probes": {"pin": "x"}}, ["probes"]),
        ({**one(path="a.onnx"), "reference": "stored.npz", "cases": "cases"}, ["cases"]),
        ({**one(path="a.onnx", reference="stored.npz"), "reference": "itself"}, ["reference"]),
    ],
)
def test_the_config_alone_shows_some(files, model, keys):
    files.configure({"m": model})
    (planned,) = files.plan().steps[-1].spec.study.models
    assert [unused.key for unused in planned.rows[-1].unused] == keys


def test_rows_warn_of_what_they_did_not_use_and_the_run_passes(files):
    files.write("words/tokenizer.json", "{}")
    sizes = {"axes": {"N": 1}, "workloads": {"w": {"case": "0", "axes": {"N": 2}}}}
    idle = {"cases": "cases", "gates": {"max_probability_error": 0.1}, "trust_remote_code": True}
    models = {
        "real": {**sizes, **idle, **one(path="a.onnx", tokenizer="words", length=8)},
        "seeded": {**sizes, **one(path="a.onnx")},
    }
    files.configure(models, backends=[{"runtime": "onnxruntime", "min_placement": 0.5}])
    outcome = files.compute()
    assert outcome.status == 0, outcome.output
    real, seeded = map(unused_in, outcome.summary["rows"])
    assert seeded == {"workloads.w.case", "min_placement"}
    assert real == {
        *("axes", "workloads.w.axes", "length", "tokenizer", "trust_remote_code"),
        *("max_probability_error", "min_placement"),
    }


def unused_in(row):
    return {text.split("`")[1] for text in row["warnings"] if "has no effect" in text}


@pytest.mark.parametrize(("answer", "keys"), [(X, {"min_agreement"}), (X.astype(int), set())])
def test_min_agreement_is_not_for_real_numbers(project, answer, keys):
    project.case("stored.npz", x=X, reference_y=answer)
    project.write("port.py", f"def load(_):\n    return lambda x: x.astype('{answer.dtype}')\n")
    model = {"reference": "stored.npz", "gates": {"min_agreement": 0.9}}
    project.configure({"m": {**model, **one(python="port.py:load")}})
    (row,) = project.compute().summary["rows"]
    assert (row["verdict"], unused_in(row)) == ("pass", keys)


def test_a_static_file_keeps_its_own_length_and_its_argmaxes_count(project):
    tiny.distilbert(project.folder / "text")
    model = {"source": "./text", "length": 16, "gates": {"min_agreement": 0.9}}
    project.configure({"m": {**model, **one(format="onnx")}}, backends=["onnxruntime"])
    assert unused_in(project.compute().summary["rows"][0]) == set()
    shutil.copy(project.results / "m/artifacts/a/model.onnx", project.folder)
    for length, keys in ((16, set()), (8, {"length"})):
        model |= {"length": length, **one(path="model.onnx")}
        project.configure({"m": model}, backends=["onnxruntime"])
        assert unused_in(project.compute().summary["rows"][0]) == keys


def test_an_inferred_task_names_the_options_that_it_does_not_take(project):
    tiny.distilbert(project.folder / "text")
    tiny.wav2vec2(project.folder / "speech")
    options = {"blank_id": 0, "piece_offset": 1}
    project.configure({name: {"source": f"./{name}", **options} for name in ("text", "speech")})
    project.update(["checkpoint"])
    text, speech = (
        Source(ModelSpec(None, options=options), project.results / name / "checkpoint").task
        for name in ("text", "speech")
    )
    assert text.warnings == [
        f"`{key}` has no effect here, as the task text-classification does not take it."
        for key in options
    ]
    speech.notes()
    assert [warning.split("`")[1] for warning in speech.warnings] == ["piece_offset"]


@pytest.mark.parametrize(("build", "count"), [(tiny.distilbert, 0), (tiny.resnet, 1)])
def test_length_sizes_seeded_text_and_not_pictures(tmp_path, build, count):
    build(tmp_path / "files")
    task = Source(ModelSpec("tensors"), tmp_path).task
    task.seeded(Sizes(length=8), 0)
    assert sum("`length` has no effect" in warning for warning in task.warnings) == count
