import json

import pytest

from exportproof.config.spelling import read_config
from exportproof.errors import ExportproofError
from exportproof.plan.loading import load_plan

HUB = {"source": "owner/name"}


def artifact(**settings):
    return {"models": {"m": {**HUB, "artifacts": {"a": settings}}}}


def model(**settings):
    return {"models": {"m": settings}}


def plan_of(project, settings):
    project.config.write_text(json.dumps(settings))
    return project.plan()


def rows_of(plan):
    return [step.name for step in plan.steps if step.kind == "qualify"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": {}}, 'model is not a setting. Did you mean "models"?'),
        ({"timeout": 5}, "models is missing"),
        ({"models": {}}, "models is empty"),
        ({"models": {"../x": HUB}}, '"../x" cannot name a folder'),
        ({"models": {"figures": HUB}}, "has a name that results/ needs"),
        ({"models": {"a": HUB, "A": HUB}}, 'has "A" twice'),
        ({"models": {"m": None}}, "models.m is null, but must be a mapping"),
        (model(), "needs a `source`"),
        (
            model(**HUB, task="ctx"),
            'models.m.task is "ctx", which is not a task. Did you mean "ctc"?',
        ),
        (model(**HUB, cases="nowhere.csv"), "nowhere.csv does not exist"),
        (model(**HUB, length=0), "models.m.length is 0, but must be greater than 0"),
        (model(**HUB, length=True), "must be a number, not true"),
        (model(**HUB, gates={"atoll": 1}), 'gates.atoll is not a setting. Did you mean "atol"?'),
        (model(**HUB, gates={"atol": -1}), "greater than or equal to 0"),
        (model(**HUB, gates={"atol": "inf"}), "finite"),
        (model(**HUB, trust_remote_code=True, revision="main"), "full commit hash"),
        (model(**HUB, task="tensors", blank_id=0), "applies only to the task ctc"),
        (model(**HUB, reference="x.npz"), "the `source` is the reference"),
        (model(source="nets.py"), 'must have the form "file.py:name"'),
        (model(source="nets.py:build"), "nets.py does not exist"),
        (model(source="./checkpoint"), "does not exist"),
        (model(artifacts={"a": {"format": "onnx"}}), "the model has no `source`"),
        (artifact(), "needs a `format`"),
        (artifact(format="onxx"), 'Did you mean "onnx"?'),
        (artifact(format="onnx", precision="palette4"), "not a precision of onnx"),
        (artifact(format="onnx", keep_fp32="auto"), "needs `format: onnx`"),
        (artifact(format="onnx", dynamic=True, length=8), "this is dynamic"),
        (artifact(format="coreml", precision="fp16", keep_fp32=[{}]), "needs `module`"),
        (
            artifact(format="coreml", keep_fp32=[{"modul": "x"}]),
            'keep_fp32[0].modul is not a setting. Did you mean "module"?',
        ),
        (artifact(path="model.tflite"), "does not end in one of"),
        (artifact(path="model.onnx", dynamic=True), "does not apply to a ready-made file"),
        (artifact(repo="a/b", path="../model.onnx"), "inside the repo"),
        ({**artifact(format="coreml"), "backends": ["mlx"]}, "which no listed backend takes"),
        ({**model(**HUB), "backends": ["onnxruntim"]}, 'Did you mean "onnxruntime"?'),
        ({**model(**HUB), "backends": ["mlx", "mlx"]}, 'has "mlx" twice'),
        (
            {**model(**HUB), "backends": [{"runtime": "mlx", "provider": "cpu"}]},
            "only to onnxruntime",
        ),
        (
            {**model(**HUB), "backends": [{"runtime": "mlx", "dtyp": "x"}]},
            'backends[0].dtyp is not a setting. Did you mean "dtype"?',
        ),
        (
            {**model(**HUB), "benchmark": {"run": 3}},
            'benchmark.run is not a setting. Did you mean "runs"?',
        ),
    ],
)
def test_a_bad_config_names_the_file_the_key_and_the_fix(project, settings, message):
    with pytest.raises(ExportproofError, match=r"^config\.yaml: ") as refusal:
        plan_of(project, settings)
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "models:\n  a: {source: x}\n  a: {source: y}\n",
            'line 3: not valid YAML: "a" is given twice',
        ),
        ("models: [\n", "not valid YAML"),
        ("", "holds no settings"),
    ],
)
def test_a_file_that_is_no_config_is_refused(project, text, message):
    with pytest.raises(ExportproofError, match=message):
        read_config(project.write("config.yaml", text))


def test_a_config_saved_on_windows_reads_the_same_or_says_how_to_save_it(project):
    text = "models:\r\n  m: {source: a/b}\r\n"
    project.config.write_bytes(text.encode("utf-8-sig"))
    assert read_config(project.config) == {"models": {"m": {"source": "a/b"}}}
    project.config.write_bytes(text.encode("utf-16"))
    with pytest.raises(ExportproofError, match="Save it as UTF-8"):
        read_config(project.config)


def test_a_source_alone_gets_every_default_row(project):
    assert rows_of(plan_of(project, model(**HUB))) == [
        "m/checkpoint/torch",
        *(f"m/{a}/{b}" for a in ("onnx", "onnx-dynamic") for b in ("onnxruntime", "mlx")),
        *(f"m/coreml-{p}/{b}" for p in ("fp32", "fp16") for b in ("coreml", "coreml-emulated")),
    ]


def test_a_default_artifact_that_no_backend_takes_is_left_out(project):
    assert rows_of(plan_of(project, {**model(**HUB), "backends": ["mlx"]})) == [
        "m/onnx/mlx",
        "m/onnx-dynamic/mlx",
    ]


def test_a_list_of_threads_or_compute_units_is_a_sweep(project):
    backends = [{"runtime": "coreml", "compute_units": ["cpu", "all"]}]
    assert rows_of(plan_of(project, {**artifact(format="coreml"), "backends": backends})) == [
        "m/a/coreml-cpu",
        "m/a/coreml-all",
    ]
    backends = [{"name": "ort", "runtime": "onnxruntime", "threads": [1, 4]}]
    assert rows_of(plan_of(project, {**artifact(format="onnx"), "backends": backends})) == [
        "m/a/ort-t1",
        "m/a/ort-t4",
    ]


def test_gates_follow_the_lower_precision_and_the_nearest_setting(project):
    settings = artifact(format="onnx", gates={"rtol": 0.01})
    settings["models"]["m"]["gates"] = {"rtol": 0.02, "min_agreement": 0.9}
    settings["backends"] = ["onnxruntime", {"runtime": "mlx", "dtype": "float16"}]
    gates = [step.spec.gates for step in plan_of(project, settings).steps if step.kind == "parity"]
    assert [(g.atol, g.rtol, g.min_agreement) for g in gates] == [
        (0.005, 0.01, 0.9),
        (0.05, 0.01, 0.9),
    ]


def test_the_default_config_is_used_only_when_there_is_no_other(project):
    plan = load_plan({"benchmark": False}, [], project.results)
    assert {step.name for step in plan.steps if step.kind == "checkpoint"} == {"sentiment", "asr"}
    assert not any(step.kind == "benchmark" for step in plan.steps)


def test_every_key_is_documented():
    from exportproof.config import schema
    from tests.project import ROOT

    manual = (ROOT / "config" / "README.md").read_text()
    keys = {key for section in schema.Section.__subclasses__() for key in section.model_fields}
    assert sorted(key for key in keys if f"`{key}`" not in manual) == []
