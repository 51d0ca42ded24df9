"""What every built-in task promises, on a tiny checkpoint of its kind."""

import dataclasses
import subprocess
import sys

import numpy as np
import pytest

from exportproof import registry
from exportproof.cases.case import Case
from exportproof.errors import ExportproofError
from exportproof.parts import MAIN
from exportproof.sources.inference import best_task
from exportproof.tasks.unread import warnings_about
from tests.generation import checkpoints
from tests.project import ROOT
from tests.tasks import tiny
from tests.tasks.direct import Trial, run_module, source_of
from tests.tasks.tiny_gliformer import gliformer_checkpoint
from tests.tasks.tiny_laya import laya_checkpoint

BUILDERS = {
    "ctc": tiny.wav2vec2,
    "text-classification": tiny.distilbert,
    "token-classification": tiny.tagger,
    "question-answering": tiny.reader,
    "ranking": tiny.cross_encoder,
    "image-embedding": tiny.dinov2,
    "tensors": tiny.bert,
    "embedding": tiny.sentence_bert,
    "image-classification": tiny.resnet,
    "denoiser": tiny.unet,
    "decision": laya_checkpoint,
    "label-scoring": gliformer_checkpoint,
}
JUDGE_ALONE = """
import sys
from pathlib import Path
from exportproof.arrays import load_arrays
from exportproof.judge.gates import DEFAULTS
from exportproof.judge.samples import Judge
from exportproof.records import files
from exportproof.records.fixtures import Fixture
from exportproof.tasks.loading import make_task

folder = Path(sys.argv[1])
fixture = files.read(folder / "fixture.json", Fixture)
sample, task = fixture.samples[0], make_task(fixture.task)
inputs, outputs = (load_arrays(folder / part / sample.file) for part in ("inputs", "reference"))
result = Judge(fixture, DEFAULTS["fp32"], {}, task).sample(sample, inputs, outputs, outputs)
task.summarise([result.answer] if result.answer else [])
print(*result.problems, *{"torch", "transformers", "diffusers", "PIL"} & set(sys.modules))
"""


@pytest.fixture(scope="module", params=BUILDERS)
def trial(request, tmp_path_factory):
    checkpoint = BUILDERS[request.param](tmp_path_factory.mktemp("contract") / "checkpoint")
    return Trial(source_of(checkpoint, request.param))


def test_every_task_is_held_to_this_contract():
    generating = {task for _, task in checkpoints.MODELS.values()}  # see tests/generation
    assert {*BUILDERS, *generating} == set(registry.TASKS)


def test_task_is_chosen_for_its_checkpoint(trial):
    assert best_task(trial.source.checkpoint / "files") == trial.source.task_name


def test_built_in_cases_all_run_and_differ(trial):
    distinct = {b"".join(a.tobytes() for a in trial.inputs(c).values()) for c in trial.cases}
    assert len(distinct) >= 3
    # A decision without questions is answered without the model.
    assert {s.name for s in trial.fixture.skipped if s.kind == "case"} <= {"no-questions"}
    assert (trial.fixture.output_problems, trial.fixture.warnings) == ({}, ())
    assert trial.fixture.output_warnings == {}


def test_only_a_column_that_the_task_does_not_read_draws_a_warning(trial):
    task = trial.source.task
    assert warnings_about(task.cases(), task) == []
    case = task.cases()[0]
    case = dataclasses.replace(case, fields={"passage": "more", **case.fields})
    (warning,) = warnings_about([case], task)
    assert 'the column "passage" of' in warning


def test_source_passes_against_itself(trial):
    assert trial.judge()[0] == []


@pytest.mark.parametrize("damage", [lambda a: a * 1.2, lambda a: a * 0, lambda a: a * np.nan])
def test_damaged_outputs_fail(trial, damage):
    assert trial.judge(lambda outputs, _: {name: damage(a) for name, a in outputs.items()})[0]


def test_what_is_exported_gives_the_sources_outputs(trial):
    task, module = trial.source.task, trial.source.module
    example = task.example(task.cases()[0], task.default_length)
    wanted, given = trial.source.run(example), run_module(task.graphs(module)[MAIN], example)
    for name, values in wanted.items():
        np.testing.assert_allclose(given[name], values, atol=1e-4)


def test_what_is_exported_keeps_the_sources_module_paths(trial):
    module = trial.source.module
    exported = set(dict(trial.source.task.graphs(module)[MAIN].named_modules()))
    assert {""} < exported <= set(dict(module.named_modules()))


def test_case_of_another_kind_is_refused_by_its_line(trial):
    with pytest.raises(ExportproofError, match=r"cases\.jsonl, line 3"):
        trial.source.task.encode(Case("odd", fields={"x": 1}, origin="cases.jsonl, line 3"), None)


def test_verdict_needs_no_checkpoint_and_no_ml_library(trial):
    command = [sys.executable, "-c", JUDGE_ALONE, str(trial.folder)]
    done = subprocess.run(
        command, cwd=ROOT / "scripts", capture_output=True, text=True, timeout=120
    )
    assert (done.returncode, done.stdout.strip()) == (0, ""), done.stderr
