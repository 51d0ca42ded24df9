"""The other ways to run the workflow: from a wheel, as a module, and on Slurm."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest
import yaml

from tests.project import ROOT
from tests.workflow import tiny
from tests.workflow.test_without_source import write_graph

MODEL = {"m": {"artifacts": {"a": {"path": "a.onnx"}}}}


@pytest.fixture
def project(project):
    write_graph(project, "a.onnx")
    project.configure(MODEL, backends=["onnxruntime"])
    return project


def call(command, folder, **env):
    done = subprocess.run(
        command, cwd=folder, env={**os.environ, **env}, capture_output=True, text=True, timeout=500
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def passed(folder):
    return json.loads((folder / "results" / "summary.json").read_text())["passed"]


def test_the_wheel_carries_the_whole_workflow(project, tmp_path):
    call(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT],
        tmp_path,
    )
    site, empty = tmp_path / "site", tmp_path / "empty"
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(site)
    empty.mkdir()
    command = [sys.executable, "-m", "exportproof.cli", "run"]
    planned = call([*command, "--dry-run", "--printshellcmds"], empty, PYTHONPATH=str(site))
    assert str(site) in planned
    assert "benchmark" in planned
    call([*command, project.config, "--directory", "out"], empty, PYTHONPATH=str(site))
    assert passed(empty / "out")


def test_the_workflow_is_a_snakemake_module(project):
    project.write("outer.yaml", json.dumps({"ports": json.loads(project.config.read_text())}))
    project.write(
        "Snakefile",
        f"""
        configfile: "outer.yaml"

        module exportproof:
            snakefile: "{ROOT / "Snakefile"}"
            config: config["ports"]

        use rule * from exportproof as proof_*

        rule ship:
            input: "results/m/artifacts/a/model.onnx", rules.proof_summary.output.markdown
            output: "shipped.onnx"
            shell: "cp {{input[0]}} {{output}}"
    """,
    )
    call([sys.executable, "-m", "snakemake", "proof_gate", "ship", "--cores", "1"], project.folder)
    assert (project.folder / "shipped.onnx").read_bytes() == (
        project.folder / "a.onnx"
    ).read_bytes()
    assert passed(project.folder)


@pytest.mark.skipif(
    not shutil.which("slurmctld") or os.geteuid() != 0, reason="needs Slurm's daemons, and root"
)
def test_a_model_runs_to_its_summary_through_slurm(project, tmp_path):
    tiny.write_project(project)
    model = {**tiny.SOURCE, "artifacts": {"port": {"python": "port.py:load"}}}
    project.configure({"net": model}, backends=["mlx"], benchmark={"rounds": 2, "runs": 3})
    places = ["--snakefile", ROOT / "Snakefile", "--configfile", project.config]
    workflow = [
        sys.executable,
        "-m",
        "snakemake",
        *places,
        "--profile",
        ROOT / "profiles" / "slurm",
    ]
    call(
        [ROOT / "tests" / "workflow" / "with-slurm", tmp_path / "slurm", *workflow],
        project.folder,
        SBATCH_EXPORT="ALL,EXPORTPROOF_HOST_LABEL=node",
    )
    assert passed(project.folder)
    assert list(project.results.glob("net/timings/*-node-*/samples.json"))
    jobs = (tmp_path / "slurm" / "jobs.log").read_text().splitlines()
    assert len(jobs) == 8
    assert all("JobState=COMPLETED" in job for job in jobs)


def test_a_node_of_another_kind_files_its_rows_under_its_own_name(project):
    only_for_jobs = project.write("node.sh", "export EXPORTPROOF_HOST_LABEL=node")
    outcome = project.snakemake(env={"BASH_ENV": str(only_for_jobs)})
    assert outcome.status == 0, outcome.output
    assert (
        [row["host"].split("-")[1] for row in outcome.summary["rows"]],
        outcome.summary["notes"],
    ) == (["node"], [])
    here = project.snakemake()
    assert (here.status, len(here.summary["rows"])) == (0, 2), here.output
    assert not list(project.results.glob("set-aside-*"))


def test_the_conda_environment_has_the_same_pins():
    pins = (ROOT / "envs" / "requirements.txt").read_text().splitlines()
    conda = yaml.safe_load((ROOT / "envs" / "conda.yaml").read_text())
    assert conda["channels"] == ["conda-forge"]
    assert set(conda["dependencies"][-1]["pip"]) <= set(pins)
