"""A run with labels and budgets, from its config to all that shows and checks it."""

import dataclasses
import json

import numpy as np
import pytest

from exportproof.evidence.comparing import Limits, Side, compare
from exportproof.judge.gates import gates_for
from exportproof.records import files
from exportproof.records.summary import Summary
from exportproof.records.verdicts import Breach, Decider, Quality
from exportproof.report.terminal import terminal_report
from tests.project import Project
from tests.report.examples import exportproof, row, summary

MODEL = """
import numpy as np
from exportproof.tasks import Answer, Encoded, OutputRule, Score, Task


def build():
    import torch

    class Net(torch.nn.Module):
        def forward(self, x):
            return {"logits": x * 2}

    return Net()


def load(folder):
    return lambda x: {"logits": x * 2 + np.float32([0, 0.1])}


class Larger(Task):
    outputs = {"logits": OutputRule(argmax=True)}
    metric = "accuracy"

    def encode(self, case, length):
        return Encoded({"x": np.float32([[float(case.text), 1]])})

    def compare(self, pair):
        ours, theirs = (top[0] for top in pair.top("logits"))
        changes = () if ours == theirs else ("the other is larger",)
        scores = tuple(Score(top == int(pair.label), 1) for top in (ours, theirs))
        told = {"scores": scores, "is_changed": ours != theirs, "changes": changes}
        return Answer(str(ours), str(theirs), changes, **told)
"""


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """The port gets one case of ten wrong."""
    project = Project(tmp_path_factory.mktemp("quality"))
    project.write("model.py", MODEL)
    texts = [*np.linspace(2, 3, 9), 1.02]
    project.write("cases.csv", "text,label\n" + "".join(f"{text},0\n" for text in texts))
    port = {"python": "model.py:load", "precision": "int8"}
    artifacts = {
        "within": port | {"gates": {"max_accuracy_drop": 0.1}},
        "over": port | {"gates": {"max_changed_answers": 0.05}},
    }
    model = {"source": "model.py:build", "task": "model.py:Larger", "cases": "cases.csv"}
    project.configure({"net": model | {"artifacts": artifacts}}, backends=["onnxruntime"])
    outcome = project.compute()
    assert list(outcome.verdicts.values()) == ["pass", "fail"], outcome.summary
    return project


def test_quality_is_in_the_summary_the_terminal_and_the_tables(study):
    found = json.loads((study.results / "summary.json").read_text())["rows"][0]["quality"]
    assert [found[key] for key in ("reference", "port", "gained", "lost")] == [1, 0.9, 0, 1]
    terminal = terminal_report(files.read(study.results / "summary.json", Summary), study.results)
    header, first = terminal.splitlines()[2:4]
    assert (header.split()[-2:], first.split()[-2:]) == (["changed", "accuracy"], ["10%", "0.9000"])
    for text in (terminal, (study.results / "report.html").read_text()):
        assert "accuracy goes from 1.0000 to 0.9000" in text
    assert ",accuracy,false,10,1.0,0.9," in (study.results / "tables/quality.csv").read_text()
    assert "all cases: share of changed answers 0.100" in (study.results / "summary.md").read_text()


def test_each_metric_says_which_cases_it_is_of(study):
    header, _, first = (study.results / "tables/metrics-net.md").read_text().splitlines()[:3]
    cells = dict(
        zip(*([c.strip() for c in line.split("|")] for line in (header, first)), strict=True)
    )
    assert cells["Argmax agreement (all cases)"] == "0.900"
    assert cells["Argmax agreement (worst case)"] == "0"


def test_verify_derives_a_budgets_verdict_again(study, capsys):
    status, printed = exportproof(capsys, "verify", study.results)
    assert status == 0, printed


def test_a_run_that_computes_nothing_and_fails_still_adds_to_the_step_summary(study, tmp_path):
    (page := tmp_path / "page.md").write_text("An earlier step.\n")
    outcome = study.snakemake(env={"GITHUB_STEP_SUMMARY": str(page)})
    assert (outcome.status, outcome.computed) == (1, []), outcome.output
    ours = (study.results / "pull-request.md").read_text()
    assert page.read_text() == f"An earlier step.\n\n{ours}" and "1 of 10 cases" in ours


def test_a_row_that_fails_a_numeric_gate_is_told_that_its_budget_does_not_replace_that():
    def shown(gates, is_overall=False):
        found = Decider("case", "a", breach=Breach("SNR (dB)", 5, 12), is_overall=is_overall)
        failing = row(verdict="fail", gates=gates_for("int8", "float32", gates), decided_by=found)
        return "numeric gates" in terminal_report(summary(failing), None)

    budget = {"max_changed_answers": 0.1}
    assert (shown(budget), shown(budget, True), shown({})) == (True, False, False)


def regressions(old, new):
    changes = compare(Side(summary(row(**old))), Side(summary(row(**new))), Limits())
    return [change.text for change in changes if change.regression]


def test_compare_takes_a_new_or_wider_budget_for_looser_gates():
    def changed(old, new, generates=False):
        return regressions(
            *({"gates": gates_for("int8", "float32", g, generates)} for g in (old, new))
        )

    tight, wide, other = (
        {"max_accuracy_drop": 0.01},
        {"max_accuracy_drop": 0.02},
        {"max_changed_answers": 0.1},
    )
    assert changed({}, tight) == ["its gates were loosened: max_accuracy_drop unset → 0.01"]
    assert changed(tight, wide) and changed(tight, other) and changed(tight | other, other)
    assert changed(wide, tight) == changed(tight, {}) == changed(tight, tight | other) == []
    # A quantised model that generates need not write the same text, unless a budget says so.
    assert changed(tight, {}, True) and not changed({}, tight, True)


def test_compare_finds_a_drop_in_quality():
    def scored(port, cases="a", **more):
        found = Quality("accuracy", 0.9, port, port - 0.9, (port - 0.92, port - 0.88), 0, 0, 200)
        return {"quality": dataclasses.replace(found, **more), "cases_sha256": cases}

    assert regressions(scored(0.9), scored(0.89)) == ["accuracy 0.9000 → 0.8900"]
    assert regressions(scored(0.9), {"cases_sha256": "a"}) == ["no longer measures accuracy"]
    assert regressions(scored(0.9), scored(0.8, "b"))
    assert (
        regressions(scored(0.89), scored(0.9)) == regressions(scored(0.9), scored(0.89, "b")) == []
    )
    errors = {"metric": "wer", "lower_is_better": True}
    assert regressions(scored(0.1, **errors), scored(0.2, **errors)) == ["WER 0.1000 → 0.2000"]
