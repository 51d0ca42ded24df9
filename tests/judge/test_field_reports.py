"""Every public bug report in field_reports.py gets its verdict, in one run of the real steps."""

import shutil

import pytest

from tests.judge import field_reports
from tests.project import Project

pytestmark = pytest.mark.filterwarnings("ignore")

ARTIFACTS = [(name, key) for name, entry in field_reports.ENTRIES.items() for key in entry]


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    project, models = Project(tmp_path_factory.mktemp("reports")), {}
    shutil.copy(field_reports.__file__, project.folder)
    for name, entry in field_reports.ENTRIES.items():
        for index, (label, case) in enumerate(getattr(field_reports, f"{name}_inputs")().items()):
            project.case(f"{name}/cases/{index}_{label}.npz", **case)
        if write := getattr(field_reports, f"write_{name}", None):
            write(project.folder / name)
        homes = {"path": f"{name}/", "python": "field_reports.py:"}
        artifacts = {
            key: {k: homes[k] + v if k in homes else v for k, v in config.items()}
            for key, (config, _) in entry.items()
        }
        source = f"field_reports.py:make_{name}"
        models[name] = {"source": source, "cases": f"{name}/cases", "artifacts": artifacts}
    project.configure(models, backends=["onnxruntime", "mlx", "coreml-emulated"])
    return project.compute().summary["rows"]


@pytest.mark.parametrize(("name", "artifact"), ARTIFACTS)
def test_a_report_gets_its_verdict_culprit_and_fidelity(rows, name, artifact):
    right = field_reports.ENTRIES[name][artifact][1]
    own = [row for row in rows if (row["model"], row["artifact"]) == (name, artifact)]
    assert own
    for row in own:
        assert row["verdict"] in right["verdicts"], row["reasons"]
        for field in right.keys() & {"culprit", "fidelity"}:
            assert row[field] == right[field]
        said = " ".join([*row["reasons"], *row["warnings"], row["diagnosis"] or ""])
        assert any(word in said for word in right.get("mentions", [""]))
        if row["verdict"] == "pass" and right.keys() == {"verdicts"}:
            assert (row["fidelity"], row["warnings"]) == ("exact", [])
