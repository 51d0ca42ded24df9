"""`decision`, through the real laya package on a small checkpoint with random weights."""

import dataclasses
import importlib.util
import json
import shutil

import laya
import numpy as np
import pytest

from exportproof.cache.digests import files_under
from exportproof.cases.case import Case
from exportproof.cases.reading import read_cases
from exportproof.errors import ExportproofError, MisfitError
from exportproof.judge.gates import gates_for
from exportproof.judge.samples import Judge
from exportproof.locations import SAMPLES
from exportproof.records.fixtures import Fixture, Sample
from exportproof.signature import Input
from exportproof.sources.calling import to_arrays, to_tensors
from exportproof.sources.inference import infer_task
from exportproof.sources.selection import needed_files
from exportproof.tasks import Pair, Score
from exportproof.tasks.decision.answers import decide
from exportproof.tasks.decision.task import Decision, _questions
from exportproof.tasks.seeded import Sizes
from tests.tasks.ports import damage, run_defaults, samples_of
from tests.tasks.tiny_laya import laya_checkpoint

CASES = {case.name: case for case in read_cases(SAMPLES / "decisions.jsonl")}
ASKED = [name for name, case in CASES.items() if case.fields["questions"]]
ROUNDING = 6e-5  # laya gives four decimals


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return laya_checkpoint(tmp_path_factory.mktemp("laya"))


@pytest.fixture(scope="module")
def task(checkpoint):
    return Decision(checkpoint)


@pytest.fixture(scope="module")
def agent(checkpoint, tmp_path_factory):
    copy = shutil.copytree(checkpoint, tmp_path_factory.mktemp("agent") / "copy")
    return laya.Agent(str(copy), device="cpu")


@pytest.fixture(scope="module")
def defaults(checkpoint, tmp_path_factory):
    return run_defaults(tmp_path_factory.mktemp("defaults"), "laya", checkpoint)


def static(rows, tokens, slots):
    ids = Input("input_ids", "int64", (rows, tokens))
    return Sizes((ids, Input("marker_pos", "int64", (rows, slots))))


def run(task, agent, inputs):
    return to_arrays(task.reference(agent.model, to_tensors(inputs)))


def assert_answers_as_laya(task, agent, case, declared, **options):
    wanted = agent.predict(case.fields["state"], case.fields["questions"], **options)
    calls = task.calls(case, None, declared)
    ours = [d for c in calls for d in decide(_questions(c.notes), run(task, agent, c.inputs))]
    assert [decided.question.key for decided in ours] == list(wanted["answers"])
    assert sum(decided.question.tokens for decided in ours) == wanted["usage"]["input_tokens"]
    assert any(call.cut for call in calls) == wanted["usage"]["truncated"]
    for decided, answer in zip(ours, wanted["answers"].values(), strict=True):
        figures = [decided.confidence, decided.answer_confidence, decided.action]
        theirs = [answer["confidence"], answer["answer_confidence"]]
        theirs.append(answer["action"]["act_probability"])
        if answer["type"] == "choice":
            assert decided.question.options[decided.logits.argmax()] == answer["choice"]
        else:
            figures.append(decided.score)
            theirs.append(answer[answer["type"]])
        if answer["type"] != "noul":
            assert list(decided.question.options) == list(answer["probabilities"])
            figures.extend(decided.probabilities)
            theirs.extend(answer["probabilities"].values())
        assert figures == pytest.approx(theirs, abs=ROUNDING)


@pytest.mark.parametrize("declared", [Sizes(), static(1, 160, 80), static(2, 200, 20)])
@pytest.mark.parametrize("name", ASKED)
def test_answers_are_those_of_layas_predict_at_any_shape(task, agent, name, declared):
    assert_answers_as_laya(task, agent, CASES[name], declared)


def test_a_short_artifact_cuts_a_chat_from_its_start_as_laya_does(task, agent):
    assert_answers_as_laya(task, agent, CASES["chat-state"], static(1, 90, 4), max_len=90)
    assert task.calls(CASES["chat-state"], 90, Sizes())[0].cut.startswith("state cut from ")


@pytest.mark.filterwarnings("ignore:laya. this checkpoint ships invalid temperatures")
def test_parallel_options_and_temperatures_out_of_range_follow_laya(tmp_path):
    folder = laya_checkpoint(tmp_path, option_layout="parallel", temperature=[0.01, 9.0, "x"])
    task, agent = Decision(folder), laya.Agent(str(folder), device="cpu")
    assert "option_ids" in task.example(CASES["short-set"], None)
    assert_answers_as_laya(task, agent, CASES["short-set"], static(1, 160, 8))


