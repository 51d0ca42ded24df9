from unittest.mock import Mock

import pytest
import torch

from exportproof.backends.torch import has_mps
from tests.project import Project
from tests.workflow import tiny


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    project = tiny.write_project(Project(tmp_path_factory.mktemp("torch")))
    half = {"name": "half", "runtime": "torch", "dtype": "float16"}
    mps = {"name": "mps", "runtime": "torch", "device": "mps"}
    artifacts = {"port": {"python": "port.py:load"}}
    project.configure({"net": {**tiny.SOURCE, "artifacts": artifacts}}, backends=[half, mps])
    return project.compute()


def test_torch_in_fp16_is_a_port_under_fp16s_gates(outcome):
    row = outcome.row("net/checkpoint/half")
    assert (row["verdict"], row["gates"]["atol"]) == ("pass", 0.05)
    assert row["max_abs_error"] > 1e-5


def test_torch_and_a_hand_written_port_count_as_native(outcome):
    for name in ("net/checkpoint/half", "net/port/python"):
        assert outcome.row(name)["execution"] == "native"


def test_mps_is_never_the_cpu_in_disguise(outcome):
    row = outcome.row("net/checkpoint/mps")
    if has_mps():
        assert row["placement"]["device"] == "Metal GPU (MPS)"
    else:
        assert row["verdict"] == "unavailable"


def test_mps_that_cannot_allocate_is_no_device(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", Mock(side_effect=RuntimeError("MPS backend out of memory")))
    assert not has_mps()
