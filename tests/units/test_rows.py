"""Compute units from config to report: a small Laya with fused attention, and a repair."""

import csv
import json

import coremltools as ct
import numpy as np
import pytest

from exportproof.formats.coreml import conversion
from exportproof.records import files
from exportproof.records.summary import Summary
from exportproof.report.collecting import Report
from exportproof.report.terminal import terminal_report
from exportproof.report.unit_tables import emulation
from tests.formats.modules import exportable
from tests.project import Project
from tests.report.examples import row, summary
from tests.tasks.direct import source_of
from tests.tasks.tiny_laya import laya_checkpoint

ON_ENGINE = {"name": "ne", "runtime": "coreml-emulated", "compute_units": "cpu_and_ne"}
NETS = """
import torch


def build():
    torch.manual_seed(0)
    net = torch.nn.Sequential(*(torch.nn.Linear(*sizes) for sizes in [(4, 4), (4, 64), (64, 64)]))
    with torch.no_grad():
        net[0].weight.copy_(torch.eye(4) * 20_000)  # results of 40,000, which FP16 holds
        net[1].weight /= 20_000
    return net
"""


def convert_as_others_do(checkpoint, path):
    """For iOS 18, where coremltools writes attention as one op."""
    source = source_of(checkpoint)
    task = source.task
    model = exportable(task.graphs(source.module)["main"], task.example(task.cases()[0], 160))
    inputs = [ct.TensorType(name, array.shape, np.int32) for name, array in model.example.items()]
    ct.convert(
        conversion.trace(model),
        inputs=inputs,
        outputs=[ct.TensorType(name) for name in model.outputs],
        minimum_deployment_target=ct.target.iOS18,
        skip_model_load=True,
    ).save(str(path))


@pytest.fixture(scope="module")
def laya(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("laya"))
    convert_as_others_do(laya_checkpoint(project.folder / "net"), project.folder / "a.mlpackage")
    question = {"type": "choice", "instructions": "Which team?", "criteria": ["billing", "support"]}
    project.write(
        "cases.jsonl", json.dumps({"state": "I paid twice.", "questions": {"a": question}})
    )
    ours = {"format": "coreml", "precision": "fp16", "keep_fp32": [{"module": "scorer"}]}
    artifacts = {"fused": {"path": "a.mlpackage", "precision": "fp16"}, "ours": ours}
    model = {"source": "./net", "cases": "cases.jsonl", "artifacts": artifacts}
    project.configure({"m": model}, backends=["coreml", "coreml-emulated", ON_ENGINE])
    return project, project.compute()


def fused(row):
    return [hazard for hazard in row["hazards"] if hazard["rule"] == "fused-attention-mask"]


def test_fused_attention_draws_its_hazard_on_every_row_and_changes_no_verdict(laya):
    rows = [laya[1].row(f"m/fused/{name}") for name in ("coreml-emulated", "coreml", "ne")]
    assert rows[0]["verdict"] == "pass", rows[0]["reasons"]
    assert rows[0]["hazards"] == rows[1]["hazards"] == rows[2]["hazards"]
    first = fused(rows[0])[0]
    assert (first["compute_units"], first["module"]) == ("cpu_and_ne", "head.layers.0")


def test_it_fails_in_the_model_of_the_neural_engine_which_is_diagnosed(laya):
    row = laya[1].row("m/fused/ne")
    assert (row["verdict"], row["culprit"]) == ("fail", "head.layers.0.self_attn"), row["diagnosis"]
    assert row["decided_by"]["kind"] == "case"
    assert "in our cautious model, fused attention loses its mask" in row["diagnosis"]


def test_our_own_export_steps_round_it(laya):
    row = laya[1].row("m/ours/ne")
    assert (row["verdict"], fused(row)) == ("pass", []), row["reasons"]


def test_every_table_says_what_is_only_a_model_and_what_a_recipe_costs(laya):
    results = laya[0].results
    for name in ("parity", "metrics-m", "placement"):
        assert "It is no prediction" in (results / f"tables/{name}.md").read_text()
        assert "cautious model" in (results / f"tables/{name}.tex").read_text()
        with (results / f"tables/{name}.csv").open() as file:
            marked = {(line["backend"], line["cautious_model"]) for line in csv.DictReader(file)}
        assert {backend for backend, mark in marked if mark.lower() == "true"} == {"ne"}
    printed = terminal_report(files.read(results / "summary.json", Summary), results)
    assert printed.count("fused-attention-mask") == 1
    for text in (" ".join(printed.split()), (results / "report.html").read_text()):
        assert "keep_fp32 moves what it keeps off it" in text


def test_repair_is_for_the_units_that_are_listed(project):
    project.write("nets.py", NETS)
    project.case("cases/a.npz", input=np.float32([[1, -0.5, 2, 0.3]]))
    artifacts = {"a": {"format": "coreml", "precision": "fp16", "keep_fp32": "auto"}}
    model = {"source": "nets.py:build", "cases": "cases", "artifacts": artifacts}
    project.configure({"m": model}, backends=[ON_ENGINE])
    (row,) = project.compute().summary["rows"]
    assert (row["verdict"], row["repair"]["pin"]) == ("pass", "[{module: '0'}]"), row["reasons"]
    assert row["hazards"] == []


def test_native_row_is_shown_against_the_emulation_of_its_own_units():
    def of(backend, execution, units, error, **more):
        settings = {"execution": execution, "compute_units": units, "max_abs_error": error}
        return row("a", backend, **settings, **more)

    rows = (
        of("plain", "emulated", "cpu_and_gpu", 0.01),
        of("model", "emulated", "cpu", 0.08),
        of("other-file", "emulated", "cpu_and_ne", 0.5, sha256="1" * 64),
        of("cpu", "native", "cpu", 0.04, host="mac"),
        of("ne", "native", "cpu_and_ne", 0.03, host="mac"),
    )
    table = emulation(Report(None, summary(*rows), ()))
    ((_, lines),) = table.groups()
    assert [(cells[1], cells[4], cells[-1]) for cells in lines] == [
        ("cpu", "model", "0.500×"),
        ("ne", "plain", "3×"),
    ]