def test_options_that_are_not_shown_in_their_own_order_are_put_back(task, agent):
    question = {**CASES["short-question"].fields["questions"]["team"], "option_order": [1, 2, 0]}
    case = Case("rotated", fields={"state": "Where is it?", "questions": {"team": question}})
    assert_answers_as_laya(task, agent, case, Sizes())


def test_end_to_end_feeds_the_graph_what_laya_does(task, agent):
    case, fed, seen = CASES["short-set"], [], []
    hook = agent.model.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs))
    wanted = agent.predict(case.fields["state"], case.fields["questions"])
    hook.remove()
    work = task.extras(case, None, Sizes()).end_to_end
    answers = work(lambda inputs: fed.append(inputs) or run(task, agent, inputs))
    (inputs,) = fed
    assert [a.tolist() for a in inputs.values()] == [tensor.tolist() for tensor in seen]
    assert answers[1][0] == pytest.approx(wanted["answers"]["urgency"]["score"], abs=ROUNDING)


def judged(task, reference, port, precision="fp16", **gates):
    """The task's own problems with a port's outputs for one question of three options."""
    encoded = task.encode(CASES["short-question"], None)
    sample = Sample("case", "case", "", notes=json.loads(json.dumps(encoded.notes)))
    fixture = Fixture("decision", "source", (sample,), {}, dict(task.outputs))
    judge = Judge(fixture, gates_for(precision, "float32", gates), {}, Decision())
    reference, port = (
        {"logits": np.float32([values[:3]]), "act_logits": np.float32([values[3:]])}
        for values in (reference, port)
    )
    return judge.sample(sample, encoded.inputs, reference, port).answer


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
@pytest.mark.parametrize(
    ("port", "problem"),
    [
        ([3.02, 2.5, 0, 1, 1], None),
        ([3.1, 2.5, 0, 1, 1], 'a probability of "team" is off by 0.0165'),
        ([3, 2.5, 0, 1.05, 1], 'the action probability of "team" is off by 0.0125'),
    ],
)
def test_probabilities_are_held_to_a_hundredth_at_every_precision(task, precision, port, problem):
    problems = judged(task, [3, 2.5, 0, 1, 1], port, precision).problems
    assert problems == ((f"{problem} (max_probability_error is 0.01)",) if problem else ())


def test_a_written_gate_replaces_the_tasks_limit(task):
    reference = [3, 2.5, 0, 1, 1]
    assert not judged(task, reference, [3.1, 2.5, 0, 1, 1], max_probability_error=0.02).problems
    assert judged(task, reference, [3.02, 2.5, 0, 1, 1], max_probability_error=0.001).problems


def test_another_top_option_fails_though_the_probabilities_are_close(task):
    answer = judged(task, [1.02, 1, 0, 1, 1], [1, 1.02, 0, 1, 1])
    assert answer.problems == (
        'the top option of "team" is "delivery", where the reference has "billing"',
    )
    assert answer.metrics["top_options_equal"] == 0


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"questions": {}}, "needs a `state`"),
        ({"state": "x"}, "needs `questions`"),
        ({"state": "x", "questions": "{oops"}, "`questions` is not valid JSON"),
        ({"state": "x", "questions": {"q": {"type": "rank"}}}, "unknown type 'rank'"),
    ],
)
def test_a_bad_case_is_refused_with_its_place(task, fields, message):
    with pytest.raises(ExportproofError, match=f"cases.jsonl, line 2.*{message}") as raised:
        task.encode(Case("bad", fields=fields, origin="cases.jsonl, line 2"), None)
    assert not isinstance(raised.value, MisfitError)


def test_a_table_can_hold_its_questions_as_json(task):
    case = CASES["short-set"]
    cells = {"State": case.fields["state"], "Questions ": json.dumps(case.fields["questions"])}
    assert task.encode(dataclasses.replace(case, fields=cells), None).notes == (
        task.encode(case, None).notes
    )


@pytest.mark.parametrize(
    ("declared", "reason"),
    [(static(1, 160, 8), "20 options, and the artifact 8 slots"), (static(1, 32, 20), "32 tokens")],
)
def test_options_are_never_dropped_to_fit_an_artifact(task, declared, reason):
    with pytest.raises(MisfitError, match=reason):
        task.calls(CASES["twenty-options"], None, declared)


