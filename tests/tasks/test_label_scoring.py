"""`label-scoring`, through the real gliformer package on small checkpoints with random weights."""

import importlib.util
import json
import shutil

import numpy as np
import pytest
import torch

from exportproof.cases.case import Case
from exportproof.cases.reading import read_cases
from exportproof.errors import ExportproofError, MisfitError
from exportproof.judge.gates import gates_for
from exportproof.judge.samples import Judge
from exportproof.locations import SAMPLES
from exportproof.parts import MAIN
from exportproof.records.fixtures import Fixture, Sample
from exportproof.signature import Input
from exportproof.sources.calling import to_arrays, to_tensors
from exportproof.sources.inference import infer_task
from exportproof.tasks.label_scoring.task import LabelScoring
from exportproof.tasks.seeded import Sizes
from tests.tasks.ports import damage, run_defaults, samples_of
from tests.tasks.tiny_gliformer import LAYOUT, gliformer_checkpoint

CASES = {case.name: case for case in read_cases(SAMPLES / "labels.jsonl")}
PUBLISHED = Sizes(
    (Input("input_ids", "int32", (1, 128)), Input("category_positions", "int32", (1, 8)))
)


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return gliformer_checkpoint(tmp_path_factory.mktemp("gliformer"), **LAYOUT)


@pytest.fixture(scope="module")
def task(checkpoint):
    return LabelScoring(checkpoint)


@pytest.fixture(scope="module")
def defaults(checkpoint, tmp_path_factory):
    return run_defaults(tmp_path_factory.mktemp("defaults"), "labels", checkpoint)


def case_of(text, labels):
    return Case("it", text, fields={"labels": labels}, origin="cases.csv, line 2")


def native_logits(task, case):
    """What the model gives inside the library's own `classify`."""
    seen = []
    hook = task.load().register_forward_hook(lambda *call: seen.append(call[-1].cat_logits))
    task.gliformer.classify(case.text, case.fields["labels"])
    hook.remove()
    return seen[0].numpy()


@pytest.mark.parametrize("layout", [LAYOUT, {}], ids=["deberta_2d", "deberta-v2"])
def test_the_reference_and_the_port_give_the_logits_of_gliformers_classify(tmp_path, layout):
    task = LabelScoring(gliformer_checkpoint(tmp_path, **layout))
    model, marker = task.load(), task.gliformer.config.cat_token
    for case in (*CASES.values(), case_of(f"a {marker} in the text", ["yes", "no"])):
        wanted = native_logits(task, case)
        for length in (None, 128):
            tensors = to_tensors(task.encode(case, length).inputs)
            with torch.no_grad():
                results = task.reference(model, tensors), task.graphs(model)[MAIN](**tensors)
            for result in map(to_arrays, results):
                used = result["logits"][:, : len(case.fields["labels"])]
                np.testing.assert_allclose(used, wanted, atol=2e-5, equal_nan=False)


def test_static_inputs_are_those_of_the_published_port(task):
    inputs = task.example(CASES["support"], task.default_length)
    assert {name: (array.dtype.name, array.shape) for name, array in inputs.items()} == {
        "input_ids": ("int32", (1, 128)),
        "attention_mask": ("int32", (1, 128)),
        "parent_position": ("int32", (1, 1)),
        "category_positions": ("int32", (1, 8)),
    }
    wider = LabelScoring(task.checkpoint, {"slots": 12}).example(CASES["support"], 64)
    assert wider["category_positions"].shape == (1, 12)


def judged(task, port, **gates):
    """A port's eight slots, for three labels."""
    (encoded,) = task.calls(CASES["support"], None, PUBLISHED)
    sample = Sample("support", "case", "", label="billing", notes=encoded.notes)
    fixture = Fixture("label-scoring", "source", (sample,), {}, dict(task.outputs))
    judge = Judge(fixture, gates_for("fp16", "float32", gates), {}, LabelScoring())
    reference = {"logits": np.float32([[6, 5.875, -7, *[-1e4] * 5]])}
    return judge.sample(sample, encoded.inputs, reference, {"scores": np.float32([port])})


def test_only_the_used_slots_are_compared_and_recorded(task):
    result = judged(task, [6, 5.875, -7.125, 99, 0, -3, 8, 1])
    assert result.problems == ()
    assert result.outputs[0].max_abs_error == 0.125
    assert result.answer.reference == "billing (0.998); logits 6, 5.875, -7"
    assert result.answer.port == "billing (0.998); logits 6, 5.875, -7.125"
    assert result.answer.metrics["accuracy"] == 1


@pytest.mark.parametrize(
    ("port", "problem"),
    [
        ([6.2, 5.875, -7], None),
        ([6, 5.875, -7.3], "is off by 0.3 (limit 0.25"),
        ([5.9, 5.95, -7], 'the top label is "delivery", where the reference has "billing"'),
    ],
)
def test_the_examples_fp16_gate_is_a_quarter_and_an_equal_top_label(task, port, problem):
    problems = judged(task, [*port, *[0] * 5], atol=0.25, rtol=0).problems
    assert [problem in found for found in problems] == ([True] if problem else [])


