"""Entities, spans, orders and picture vectors: from a user's row to the two answers."""

import dataclasses
import json

import numpy as np
import pytest
import transformers

from exportproof.cases.reading import read_cases
from exportproof.cases.selection import Selection
from exportproof.errors import ExportproofError
from exportproof.judge.gates import DEFAULTS
from exportproof.sources.inference import best_task, infer_task
from exportproof.tasks import Case, Pair, Score
from exportproof.tasks.loading import make_task
from exportproof.tasks.question_answering import QuestionAnswering
from exportproof.tasks.ranking import Ranking
from exportproof.tasks.source import Source
from exportproof.tasks.token_classification import TokenClassification, entities
from tests.tasks import tiny
from tests.tasks.direct import Trial, declaring, source_of

BUILDERS = {
    "token-classification": tiny.tagger,
    "question-answering": tiny.reader,
    "ranking": tiny.cross_encoder,
    "image-embedding": tiny.dinov2,
}
TIE = 1e-7


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    root = tmp_path_factory.mktemp("answers")
    return {task: build(root / task) for task, build in BUILDERS.items()}


def answer(task, case, reference, port=None, length=None):
    encoded = task.encode(case, length)
    notes = json.loads(json.dumps(task.notes() | encoded.notes))
    gates = dataclasses.replace(DEFAULTS["fp32"], max_probability_error=None)
    return task.compare(Pair(encoded.inputs, reference, port or reference, None, notes, gates, {}))


@pytest.mark.parametrize(
    ("task", "inferred"),
    [(task, "text-classification" if task == "ranking" else "tensors") for task in BUILDERS],
)
def test_config_without_a_task_keeps_its_meaning_and_is_told_the_better_one(saved, task, inferred):
    source = source_of(saved[task])
    assert infer_task(saved[task]) == inferred
    unnamed = Source(type(source.spec)(), source.checkpoint)
    unnamed.task_name = inferred
    (warning,) = unnamed.task.warnings
    assert f"`task: {task}`" in warning and ("No tokenizer" in warning) == (inferred == "tensors")
    assert source.task.warnings == []


@pytest.mark.parametrize(
    ("task", "changes", "best"),
    [
        ("ranking", {"problem_type": "regression"}, "text-classification"),
        ("ranking", {"id2label": {0: "toxic"}}, "text-classification"),
        ("ranking", {"problem_type": "regression", "sentence_transformers": {}}, "ranking"),
        ("token-classification", {"model_type": "layoutlm"}, "tensors"),
        ("image-embedding", {"num_frames": 16}, "tensors"),
        ("image-embedding", {"architectures": ["Dinov2Backbone"]}, "tensors"),
    ],
)
def test_model_that_only_looks_alike_gets_another_task(tmp_path, task, changes, best):
    file = BUILDERS[task](tmp_path) / "config.json"
    tiny.write_json(file, json.loads(file.read_text()) | changes)
    assert best_task(tmp_path) == best


@pytest.mark.parametrize(
    ("task", "said"),
    [
        ("token-classification", "the port finds"),
        ("question-answering", "the answer is"),
        ("ranking", "the port no longer ranks"),
        ("image-embedding", "pooler_output has a cosine"),
    ],
)
def test_damaged_weights_fail_by_their_answers_with_the_numeric_gates_open(saved, task, said):
    trial = Trial(source_of(saved[task], task), probes=False)
    matrix = [weights for weights in trial.source.module.parameters() if weights.ndim == 2][-1]
    matrix.data = -matrix.data
    gates = {"atol": 1e9, "min_snr_db": -99, "min_agreement": 0}
    gates |= {"min_cosine": 0.999} if task == "image-embedding" else {}
    problems, _ = trial.judge(lambda _, inputs: trial.source.run(inputs), **gates)
    assert any(problem.startswith(said) for problem in problems), problems


