"""Quality over a set of cases, and what a budget excuses and does not."""

import dataclasses
import tempfile
from pathlib import Path

import numpy as np
import pytest

from exportproof.arrays import save_arrays
from exportproof.judge.gates import gates_for
from exportproof.judge.rows import RowFolders, judge_row
from exportproof.records import files
from exportproof.records.fixtures import Fixture, OutputRule, Sample, Skipped
from exportproof.records.provenance import FILE, Provenance
from exportproof.records.runs import Call, Run
from exportproof.tasks import Answer, Score, Task
from exportproof.tasks.loading import make_task

# The two are close, so that only the answer tells them apart.
FIRST, SECOND = (np.array([[*pair, -3]], np.float32) for pair in ((3.02, 2.98), (2.98, 3.02)))
BUDGETS = [{"max_accuracy_drop": 0.5}, {"max_changed_answers": 0.5}]


@pytest.fixture
def judged(tmp_path):
    """The source says class 0 to ten cases and a probe. So does the port, but for `given`."""

    def judge(given=(), labels="0" * 10, precision="int8", task=None, source=(), more=(), **gates):
        home = Path(tempfile.mkdtemp(dir=tmp_path))
        samples = [
            Sample(str(n), "case", f"{n}.npz", label=label.strip() or None)
            for n, label in enumerate(labels)
        ] + [Sample("probe", "probe", "probe.npz")]
        calls = [Call(s.name, "first", s.file) for s in samples] + [
            Call("0", "repeat", "again.npz")
        ]
        given = {"again": dict(given).get("0", FIRST), **dict(given)}
        parts = {"inputs": {}, "reference": {}, "source": dict(source), "outputs": given}
        for part, own in parts.items():
            (home / part).mkdir()
            for call in calls:
                logits = own.get(Path(call.file).stem, FIRST)
                save_arrays(home / part / call.file, {} if logits is None else {"logits": logits})
        rules = {"logits": OutputRule(argmax=True)}
        reference = "dequantised" if source else "source"
        fixture = Fixture("text-classification", reference, tuple(samples), {}, rules)
        notes = {"blank": 2, "pieces": ["yes", "no"], "piece_offset": 0}
        files.write(home / "fixture.json", dataclasses.replace(fixture, notes=notes, **dict(more)))
        files.write(home / "run.json", Run("native", calls=tuple(calls)))
        files.write(home / FILE, Provenance("qualify", "", "", {}, {}, {}))
        limits = gates_for(precision, "float32", gates)
        parity = judge_row(RowFolders(home, home, None), limits, {}, lambda n: task or make_task(n))
        return files.as_read(parity)

    return judge


def flipped(names):
    return dict.fromkeys(names, SECOND)


def test_quality_is_given_with_no_budget_and_a_changed_answer_still_fails(judged):
    parity = judged(flipped("129"), "0000000011")
    found = parity.quality
    assert (found.metric, found.reference, found.port) == ("accuracy", 0.8, 0.7)
    assert (found.gained, found.lost, found.cases) == (1, 2, 10)
    assert found.ci95[0] < found.change == pytest.approx(-0.1) and found.ci95[1] > 0
    assert parity.verdict == "fail" and 'the top label is "1"' in parity.reasons[1]
    names = ("argmax_agreement", "overall_argmax_agreement", "changed_answers")
    assert [parity.metrics[name] for name in names] == pytest.approx([0, 0.7, 0.3])


@pytest.mark.parametrize(
    ("gate", "spent"), [("max_accuracy_drop", 0.1), ("max_changed_answers", 0.3)]
)
def test_a_budget_holds_up_to_its_limit(judged, gate, spent):
    within, over = (
        judged(flipped("029"), "0000000011", **{gate: n}) for n in (spent, spent - 0.01)
    )
    assert (within.verdict, over.verdict) == ("pass", "fail")
    (reason,) = over.reasons
    assert f"({gate} is {spent - 0.01:g})" in reason
    assert over.decided_by.is_overall and over.decided_by.breach.value == pytest.approx(spent)


def test_an_overspent_budget_is_not_crowded_out_by_the_cases_reasons(judged):
    parity = judged(dict.fromkeys("0123456789", SECOND * 2), max_changed_answers=0.5)
    assert "10 of 10 cases" in parity.reasons[0] and "SNR" in parity.reasons[1]


def test_both_budgets_must_hold(judged):
    parity = judged(flipped("19"), "0000000011", max_accuracy_drop=0, max_changed_answers=0.1)
    assert parity.verdict == "fail" and "2 of 10 cases" in parity.reasons[0]


@pytest.mark.parametrize("gate", ["max_accuracy_drop", "max_changed_answers"])
def test_a_warning_comes_only_where_the_interval_holds_the_limit(judged, gate):
    assert "too wide to tell" in judged(**{gate: 0.1}).warnings[0]
    assert judged(**{gate: 0.5}).warnings == ()
    assert judged(flipped("0123456789"), **{gate: 0.1}).warnings == ()


