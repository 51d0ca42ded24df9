"""Ports that are right on the prompt, and wrong only through their cache."""

import inspect
import json

import pytest

from tests.generation import by_hand, checkpoints
from tests.project import Project

CONTROLS = ("sound", "ring")
# Each with what shows it: a case, or the start of a probe's name.
FAULTS = {
    "positions_restart": "case",
    "positions_off_by_one": "case",
    "keys_stored_unrotated": "case",
    "layers_share_a_cache": "case",
    "steps_not_stored": "case",
    "values_in_4_bits": "case",
    "no_window_in_steps": "a long context",
    "ring_too_short": "a long context",
    "mask_ignores_the_past": "a prompt in pieces",
    "never_reset": "a second conversation",
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("faults"))


@pytest.fixture(scope="module")
def outcome(project):
    checkpoints.decoder(project.folder / "checkpoint")
    project.write("ports.py", inspect.getsource(by_hand))
    project.write("cases.txt", "The first case\nA second one, which is longer\n")
    artifacts = {
        f"{name}-{precision}": {"python": f"ports.py:{name}", "precision": precision}
        for name in (*CONTROLS, *FAULTS)
        for precision in ("fp32", "fp16")[: 1 + (FAULTS.get(name) != "case")]
    }
    model = {"source": "./checkpoint", "task": "text-generation", "cases": "cases.txt"}
    models = {"m": {**model, "max_new_tokens": 8, "artifacts": artifacts}}
    project.configure(models, backends=["onnxruntime"])
    return project.compute()


def rows_of(outcome, name):
    rows = [row for row in outcome.summary["rows"] if row["artifact"].startswith(f"{name}-")]
    assert rows
    return rows


@pytest.mark.parametrize("name", CONTROLS)
def test_sound_cache_passes_with_the_sources_text(outcome, name):
    for row in rows_of(outcome, name):
        assert (row["verdict"], row["metrics"]["same_text"]) == ("pass", 1), row["reasons"]
        assert row["metrics"]["mean_kl"] < 1e-9


@pytest.mark.parametrize(("name", "shown_by"), FAULTS.items())
def test_fault_in_the_cache_fails(outcome, name, shown_by):
    for row in rows_of(outcome, name):
        decider = row["decided_by"]
        assert row["verdict"] == "fail"
        assert decider["kind"] == shown_by or decider["sample"].startswith(shown_by)


@pytest.mark.parametrize(
    ("name", "token"), [("positions_off_by_one", 2), ("steps_not_stored", 3), ("ring_too_short", 2)]
)
def test_first_wrong_token_is_named(outcome, name, token):
    row = outcome.row(f"m/{name}-fp32/python")
    assert row["decided_by"]["step"] == token
    assert f"at token {token}," in row["diagnosis"]
    assert "look first at the cache" in row["diagnosis"]


def test_other_text_is_reported_with_its_first_token_and_the_sources_margin(project, outcome):
    row = outcome.row("m/positions_restart-fp32/python")
    assert row["metrics"]["same_text"] < 1
    assert row["metrics"]["first_different_token"] > 1
    assert row["metrics"]["source_margin"] > 0
    samples = json.loads((project.results / row["record"]).read_text())["samples"]
    assert any(s["answer"]["port"] != s["answer"]["reference"] for s in samples if s["answer"])
    page = (project.results / "report.html").read_text()
    assert "Red is token 2, the first that is wrong." in page
    assert "<mark>" in page