@pytest.mark.parametrize(
    ("tags", "found"),
    [
        ("B-PER I-PER B-PER O I-LOC", [(0, 1, "PER"), (2, 2, "PER"), (4, 4, "LOC")]),
        ("B-PER I-LOC I-LOC", [(0, 0, "PER"), (1, 2, "LOC")]),
        ("S-A B-A E-A I-A U-A", [(0, 0, "A"), (1, 2, "A"), (3, 3, "A"), (4, 4, "A")]),
        ("PER PER O WORK-OF-ART", [(0, 1, "PER"), (3, 3, "WORK-OF-ART")]),
    ],
)
def test_tags_of_each_scheme_are_joined_into_entities(tags, found):
    assert entities(tags.split()) == found


def tagged(*classes):
    return {"logits": np.eye(7, dtype=np.float32)[None, list(classes)]}


@pytest.mark.parametrize("tags", [["B-PER", "I-PER", "O", "B-LOC"], [1, 2, 0, 3], "1 2 O B-LOC"])
def test_words_take_their_first_tokens_tag_and_are_scored_as_entities(saved, tags):
    task = TokenClassification(saved["token-classification"])
    case = Case("", fields={"tokens": ["ab", "c", "is", "de"], "ner_tags": tags})
    given = answer(task, case, tagged(5, 1, 3, 2, 0, 3, 0, 5), tagged(0, 1, 0, 0, 0, 3, 3, 0))
    assert given.reference == given.label == 'PER "ab c", LOC "de"'
    assert given.changes == ('the port finds PER "ab", where the reference finds PER "ab c"',)
    assert given.scores == (Score(4, 4), Score(2, 4))


def test_entity_beyond_the_cut_is_missed_by_both_sides(saved):
    task = TokenClassification(saved["token-classification"])
    case = Case("", fields={"tokens": ["a", "b"], "ner_tags": ["B-PER", "B-LOC"]})
    assert answer(task, case, tagged(0, 1, 3), length=3).scores == (Score(2, 3), Score(2, 3))


@pytest.mark.parametrize(("gap", "is_changed"), [(TIE, False), (0.01, True)])
def test_only_a_near_tie_excuses_another_tag(saved, gap, is_changed):
    task, reference = TokenClassification(saved["token-classification"]), tagged(0, 1, 0, 0)
    reference["logits"][0, 1, 3] = 1 - gap
    given = answer(task, Case("", "ab"), reference, tagged(0, 3, 0, 0))
    assert (given.reference, given.is_changed, given.scores) == ('PER "ab"', is_changed, None)


@pytest.mark.parametrize(("tags", "said"), [([0], "1 `ner_tags` for 2"), ([0, 7], "are 0 to 6")])
def test_tags_that_do_not_fit_are_refused(saved, tags, said):
    case = Case("", fields={"tokens": ["a", "b"], "ner_tags": tags})
    with pytest.raises(ExportproofError, match=said):
        TokenClassification(saved["token-classification"]).encode(case, None)


def pointing(starts, ends):
    """Logits for `[CLS] a [SEP] the film is it [SEP]`, from those that are not zero."""
    rows = ([[side.get(at, 0) for at in range(8)]] for side in (starts, ends))
    return dict(zip(("start_logits", "end_logits"), map(np.float32, rows), strict=True))


def question(answers=None):
    return Case("", "a", fields={"text_pair": "The film is it", "answers": answers})


@pytest.mark.parametrize(
    ("starts", "ends", "shown"),
    [
        ({1: 9, 3: 2}, {7: 9, 4: 2}, '"The film" (at 0)'),
        ({6: 3, 4: 2}, {5: 3, 6: 1}, '"film is" (at 4)'),
        ({0: 3, 4: 2}, {0: 2, 4: 2.5}, "no answer"),
    ],
)
def test_answer_is_the_best_span_that_lies_forwards_in_the_context(saved, starts, ends, shown):
    task = QuestionAnswering(saved["question-answering"])
    assert answer(task, question(), pointing(starts, ends)).port == shown