@pytest.mark.parametrize(
    ("text", "labels", "message"),
    [
        ("z " * 150, ["a"], r"is \d+ tokens with its labels, and the port takes 128"),
        ("z " * 300, ["a"], r"is \d+ tokens with its labels, and the checkpoint takes 256"),
        ("text", list("abcdefghi"), "has 9 labels, and the port has 8 slots"),
        ("text", ["a", "b", "a"], 'has the label "a" twice'),
        ("text", ["a [CLASS] b"], "starts a label"),
        ("text", [], "needs `labels`"),
        ("text", None, "needs `labels`"),
        (None, ["a"], "has no `text`"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_case_that_the_port_cannot_take_is_an_error_and_not_a_skip(task, text, labels, message):
    with pytest.raises(ExportproofError, match=f"cases.csv, line 2.*{message}") as raised:
        task.calls(case_of(text, labels), None, PUBLISHED)
    assert not isinstance(raised.value, MisfitError)


def test_an_empty_text_is_skipped_as_the_library_skips_it(task):
    with pytest.raises(MisfitError, match="its text is empty"):
        task.encode(case_of(" ", ["a"]), None)


@pytest.mark.parametrize("cell", ["a, b|c", '["a, b", "c"]'])
def test_a_table_holds_its_labels_in_one_cell(task, cell):
    assert task.encode(case_of("text", cell), None).notes["labels"] == ["a, b", "c"]


@pytest.mark.parametrize(
    ("head", "named"),
    [
        ({"pooling_type": "mean"}, "MeanPooling"),
        ({"scorer_type": "scaled-dot"}, "ScaledDotScorer"),
        ({"anchor_mode": "fixed"}, "FixedAnchorLayer"),
        ({"anchor_modeling": "mlp"}, "MLPAnchorModeling"),
        ({"anchor_normalization": "l2"}, "L2AnchorNormalization"),
        ({"anchor_refine_layers": 1}, "refinement layers"),
        ({"embed_cat_token": False}, "embed_cat_token"),
    ],
)
def test_a_head_that_the_port_does_not_cover_is_refused_by_name(tmp_path, head, named):
    with pytest.raises(ExportproofError, match=f"{named}.* The port covers"):
        LabelScoring(gliformer_checkpoint(tmp_path, head)).load()


def test_a_backbone_with_code_of_its_own_needs_trust(checkpoint, tmp_path):
    file = shutil.copytree(checkpoint, tmp_path / "copy") / "gliner_config.json"
    settings = json.loads(file.read_text())
    settings["encoder_config"]["auto_map"] = {"AutoModel": "modeling.Model"}
    file.write_text(json.dumps(settings))
    with pytest.raises(ExportproofError, match="trust_remote_code"):
        LabelScoring(file.parent).load()


def test_the_task_is_inferred_and_a_missing_library_is_named(checkpoint, monkeypatch):
    assert infer_task(checkpoint) == "label-scoring"
    assert (checkpoint / "pytorch_model.bin").is_file()  # as the published one is
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ExportproofError, match=r'pip install "exportproof\[label-scoring\]"'):
        LabelScoring(checkpoint).load()


def test_every_default_artifact_passes_every_case_and_probe(defaults):
    project, outcome = defaults
    assert list(outcome.verdicts.values()) == ["pass"] * 4, outcome.summary
    for name in outcome.verdicts:
        assert outcome.row(name)["skipped"] == outcome.row(name)["warnings"] == []
        assert {*CASES, "reversed labels", "one label"} <= samples_of(project, name).keys()
    assert "tokens=256" in samples_of(project, "labels/onnx-dynamic/onnxruntime")


def test_snakemake_passes_a_sound_port_and_fails_a_damaged_one(project, checkpoint, defaults):
    sound = defaults[0].results / "labels/artifacts/onnx/model.onnx"
    damage(sound, project.folder / "damaged.onnx", "heads.classification.anchor_modeling.proj")
    project.write("cases.csv", "text,labels\nIt never came.,delivery|billing\n")
    artifacts = {"onnx": {"format": "onnx"}, "damaged": {"path": "damaged.onnx"}}
    model = {"source": str(checkpoint), "cases": "cases.csv", "artifacts": artifacts}
    project.configure({"m": model}, backends=["onnxruntime"])
    outcome = project.snakemake()
    assert outcome.status != 0
    assert outcome.verdicts == {"m/onnx/onnxruntime": "pass", "m/damaged/onnxruntime": "fail"}
    assert outcome.row("m/damaged/onnxruntime")["culprit"].startswith("heads.classification")
