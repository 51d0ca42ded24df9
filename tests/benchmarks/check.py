"""What `exportproof.check` costs, against `import torch`: `python -m tests.benchmarks.check`.

A two-layer module in memory is checked against its ONNX export, on the default backends. The two
are timed in turns. CPU time includes that of every child process.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

import exportproof
from exportproof.hosts.facts import describe_host

TARGET = 3
# It leaves as our own processes do, so that tearing torch down does not count in our favour.
IMPORT = [sys.executable, "-c", "import os, torch; os._exit(0)"]


def seconds(work):
    """By the clock, and of CPU."""
    clock, cpu = time.perf_counter(), sum(os.times()[:4])
    work()
    return time.perf_counter() - clock, sum(os.times()[:4]) - cpu


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = range(parser.parse_args().rounds)
    layers = torch.nn.Linear(8, 16), torch.nn.ReLU(), torch.nn.Linear(16, 2)
    model, inputs = torch.nn.Sequential(*layers).eval(), (torch.randn(4, 8),)
    with tempfile.TemporaryDirectory() as scratch:
        file, host = Path(scratch, "model.onnx"), describe_host(Path(scratch))
        torch.onnx.export(model, inputs, file, verbose=False)

        def check():
            assert exportproof.check(model, file, inputs)

        pairs = [
            (seconds(lambda: subprocess.run(IMPORT, check=True)), seconds(check)) for _ in rounds
        ]
    print(f"{host.cpu}, {host.logical_cores} cores")
    for index, name in enumerate(("clock", "CPU")):
        torchs, checks = ([side[index] for side in sides] for sides in zip(*pairs, strict=True))
        ratios = [ours / theirs for ours, theirs in zip(checks, torchs, strict=True)]
        print(
            f"{name}: check {statistics.median(checks):.2f} s, import torch "
            f"{statistics.median(torchs):.2f} s, ratio {statistics.median(ratios):.2f} "
            f"({min(ratios):.2f} to {max(ratios):.2f}; target: at most {TARGET})"
        )


if __name__ == "__main__":
    main()