@pytest.mark.parametrize(
    "answers", [["x", "Film!"], {"text": ["film"], "answer_start": [4]}, [{"text": "film"}], "film"]
)
def test_span_is_scored_by_its_words_against_the_nearest_answer(saved, answers):
    task = QuestionAnswering(saved["question-answering"])
    given = answer(task, question(answers), pointing({3: 1}, {4: 1}), pointing({4: 1}, {6: 1}))
    assert given.scores == (Score(1, 1), Score(0.5, 1))


@pytest.mark.parametrize(("gap", "is_changed"), [(TIE, False), (0.01, True)])
def test_only_a_near_tie_excuses_another_span(saved, gap, is_changed):
    task = QuestionAnswering(saved["question-answering"])
    reference = pointing({0: 1, 4: 1}, {0: 1, 4: 1 - gap})
    given = answer(task, question({"text": []}), reference, pointing({4: 1}, {4: 1}))
    assert (given.is_changed, given.scores[1].earned) == (is_changed, not is_changed)


def ranked(*rows):
    """Each row has a query, the reference's score, the port's, and a relevance."""
    answers = []
    for number, (query, *scores, relevance) in enumerate(rows):
        sides = ({"logits": np.array([np.atleast_1d(score)], float)} for score in scores)
        notes = {"text": query, "passage": str(number), "relevance": relevance}
        answers.append(Ranking().compare(Pair({}, *sides, None, notes, DEFAULTS["quantised"], {})))
    return Ranking().together(answers)


def test_pairs_are_ranked_within_their_query_which_counts_once():
    first, lone, *rest = ranked(("q", 3, 1, 1), ("r", 9, 0, 1), ("q", 2, 2, 0), ("q", 0, 0, 0))
    assert first.port == '"2" (2) > "0" (1) > "3" (0)'
    assert first.changes == ('the port no longer ranks "0" above "2"',)
    assert first.scores == (Score(1, 1), Score(0.5, 1))
    assert rest[0].port == '"2" in place 1 of 3 (2)' and "no order" in lone.note
    assert {(other.is_changed, other.scores) for other in (lone, *rest)} == {(None, None)}


@pytest.mark.parametrize(
    ("reference", "port", "is_changed"),
    [
        ([1, 1 - TIE, 0], [1, 2, 0], False),
        ([1, 0.99, 0], [1, 2, 0], True),
        ([1, 1 - TIE, 0], [0, 2, 1], True),  # the tie excuses nothing about the third
        ([2, 1, 0], [2, 1, 1], True),
        ([[0, 1], [5, 5]], [[0, 1], [0, 0]], False),
        ([[0, 1], [5, 5]], [[3, 1], [0, 0]], True),
    ],
)
def test_only_a_near_tie_excuses_another_order(reference, port, is_changed):
    first, *_ = ranked(*(("q", *scores, None) for scores in zip(reference, port, strict=True)))
    assert (first.is_changed, first.metrics["orders_equal"]) == (is_changed, not is_changed)


@pytest.mark.parametrize(
    "fields",
    [
        {"passages": ["a", "b"], "labels": [0, 1]},
        {"passages": '["a", "b"]', "labels": "[0, 1]"},
        {"passages": {"passage_text": ["a", "b"], "is_selected": [0, 1]}},
    ],
)
def test_listed_passages_are_a_case_each(fields):
    cases = Ranking().unpacked(Case("row", "q", fields=fields))
    assert [(case.name, case.text, case.fields, case.label) for case in cases] == [
        ("row", "q", {"text_pair": "a"}, "0"),
        ("row (passage 2)", "q", {"text_pair": "b"}, "1"),
    ]