@pytest.mark.parametrize("budget", BUDGETS)
@pytest.mark.parametrize(
    ("given", "precision", "reason"),
    [
        ({"3": FIRST * np.nan}, "int8", "NaN"),
        ({"3": None}, "int8", "is missing"),
        ({"3": FIRST[:, :2]}, "int8", "has the shape"),
        ({"3": SECOND * 2}, "int8", "SNR"),
        ({"3": SECOND}, "fp32", "a probability is off"),
        ({"probe": FIRST * np.nan}, "int8", "probe probe"),
        ({"probe": SECOND}, "fp16", "another argmax"),
        ({"again": SECOND}, "int8", "when it is run again"),
    ],
)
def test_a_budget_excuses_nothing_but_a_changed_answer(judged, budget, given, precision, reason):
    parity = judged(given, precision=precision, **budget)
    assert parity.verdict == "fail" and reason in " ".join(parity.reasons)


def test_there_is_no_quality_if_a_case_could_not_be_compared(judged):
    parity = judged({"3": FIRST * np.nan})
    assert parity.quality is None and "changed_answers" not in parity.metrics


def test_a_budget_on_accuracy_does_not_excuse_a_case_with_no_label(judged):
    parity = judged(flipped("9"), "00000000  ", max_accuracy_drop=0.5)
    assert (parity.verdict, parity.quality.cases) == ("fail", 8)
    assert judged(flipped("9"), "00000000  ", max_changed_answers=0.5).verdict == "pass"


@pytest.mark.parametrize("labels", ["  ", "xy"])
def test_a_budget_on_accuracy_needs_labels_that_name_a_class(judged, labels):
    parity = judged(labels=labels, max_accuracy_drop=0.5)
    assert parity.verdict == "error" and "no case has a label" in parity.reasons[0]


@pytest.mark.parametrize("budget", BUDGETS)
def test_a_budget_needs_a_task_with_answers(judged, budget):
    parity = judged(task=Task(), **budget)
    assert parity.verdict == "error" and "task has no answers" in parity.reasons[0]


@pytest.mark.parametrize("budget", BUDGETS)
def test_a_row_with_no_reference_stays_unchecked(judged, budget):
    assert judged(more={"reference": None}, **budget).verdict == "unchecked"


def test_labels_that_name_no_class_are_said_to_be_in_no_figure(judged):
    parity = judged(labels="00xx ")
    assert parity.quality.cases == 2
    assert 'such as "x", are in no figure (2)' in parity.warnings[0]


def test_what_a_budget_leaves_out_or_replaces_is_said(judged):
    more = {"skipped": (Skipped("long", "case", "it does not fit"),)}
    skipped, replaced = judged(more=more, max_changed_answers=0.5, min_agreement=0.99).warnings
    assert "skipped (1)" in skipped and "`min_agreement`" in replaced


@pytest.mark.parametrize("budget", BUDGETS)
def test_the_loss_from_a_files_quantised_weights_counts(judged, budget):
    parity = judged(labels="1" * 10, source=flipped("012345"), **budget)
    assert (parity.verdict, parity.quality.reference, parity.quality.port) == ("fail", 0.6, 0)


def test_a_rise_in_word_error_rate_is_a_drop(judged):
    def spoken(label):
        given, labels = flipped("12"), [label] * 10
        return judged(given, labels, task=make_task("ctc"), max_accuracy_drop=0.05)

    worse, better = spoken("yes please"), spoken("no thanks")
    assert (worse.verdict, worse.quality.lost, worse.quality.port) == ("fail", 2, 0.6)
    assert "WER goes from 0.5 to 0.6, a rise of 0.1" in worse.reasons[0]
    assert (better.verdict, better.quality.gained, better.quality.metric) == ("pass", 2, "wer")


def test_an_answer_that_only_all_cases_together_give_is_budgeted_too(judged):
    class Late(Task):
        def compare(self, pair):
            return Answer("a", "a")

        def together(self, answers):
            changed = Answer("a", "b", ("it moved",), is_changed=True, changes=("it moved",))
            return [changed, Answer("a", "a", is_changed=False), *answers[2:]]

    verdicts = [judged(task=Late(), max_changed_answers=share).verdict for share in (0.5, 0.4)]
    assert (verdicts, judged(task=Late()).reasons) == (["pass", "fail"], ("case 0: it moved.",))


def test_a_score_that_is_not_finite_is_an_error(judged):
    class Broken(Task):
        def compare(self, pair):
            return Answer("a", "a", scores=(Score(1, 1), Score(np.nan, 1)))

    parity = judged(task=Broken(), max_accuracy_drop=0.5)
    assert parity.verdict == "error" and "not finite" in parity.reasons[0]
