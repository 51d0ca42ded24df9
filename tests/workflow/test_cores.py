"""Cores that would be idle speed a fixture up, and change nothing in it."""

import json

import pytest

from tests.project import Project
from tests.workflow import tiny

# Its sums are long enough for torch to split them between threads.
SOURCE = """
import torch

class Sums(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.ones(1))

    def forward(self, x):
        print(f"{x.dtype} on {torch.get_num_threads()} threads")
        return (x * self.gain).sin().sum()[None]
"""
FIXTURE = "results/m/fixtures/port/step.json"


def fixture_on(cores, folder):
    """Its files' digests, and what the source has printed."""
    project = Project(folder)
    project.write("sums.py", SOURCE)
    project.write("port.py", "def load(folder):\n    return lambda x: x\n")
    project.case("cases/0.npz", x=tiny.noise(0, 1, 300_000))
    model = {"source": "sums.py:Sums", "cases": "cases"}
    project.configure({"m": {**model, "artifacts": {"port": {"python": "port.py:load"}}}})
    outcome = project.snakemake(FIXTURE, cores=cores)
    assert outcome.status == 0, outcome.output
    log = (project.results / "m/logs/fixture/port.log").read_text()
    return json.loads((project.folder / FIXTURE).read_text())["files"], log


@pytest.fixture(scope="module")
def on_one_core(tmp_path_factory):
    return fixture_on(1, tmp_path_factory.mktemp("one"))


def test_a_fixture_has_the_same_bytes_on_any_number_of_cores(on_one_core, tmp_path):
    files, log = fixture_on(6, tmp_path)
    assert "torch.float64 on 1 threads" in on_one_core[1]
    assert "torch.float64 on 3 threads" in log
    assert "fixture.json" in files and files == on_one_core[0]


def test_a_job_without_the_preloader_makes_the_same_fixture(on_one_core, tmp_path, monkeypatch):
    """As on macOS and on a cluster. Here the preloader's socket cannot be made."""
    (long := tmp_path / ("long" * 30)).mkdir()
    monkeypatch.setenv("TMPDIR", str(long))
    files, log = fixture_on(6, tmp_path / "project")
    assert "torch.float64 on 3 threads" in log
    assert files == on_one_core[0]