@pytest.mark.parametrize(
    ("case", "said"),
    [
        (Case("", "q", label="1", fields={"passages": ["a", "b"]}), "a number for each"),
        (Case("", "q", label="good", fields={"text_pair": "a"}), "relevance as a number"),
        (Case("", "q"), "no `passage`"),
    ],
)
def test_ranking_row_that_is_unclear_is_refused(saved, case, said):
    task = Ranking(saved["ranking"])
    with pytest.raises(ExportproofError, match=said):
        task.encode(task.unpacked(case)[0], None)


def test_port_that_loses_the_order_fails_its_row_and_the_report_shows_both_orders(saved, project):
    project.write("port.py", "def load(_): return lambda inputs: [[0.0]]")
    project.write("pairs.csv", "query,passage,label\nq,the film,1\nr,it,1\nq,not it,0\nr,and,0\n")
    model = {"source": str(saved["ranking"]), "task": "ranking", "cases": "pairs.csv"}
    model["artifacts"] = {"flat": {"python": "port.py:load", "precision": "int8"}}
    project.configure({"m": model | {"gates": {"min_snr_db": -99}}}, backends=["python"])
    row = project.compute().row("m/flat/python")
    assert (row["verdict"], row["metrics"]["orders_equal"], row["warnings"]) == ("fail", 0, [])
    assert [" no longer ranks " in reason for reason in row["reasons"]] == [True, True]
    assert (row["quality"]["metric"], row["quality"]["cases"]) == ("MRR", 2)
    page = (project.results / "report.html").read_text()
    assert "the film" in page.partition("<span>Reference</span>")[2]


@pytest.mark.parametrize("task", ["token-classification", "question-answering", "ranking"])
def test_damage_in_a_later_row_of_a_fixed_batch_changes_the_answer(saved, task):
    shapes = dict.fromkeys(("input_ids", "attention_mask", "token_type_ids"), (2, 64))
    trial = Trial(source_of(saved[task], task), declaring(**shapes), probes=False)
    trial.judge(lambda outputs, _: {n: np.stack([a[0], -a[1]]) for n, a in outputs.items()})
    assert any(result.answer and result.answer.is_changed for result in trial.results.values())


@pytest.mark.parametrize("task", ["image-embedding", "tensors"])
def test_picture_has_the_processors_size_and_not_the_configs(saved, task):
    task = source_of(saved["image-embedding"], task).task
    assert task.example(task.cases()[0], None)["pixel_values"].shape == (1, 3, 32, 32)


def test_port_may_give_only_the_vector_under_any_name(saved):
    trial = Trial(source_of(saved["image-embedding"], "image-embedding"), probes=False)
    assert trial.judge(lambda outputs, _: {"vector": outputs["pooler_output"][0]})[0] == []
    assert '"last_hidden_state"' in trial.results["clock"].notes[0]
    assert trial.judge(lambda outputs, _: {"vector": outputs["last_hidden_state"][:, 1]})[0]


def test_pooler_that_was_never_trained_is_left_out_and_clip_gives_its_projection(tmp_path):
    small = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    small |= {"num_attention_heads": 2, "image_size": 32, "patch_size": 8}
    builders = {
        "last_hidden_state": lambda: transformers.ViTModel(
            transformers.ViTConfig(**small), add_pooling_layer=False
        ),
        "image_embeds": lambda: transformers.CLIPModel(
            transformers.CLIPConfig(text_config=small | {"vocab_size": 9}, vision_config=small)
        ),
    }
    for output, build in builders.items():
        source = source_of(tiny.save(tiny.dinov2(tmp_path / output), build), "image-embedding")
        assert list(source.run(source.task.example(source.task.cases()[0], None))) == [output]
        assert len(source.task.warnings) == (output == "image_embeds")


def test_a_sample_of_rows_may_not_part_a_querys_passages(project):
    file = project.write("cases.csv", "query,passage\n" + "a,b\n" * 3)
    with pytest.raises(ExportproofError, match="would part the passages"):
        make_task("ranking").unpacked(read_cases(file, Selection(count=2))[0])
