"""What differs on a Mac, or on a newer Python, as far as Linux can show it."""

import os
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement

from exportproof.config.spelling import read_config
from exportproof.engine import isolation
from exportproof.errors import ExportproofError, describe
from exportproof.locations import DEFAULT_CONFIG
from exportproof.plan.loading import load_plan
from tests.project import ROOT
from tests.workflow import tiny


def test_steps_are_not_forked_and_still_notice_what_the_users_code_reads(
    project, monkeypatch, capfd
):
    monkeypatch.setattr(isolation, "sys", type(sys)("sys"))
    vars(isolation.sys).update(vars(sys), platform="darwin")
    monkeypatch.delattr(os, "fork")
    project.write("port.py", "from factor import FACTOR\nload = lambda _: lambda x: FACTOR * x")
    project.write("factor.py", "FACTOR = 2")
    project.case("right.npz", x=tiny.noise(0, 3), reference_output=2 * tiny.noise(0, 3))
    model = {"reference": "right.npz", "artifacts": {"a": {"python": "port.py:load"}}}
    project.configure({"m": model}, benchmark={"rounds": 2, "runs": 1})
    assert project.compute().verdicts == {"m/a/python": "pass"}
    assert "round 2 of 2" in capfd.readouterr().err
    project.write("factor.py", "FACTOR = 3")
    project.configure({"m": model})
    project.update({"qualify", "parity"})
    (verdict,) = project.results.glob("m/rows/*/a/python/parity.json")
    assert '"fail"' in verdict.read_text()


def test_default_run_requires_its_recipe_only_where_that_has_been_tried(tmp_path):
    plan = load_plan(read_config(DEFAULT_CONFIG), [DEFAULT_CONFIG], tmp_path)
    asr = plan.steps[-1].spec.study.models[1]
    assert asr.row("coreml-mixed", "coreml-emulated").required
    assert asr.row("coreml-fp32", "coreml").required
    assert not asr.row("coreml-mixed", "coreml").required


def test_artifact_is_required_everywhere_if_its_own_backends_are_not_listed(project):
    artifacts = {"a": {"format": "coreml", "required": ["coreml"]}}
    model = {"source": "owner/name", "artifacts": artifacts}
    project.configure({"m": model}, backends=["coreml-emulated"])
    assert project.plan().steps[-1].spec.study.models[0].row("a", "coreml-emulated").required


@pytest.mark.parametrize("name", ["coreml-emulatd", "onnxruntime"])
def test_artifact_cannot_be_required_on_a_backend_that_would_never_run_it(project, name):
    artifacts = {"a": {"format": "coreml", "required": [name]}}
    project.configure({"m": {"source": "owner/name", "artifacts": artifacts}})
    with pytest.raises(ExportproofError, match="is not a backend that takes it"):
        project.plan()


def test_python_3_14_goes_without_coremltools_and_is_told_why(monkeypatch):
    wanted = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    (marker,) = (r.marker for r in map(Requirement, wanted) if r.name == "coremltools")
    assert [marker.evaluate({"python_version": v}) for v in ("3.13", "3.14")] == [True, False]
    monkeypatch.setattr(sys, "version_info", (3, 14, 0))
    assert "no wheel for Python 3.14" in describe(ModuleNotFoundError(name="coremltools"))


def test_envs_run_does_not_choose_python_3_14(project):
    for name in ("envs/run", "envs/requirements.txt", "envs/oracles.txt", "pyproject.toml"):
        project.write(name, (ROOT / name).read_text())
    newer = "import sys; sys.version_info = (3, 14, 0); exec(sys.argv[2])"
    project.write("python", f'#!/bin/sh\nexec "{sys.executable}" -c "{newer}" "$@"\n').chmod(0o755)
    done = subprocess.run(
        ["bash", "envs/run", "true"],
        cwd=project.folder,
        env=os.environ | {"PYTHON": "./python"},
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert done.returncode == 1 and "no wheel for 3.14" in done.stderr
