"""What must be said beside a verdict is said in every form of the report."""

import onnx
import pytest

from exportproof.records import files
from exportproof.records.summary import Summary
from exportproof.report.terminal import terminal_report
from tests.project import Project
from tests.report.examples import write_onnx
from tests.workflow import tiny

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    from onnxruntime import quantization

    project = tiny.write_project(Project(tmp_path_factory.mktemp("disclosure")))
    write_onnx(project, "sound.onnx")
    model = onnx.load(project.folder / "sound.onnx")
    quantization.quantize_dynamic(model, project.folder / "small.onnx")
    baked = tiny.write_port(project, "baked", "return sound(x) + 0.25 * (len(x) > 100)")
    models = {
        "drawn": {"source": "nets.py:build", "artifacts": {"sound": {"path": "sound.onnx"}}},
        "net": {
            **tiny.SOURCE,
            "artifacts": {"baked": {**baked, "dynamic": True}, "small": {"path": "small.onnx"}},
        },
    }
    project.configure(models, backends=["onnxruntime"])
    project.outcome = project.compute()
    return project


def forms(project, *names):
    summary = files.read(project.results / "summary.json", Summary)
    texts = [(project.results / name).read_text() for name in names]
    return [terminal_report(summary, project.results), *texts]


def test_seeded_inputs_stand_beside_the_verdict_and_in_the_methods(project):
    assert project.outcome.row("drawn/sound/onnxruntime")["seeded"]
    assert not project.outcome.row("net/small/onnxruntime")["seeded"]
    for text in forms(project, "report.html", "summary.md", "summary.tex", "tables/parity.tex"):
        assert "pass (seeded)" in text
    for text in forms(project, "tables/methods.md", "tables/model-card-drawn.md", "report.html"):
        assert "seeded random numbers" in text


def test_tables_show_the_figure_of_the_probe_that_failed_the_row(project):
    row = project.outcome.row("net/baked/python")
    assert row["max_abs_error"] < 1e-5 and row["decided_by"]["kind"] == "probe"
    terminal, *tables = forms(project, "report.html", "summary.md", "summary.csv", "summary.tex")
    assert "0.250 (probe)" in terminal
    assert all("error 0.250, limit" in table for table in tables)


def test_a_quantised_file_without_a_precision_is_told_the_cause_and_the_fix(project):
    row = project.outcome.row("net/small/onnxruntime")
    assert row["verdict"] == "fail"
    assert "quantised" in row["reasons"][0] and "`precision: int8`" in row["reasons"][0]
    assert "`precision: int8`" in row["diagnosis"] and "arithmetic" not in row["diagnosis"]
