import importlib
import itertools
import subprocess
import sys

import numpy as np
import pytest

from exportproof.timing import timer
from exportproof.timing.checking import FP32_TOLERANCE, difference
from tests.project import ROOT


@pytest.fixture
def clock(monkeypatch):
    """Time passes only when it is told to."""

    class Clock:
        ns = 0

        def wait(self, ms):
            self.ns += ms * 10**6
            return self.ns

    fake = Clock()
    monkeypatch.setattr(timer, "perf_counter_ns", lambda: fake.ns)
    monkeypatch.setattr(timer, "perf_counter", lambda: fake.ns / 1e9)
    monkeypatch.setattr(timer.gc, "freeze", lambda: None)
    return fake


def test_warm_ups_and_the_making_of_calls_are_not_timed(clock):
    def calls():
        for ms in (50, 40, 3, 4, 5, 6):
            clock.wait(100)
            yield lambda ms=ms: clock.wait(ms)

    assert timer.steady_state(calls(), 2, 3, 60, 50) == (2, [3, 4, 5], clock.ns)


@pytest.mark.parametrize(("ms", "warmups", "runs"), [(10, 3, 20), (100, 2, 8), (5000, 0, 1)])
def test_calls_stop_when_their_time_is_up(clock, ms, warmups, runs):
    calls = itertools.repeat(lambda: clock.wait(ms))
    assert timer.steady_state(calls, 3, 20, 1.05, ms)[:2] == (warmups, [ms] * runs)


def test_imports_are_counted_once_wherever_they_hide(clock, tmp_path, monkeypatch):
    (tmp_path / "slow_outer.py").write_text("import slow_inner\nslow_inner.wait(20)")
    for name in ("slow_inner", "slow_lazy"):
        (tmp_path / f"{name}.py").write_text("from sys import wait\nwait(100)")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "wait", clock.wait, raising=False)
    imports = timer.ImportClock()
    with imports.running():
        import slow_outer  # noqa: F401

        clock.wait(7)
        importlib.import_module("slow_lazy")
    assert imports.ms == pytest.approx(220)


def test_peak_memory_is_that_of_the_process_alone():
    ballast = np.ones(300 * 2**20, np.uint8)
    code = (
        "from exportproof.timing.timer import peak_memory_bytes as peak;"
        "print(peak()); len(b'x' * 100 * 2**20); print(peak())"
    )
    output = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT / "scripts", timeout=60)
    before, after = map(int, output.split())
    assert before < ballast.nbytes / 3
    assert after - before == pytest.approx(100 * 2**20, rel=0.1)


@pytest.mark.parametrize(
    ("stored", "timed", "same"),
    [
        ([1.0, 0.0, np.nan, -np.inf], [1.00001, 1e-6, np.nan, -np.inf], True),
        ([1.0, 2.0], [1.0, np.nan], False),
        ([1e-6, 2e-6], [0.0, 0.0], False),
        ([-3e38, -3e38, 0.5], [-3e38, -3e38, 0.6], False),
        ([1.0, 1.0], [1.0], False),
        ([100000, 2], [100001, 2], False),
    ],
)
def test_timed_outputs_may_differ_by_rounding_only(stored, timed, same):
    found = difference({"y": np.array(stored)}, {"y": np.array(timed)}, FP32_TOLERANCE)
    assert (found is None) == same