def test_loading_leaves_the_checkpoint_as_it_was(tmp_path):
    def contents():
        return {name: (tmp_path / name).read_bytes() for name in files_under(tmp_path)}

    task, before = Decision(laya_checkpoint(tmp_path)), contents()
    task.load()
    task.encode(CASES["short-set"], None)
    assert contents() == before
    laya.Agent(str(tmp_path), device="cpu")
    assert contents() != before  # as laya itself would not


def test_the_task_is_inferred_and_other_checkpoints_in_the_repo_are_left_out(checkpoint):
    own = files_under(checkpoint)
    assert infer_task(checkpoint) == "decision"
    assert needed_files([*own, *(f"multilingual/{name}" for name in own)], False) == sorted(own)


def test_a_missing_library_or_file_is_named(checkpoint, tmp_path, monkeypatch):
    with pytest.raises(ExportproofError, match=r"no Laya checkpoint: it lacks rl_agent_config"):
        Decision(tmp_path).load()
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ExportproofError, match=r'pip install "exportproof\[decision\]"'):
        Decision(checkpoint).load()


def test_every_default_artifact_answers_every_question(defaults):
    _, outcome = defaults
    assert list(outcome.verdicts.values()) == ["pass"] * 4, outcome.summary
    for row in outcome.summary["rows"]:
        assert row["metrics"]["questions"] == sum(
            len(c.fields["questions"]) for c in CASES.values()
        )
        assert [s["name"] for s in row["skipped"] if s["kind"] != "workload"] == ["no-questions"]
        assert row["warnings"] == []


def test_a_dynamic_artifact_has_three_workloads_and_is_probed(defaults):
    project, _ = defaults
    fixture = json.loads((project.results / "laya/fixtures/onnx-dynamic/fixture.json").read_text())
    shapes = {
        workload["name"]: workload["shapes"]["input_ids"] for workload in fixture["workloads"]
    }
    assert list(shapes) == ["short-question", "short-set", "long-set"]
    assert [rows for rows, _ in shapes.values()] == [1, 3, 3]
    assert shapes["short-set"][1] < shapes["long-set"][1] == 160
    samples = samples_of(project, "laya/onnx-dynamic/onnxruntime")
    assert samples["uneven questions"]["kind"] == "probe"
    assert any(name.startswith("tokens=") for name in samples)


def test_snakemake_passes_a_sound_port_and_fails_a_damaged_one(project, checkpoint, defaults):
    sound = defaults[0].results / "laya/artifacts/onnx/model.onnx"
    damage(sound, project.folder / "damaged.onnx", "scorer.1")
    lines = [json.dumps(CASES[name].fields) for name in ("no-questions", "short-set")]
    project.write("cases.jsonl", "\n".join(lines))
    artifacts = {"onnx": {"format": "onnx"}, "damaged": {"path": "damaged.onnx"}}
    model = {"source": str(checkpoint), "cases": "cases.jsonl", "artifacts": artifacts}
    project.configure({"laya": model}, backends=["onnxruntime"])
    outcome = project.snakemake()
    assert outcome.status != 0
    assert outcome.verdicts == {"laya/onnx/onnxruntime": "pass", "laya/damaged/onnxruntime": "fail"}
    damaged = outcome.row("laya/damaged/onnxruntime")
    assert damaged["metrics"]["max_probability_error"] > 0.01
    assert damaged["culprit"].startswith("scorer")
    assert "it has no questions" in outcome.output


def test_right_answers_give_scores_and_only_their_questions_may_change(task, agent):
    plain = {"type": "choice", "instructions": "Which?", "criteria": ["a", "B"]}

    def answer(keys, label=None, **fields):
        fields |= {"state": "Hello.", "questions": dict.fromkeys(keys, plain)}
        encoded = task.encode(Case("one", label=label, fields=fields), None)
        outputs = run(task, agent, encoded.inputs)
        sides = [outputs | {"logits": np.float32([row] * len(keys))} for row in ([0, 1], [1, 0])]
        gates = gates_for("int8", "float32", {"max_accuracy_drop": 0.5})
        return task.compare(Pair(encoded.inputs, *sides, label, encoded.notes, gates, {}))

    assert answer("p", "b").scores == (Score(1, 1), Score(0, 1))
    assert answer("pq", "b").scores is None
    partly = answer("pqr", answers={"p": "a", "q": "a"})
    assert (partly.scores, len(partly.problems), len(partly.changes)) == (
        (Score(0, 2), Score(2, 2)),
        3,
        2,
    )
