"""One real run, shared by the tests of the report and of the evidence."""

import pytest

from tests.project import Project
from tests.report.examples import copy_of, write_study

_finished = []


@pytest.fixture
def finished(tmp_path_factory):
    """Read it only. Pytest would build a session fixture once for each folder that imports it."""
    if not _finished:
        project = write_study(Project(tmp_path_factory.mktemp("report") / "a study"))
        outcome = project.compute()
        assert outcome.verdicts == {
            "net/good/onnxruntime": "pass",
            "net/off/onnxruntime": "fail",
            "worded/sound/python": "pass",
            "worded/nudged/python": "fail",
            "worded/leaky/python": "error",
        }, outcome.output
        _finished.append(project)
    return _finished[0]


@pytest.fixture
def moved(finished, tmp_path):
    return copy_of(finished, tmp_path / "moved here")
