"""A fixture that is made beside its export is the one that would be made after it."""

import contextlib
import json
from types import SimpleNamespace

import psutil
import pytest

from exportproof.engine import foresight
from exportproof.engine.updating import Updater
from tests.project import Project
from tests.workflow import tiny

SOURCE = """
import time
import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.ones(1))

    def forward(self, x):
        {body}
"""
SOUND = "return (x * self.gain).sum(1)"
FREEZES_AN_AXIS = f"{SOUND} / int(x.shape[1])"
HANGS_IN_FP64 = "time.sleep(500 * (x.dtype == torch.float64)); "
CANNOT_BE_EXPORTED = "return torch.linalg.eigvalsh(x @ x.T)"


def project_in(folder, body=SOUND):
    project = Project(folder)
    project.write("net.py", SOURCE.format(body=body))
    project.case("cases/0.npz", x=tiny.noise(0, 2, 4))
    artifacts = {"onnx": {"format": "onnx", "dynamic": True}}
    model = {"source": "net.py:Net", "cases": "cases", "artifacts": artifacts}
    project.configure({"m": model}, backends=["onnxruntime"])
    return project


def export_on_two_threads(project):
    """The export's record, and the kinds of step that were computed to the end."""
    log, plan = project.update(["checkpoint"]), project.plan()
    (step,) = (step for step in plan.steps if step.kind == "export")
    before, children = len(project.steps()), psutil.Process().children(recursive=True)
    with contextlib.chdir(project.folder):
        done = foresight.update(Updater(plan, log, threads=2), step)
    assert set(psutil.Process().children(recursive=True)) <= set(children)
    assert not (project.results / "m/fixtures").exists()
    return done, sorted(line["step"] for line in project.steps()[before:])


def record_of_fixture(project):
    return json.loads((project.results / "m/fixtures/onnx/step.json").read_text())


@pytest.mark.parametrize(("body", "is_used"), [(SOUND, True), (FREEZES_AN_AXIS, False)])
def test_an_early_fixture_is_used_only_if_the_file_bears_the_forecast_out(tmp_path, body, is_used):
    early, late = project_in(tmp_path / "early", body), project_in(tmp_path / "late", body)
    export_on_two_threads(early)
    outcome = early.compute()
    assert ("fixture" not in outcome.kinds) == is_used
    assert outcome.verdicts == late.compute().verdicts
    assert record_of_fixture(early) == record_of_fixture(late)


@pytest.mark.parametrize("body", [FREEZES_AN_AXIS, CANNOT_BE_EXPORTED])
def test_an_early_fixture_that_is_of_no_use_is_stopped(tmp_path, body):
    done, computed = export_on_two_threads(project_in(tmp_path, HANGS_IN_FP64 + body))
    assert bool(done.error) == (body == CANNOT_BE_EXPORTED)
    assert computed == ["export"]


def test_an_early_fixture_is_stale_once_the_source_has_changed(tmp_path):
    project = project_in(tmp_path)
    assert export_on_two_threads(project)[1] == ["export", "fixture"]
    project.write("net.py", SOURCE.format(body=f"{SOUND} + 1"))
    outcome = project.compute()
    assert "fixture" in outcome.kinds and outcome.verdicts == {"m/onnx/onnxruntime": "pass"}


def test_a_forecast_is_not_rewritten_under_the_fixture_that_reads_it(tmp_path):
    project, forecast = project_in(tmp_path / "project"), tmp_path / "forecast"
    forecast.mkdir()
    seen = []
    for shape in ((2, 4), (2, 4, 3)):
        project.case("cases/0.npz", x=tiny.noise(0, *shape))
        log, plan = project.update(["checkpoint"]), project.plan()
        (step,) = (step for step in plan.steps if step.kind == "export")
        assert not Updater(plan, log).update(step, forecast).error
        seen.append({file.name: file.read_bytes() for file in forecast.iterdir()})
    assert seen[0] == seen[1] and "artifact.json" in seen[0]


def test_with_no_room_for_two_models_the_export_runs_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=40))
    done, computed = export_on_two_threads(project_in(tmp_path))
    assert (done.error, computed) == (None, ["export"])


def test_no_fixture_is_made_for_a_target_that_needs_none(tmp_path):
    outcome = project_in(tmp_path).snakemake("exports", cores=2)
    assert outcome.kinds == {"checkpoint", "export"} and "fixture" not in outcome.output


def test_on_two_cores_the_fixture_starts_before_its_export_has_ended(tmp_path):
    outcome = project_in(tmp_path).snakemake(cores=2)
    assert outcome.status == 0, outcome.output
    assert outcome.output.index("fixture    m / onnx …") < outcome.output.index(
        "export     m / onnx:"
    )
    assert outcome.computed.count(("fixture", "m/onnx")) == 1
