"""Packages count as they are where the step runs: behind a wrapper script, or in conda."""

import json
import os
import shlex
import sys
from pathlib import Path

from exportproof.cache.digests import Digests
from exportproof.workers.specs import Interpreter
from tests.workflow.test_without_source import write_graph


def script(project, name, text):
    project.write(name, f"#!/bin/sh\n{text}\n").chmod(0o755)
    return project.folder / name


def install(project, package, version):
    for old in project.folder.glob(f"site/{package}-*"):
        (old / "METADATA").unlink()
        old.rmdir()
    project.write(f"site/{package}-{version}.dist-info/METADATA", f"Version: {version}\n")


def test_an_interpreter_behind_a_shim_is_known_by_what_it_has_installed(project):
    run = f"echo hello; PYTHONPATH='{project.folder}/site' exec '{sys.executable}' \"$@\""
    shim = Interpreter(script(project, "shims/python", run))
    install(project, "runtime", "1.0")
    before = shim.fingerprint(Digests())
    assert "runtime-1.0.dist-info" in before[1]
    assert shim.fingerprint(Digests()) == before
    install(project, "runtime", "2.0")
    assert "runtime-2.0.dist-info" in shim.fingerprint(Digests())[1]
    assert Interpreter(project.folder / "absent").fingerprint(Digests()) is False


def test_with_conda_the_versions_are_those_of_the_jobs_environment(project):
    """A fake conda, whose one environment is this Python with a folder in front."""
    base = project.folder / "conda"
    project.write(
        "conda/bin/info",
        json.dumps({"conda_prefix": shlex.quote(str(base)), "platform": "linux-64"}),
    )
    script(
        project,
        "conda/bin/conda",
        """case "$1" in
        info) cat "$(dirname "$0")/info" ;;
        --version) echo conda 25.1.0 ;;
        config) echo '{"get": {"channel_priority": "strict"}}' ;;
        esac""",
    )
    paths = f"PATH='{Path(sys.executable).parent}':$PATH PYTHONPATH='{project.folder}/site'"
    script(project, "conda/bin/activate", f"export {paths}")
    write_graph(project, "a.onnx")
    project.configure({"m": {"artifacts": {"a": {"path": "a.onnx"}}}}, backends=["onnxruntime"])
    assert project.compute().status == 0

    install(project, "onnxruntime", "99.0")
    env = {"PATH": f"{base / 'bin'}:{os.environ['PATH']}"}
    outcome = project.snakemake("--sdm", "conda", env=env)
    assert outcome.status == 0, outcome.output
    assert outcome.kinds == {"qualify", "parity", "summary"}
    (record,) = project.results.glob("m/runs/*/a/onnxruntime/step.json")
    assert json.loads(record.read_text())["packages"]["onnxruntime"] == "99.0"
