"""The rules as a Snakemake user meets them: files as targets, the rule graph and the summary."""

import itertools
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from exportproof.commands.run import split_config
from exportproof.records.kinds import KINDS
from tests.project import ROOT, Project
from tests.workflow.test_without_source import write_graph

SHIPPED = "results/m/artifacts/a/model.onnx"


def configure(project):
    artifacts = {name: {"path": f"{name}.onnx"} for name in "ab"}
    timing = {"rounds": 1, "runs": 1, "warmup": 0}
    project.configure({"m": {"artifacts": artifacts}}, backends=["onnxruntime"], benchmark=timing)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("targets") / "project")
    for name in "ab":
        write_graph(project, f"{name}.onnx")
    configure(project)
    first = project.snakemake(SHIPPED)
    assert (first.status, first.computed) == (0, [("export", "m/a")]), first.output
    assert (project.folder / SHIPPED).read_bytes() == (project.folder / "a.onnx").read_bytes()
    rest = project.snakemake("results/summary.md", "results/report.html")
    assert rest.status == 0 and "summary" in rest.kinds, rest.output
    return project


@pytest.fixture
def project(built, tmp_path):
    subprocess.run(["cp", "-a", built.folder, tmp_path / "copy"], check=True)
    return Project(tmp_path / "copy")


def test_the_summary_lists_files_that_are_there_and_up_to_date(built):
    lines = [line.split("\t") for line in built.snakemake("--summary").output.splitlines()]
    listed = {line[0]: line[-1] for line in lines if line[0].startswith("results/")}
    assert {SHIPPED, "results/summary.md", "results/report.html"} <= listed.keys()
    assert all((built.folder / file).stat().st_size and "/." not in file for file in listed)
    assert set(listed.values()) == {"no update"}


def test_the_rule_graph_is_the_pipeline(project):
    project.configure({"m": {"source": "a/b"}}, benchmark=True)
    graph = project.snakemake("--rulegraph").output
    names = dict(re.findall(r'(\d+)\[label = "(\w+)"', graph))
    edges = {(names[a], names[b]) for a, b in re.findall(r"(\d+) -> (\d+)", graph)}
    order = ["checkpoint", "export", "fixture", "qualify", "parity", "diagnose", "summary", "gate"]
    assert edges >= {*itertools.pairwise(order), ("qualify", "benchmark"), ("benchmark", "summary")}


@pytest.mark.parametrize("kind", KINDS)
def test_a_rule_declares_the_output_and_the_log_of_its_kind(kind):
    rules = "".join(file.read_text() for file in ROOT.glob("rules/*.smk")).replace(
        "<host>", "{host}"
    )
    (rule,) = (text for text in rules.split("rule ") if text.startswith(f"{kind}:"))
    assert f'"results/{KINDS[kind].output}"' in rule
    assert f'"results/{KINDS[kind].log}"' in rule


def test_a_target_is_made_again_when_its_content_is_stale_whatever_its_time(project):
    source, before = project.folder / "a.onnx", (project.folder / "a.onnx").stat()
    source.write_bytes(source.read_bytes() + b"\x32\x01x")  # a doc_string
    os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
    outcome = project.snakemake(SHIPPED)
    assert (outcome.status, outcome.computed, outcome.summary) == (0, [("export", "m/a")], None)
    assert (project.folder / SHIPPED).read_bytes() == source.read_bytes()


def test_a_file_can_be_forced_by_its_path(project):
    outcome = project.snakemake(SHIPPED, "results/summary.md", "--force")
    assert outcome.computed == [("export", "m/a"), ("summary", "summary")]


def test_an_export_that_breaks_leaves_no_file_and_fails_its_target(project):
    (project.folder / "a.onnx").write_text("no graph")
    outcome = project.snakemake(SHIPPED, "--latency-wait", "0")
    assert outcome.status == 1 and "could not be exported: see its log" in outcome.output
    assert "WorkflowError" not in outcome.output
    assert not (project.folder / SHIPPED).exists()


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("results/m/artifacts/a/model.mlpackage", "The artifact m/a is model.onnx."),
        ("results/n/artifacts/a/model.onnx", 'no export of n/a. Did you mean "m/a"?'),
    ],
)
def test_a_path_that_the_config_does_not_make_is_refused(built, target, message):
    outcome = built.snakemake(target)
    assert outcome.status == 2 and message in outcome.output


def test_a_users_file_that_is_saved_over_an_output_during_the_run_is_kept(project):
    project.write(
        "port.py",
        f"""
        def load(folder):
            open({str(project.results / "summary.md")!r}, "w").write("my notes")
            return lambda inputs: inputs["x"]
        """,
    )
    project.case("x.npz", x=[1.0], reference_output=[1.0])
    model = {"reference": "x.npz", "artifacts": {"port": {"python": "port.py:load"}}}
    project.configure({"m": model})
    assert project.snakemake().status == 0
    assert [file.read_text() for file in project.results.glob("set-aside-*/summary.md")] == [
        "my notes"
    ]


def test_a_summary_whose_job_fails_does_not_come_back(project):
    """Snakemake itself starts the job, for an input's time, and a file then changes under it."""
    os.utime(project.results / "m/verdicts.json")
    meddle = project.write("meddle.sh", f"echo x >> '{project.folder}/a.onnx'")
    shutil.rmtree(project.folder / ".snakemake")
    outcome = project.snakemake("results/summary.md", env={"BASH_ENV": str(meddle)})
    assert outcome.status == 1 and "out of date" in outcome.output
    assert outcome.summary is None and not (project.results / "summary.md").exists()


def test_a_result_that_comes_back_from_the_store_is_a_new_file_to_other_rules(project):
    source, before = project.folder / "a.onnx", (project.folder / "a.onnx").read_bytes()
    source.write_bytes(before + b"\x32\x01x")
    project.update(["export"])
    changed_at = (project.folder / SHIPPED).stat().st_mtime_ns
    source.write_bytes(before)
    project.update(["export"])
    assert (project.folder / SHIPPED).stat().st_mtime_ns > changed_at


def test_the_verdicts_file_loses_a_row_that_the_config_has_lost(project):
    project.configure({"m": {"artifacts": {"a": {"path": "a.onnx"}}}}, backends=["onnxruntime"])
    assert project.snakemake("results/m/verdicts.json").computed == []
    verdicts = json.loads((project.results / "m/verdicts.json").read_text())
    assert {row: entry["verdict"] for row, entry in verdicts.items()} == {
        "m/a/onnxruntime": "unchecked"
    }


def test_results_without_their_store_are_taken_over_and_nothing_is_set_aside(project):
    for hidden in (".store", ".receipts"):
        shutil.rmtree(project.results / hidden)
    assert project.snakemake("fixtures").status == 0
    assert not list(project.results.glob("set-aside-*"))


@pytest.mark.parametrize("target", [SHIPPED, "results/summary.json"])
def test_the_command_takes_a_path_for_a_target_and_not_for_a_config(target):
    assert split_config([target]) == (None, [target])
    assert split_config([target, "my.json"]) == (Path("my.json"), [target])
