import subprocess

import pytest

from tests.housekeeping import ready
from tests.project import Project

_built = []


@pytest.fixture
def done(tmp_path_factory, tmp_path):
    """A copy of a finished run, with its hard links."""
    if not _built:
        project = Project(tmp_path_factory.mktemp("ready") / "a project")
        ready.write_graph(project)
        ready.configure(project)
        outcome = project.snakemake()
        assert outcome.verdicts == {"net/onnx/onnxruntime": "unchecked"}, outcome.output
        _built.append(project)
    subprocess.run(["cp", "-a", _built[0].folder, tmp_path / "done"], check=True)
    return Project(tmp_path / "done")
