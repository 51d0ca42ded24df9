"""A seeded sample of Apple's MIL op tests. docs/measurements.md says how to run them all."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from tests.conformance.mil_results import Result, read_results, summarise, unexplained


def test_a_sample_of_apples_op_tests_fails_only_for_known_causes(tmp_path):
    # In a process of its own, as it makes coremltools believe in a Mac.
    file = tmp_path / "results.jsonl"
    command = [sys.executable, "-m", "tests.conformance.mil_suite", file, "--sample", "600"]
    run = subprocess.run(
        command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=500
    )
    assert run.returncode == 0, run.stdout + run.stderr
    passed = [r for r in read_results(file) if r.predicted and r.outcome == "passed"]
    assert len(passed) >= 250, run.stdout
    assert len({op for result in passed for op in result.ops}) >= 110, run.stdout
    # Off a Mac the tests can pass and compare nothing. A known near miss shows that they compared.
    assert any(result.miss for result in read_results(file)), run.stdout


def test_fp16_rounding_explains_only_a_small_miss_on_fp16_tensors():
    noise = Result("conv[0]", "failed", True, "fp32", holds_fp16=True, miss=5e-4)
    others = [replace(noise, miss=miss) for miss in (0.02, float("nan"), None)]
    others.append(replace(noise, holds_fp16=False))
    assert unexplained([noise, *others]) == others
    assert "all: 0 of 1 pass" in summarise([noise])
