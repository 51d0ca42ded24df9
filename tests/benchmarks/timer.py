"""How true and how sharp the timer is: `python -m tests.benchmarks.timer`, on an idle machine.

It runs the real benchmark step, with its default settings, on onnxruntime with one thread.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from exportproof.engine.updating import Updater
from exportproof.hosts.facts import describe_host
from exportproof.records import files
from exportproof.records.timings import SAMPLES_FILE, Samples
from exportproof.timing.figures import row_timings
from exportproof.timing.statistics import latency, speedup
from tests.project import Project
from tests.timing.graphs import dense

WIDTH = 256
BARE_LOOP = f"""
import json, sys, time
import numpy as np, onnxruntime as ort

path, rows, runs = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
options = ort.SessionOptions()
options.intra_op_num_threads = 1
session = ort.InferenceSession(path, options)
feed = {{"x": np.random.default_rng(0).normal(size=(rows, {WIDTH})).astype(np.float32)}}
times = []
for _ in range(4 + runs):
    start = time.perf_counter()
    session.run(None, feed)
    times.append((time.perf_counter() - start) * 1000)
print(json.dumps(times[4:]))
"""


def bare_loop(path, rows, runs):
    command = [sys.executable, "-c", BARE_LOOP, str(path), str(rows), str(runs)]
    return json.loads(subprocess.check_output(command, timeout=120))


class Study:
    """Graphs that differ only in how often they repeat one layer."""

    def __init__(self, folder, rows, layers):
        self.project = Project(folder)
        self.paths = {n: dense(folder / f"{n}.onnx", rows, WIDTH, k) for n, k in layers.items()}
        self._update({"export", "fixture", "qualify"}, {})

    def time(self, **settings):
        """Each graph's calls by process, and whether the report would warn of noise."""
        plan = self._update({"benchmark"}, settings)
        (folder,) = self.project.results.glob("m/timings/*")
        figures = row_timings(folder, plan.steps[-1].spec.study.models[0]).values()
        assert not any(row.error for row in figures), figures
        calls = {
            name.partition("/")[0]: [process.calls_ms for process in row.series[0].processes]
            for name, row in files.read(folder / SAMPLES_FILE, Samples).rows.items()
        }
        return calls, any("noisy" in warning for row in figures for warning in row.warnings)

    def _update(self, kinds, settings):
        artifacts = {name: {"path": path.name} for name, path in self.paths.items()}
        self.project.configure(
            {"m": {"artifacts": artifacts}}, backends=["onnxruntime"], benchmark=settings or True
        )
        plan = self.project.plan()
        plan.results.mkdir(exist_ok=True)
        updater = Updater(plan, self.project.folder / "steps.log")
        for step in plan.steps:
            if step.kind in kinds:
                updater.update(step)
        return plan


def against_a_bare_loop(folder, rows, rounds):
    study = Study(folder, rows, {"short": 10, "long": 500})
    ours, bare = ({name: [] for name in study.paths} for _ in range(2))
    for seed in range(rounds):
        for name, calls in study.time(rounds=1, seed=seed)[0].items():
            ours[name] += calls
            bare[name].append(bare_loop(study.paths[name], rows, 20))
    for name in study.paths:
        timed, looped = latency(ours[name]), latency(bare[name])
        low, high = speedup(timed, looped).ci95
        yield (
            f"p50 {timed.p50:.3f} ms, bare loop {looped.p50:.3f} ms: ratio "
            f"{timed.p50 / looped.p50:.3f} [{low:.3f}, {high:.3f}] (target: 0.97 to 1.03)"
        )


def against_itself(folder, rows, trials, settings):
    study = Study(folder, rows, {"base": 20, "twin": 20, "slowed": 22})
    twins, slowed, noisy = [], [], 0
    for seed in range(trials):
        calls, warned = study.time(seed=seed, **settings)
        twins.append(speedup(latency(calls["base"]), latency(calls["twin"])))
        slowed.append(speedup(latency(calls["base"]), latency(calls["slowed"])))
        noisy += warned
    same = sum(trial.outcome == "no difference" for trial in twins)
    found = sum(trial.outcome == "slower" for trial in slowed)
    measured = 1 / statistics.median(trial.ratio for trial in slowed) - 1
    yield f"against itself: no difference in {same} of {trials} trials (target: 9 of 10)"
    yield f"10% more layers (p50 {measured:+.1%}): slower in {found} of {trials} (target: 9 of 10)"
    yield f"trials with a warning of noise: {noisy} of {trials}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=48, help="against the bare loop; 2 or more")
    parser.add_argument("--trials", type=int, default=10)
    parser.add_argument("--processes", type=int, help="benchmark.rounds in each trial")
    arguments = parser.parse_args()
    settings = {"rounds": arguments.processes} if arguments.processes else {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        host = describe_host(folder)
        # As many rows as make ten layers take a millisecond here.
        rows = round(64 / min(bare_loop(dense(folder / "probe.onnx", 64, WIDTH, 10), 64, 50)))
        figures = [
            *against_a_bare_loop(folder / "bare", rows, arguments.rounds),
            *against_itself(folder / "itself", rows, arguments.trials, settings),
        ]
    print(f"\n{host.cpu}, {host.logical_cores} cores, onnxruntime {host.packages['onnxruntime']}")
    print(*figures, sep="\n")


if __name__ == "__main__":
    main()
