"""How often `compare` calls a latency regression: `python -m tests.benchmarks.comparison`.

The real benchmark step times one unchanged project of four small graphs again and again. Three
of them differ only in depth, so one can stand in for a slowed version of another.
"""

import argparse
import itertools
import tempfile
from pathlib import Path

from exportproof.evidence.comparing import Limits, Side, compare
from exportproof.hosts.facts import describe_host
from exportproof.timing.statistics import latency
from tests.benchmarks.timer import Study
from tests.report.examples import row, summary, timing

LAYERS = {"tiny": 1, "base": 10, "1.5x": 15, "2x": 20}


def is_regression(old, new):
    def side(run):
        return Side(summary(*(row(n, timings=(timing(1, latency_ms=t),)) for n, t in run.items())))

    return any(change.regression for change in compare(side(old), side(new), Limits()))


def figures(runs):
    """Each run is its latencies by graph."""
    pairs = list(itertools.pairwise(runs))
    apart = sum(any(new[n].ci95[0] > old[n].ci95[1] for n in LAYERS) for old, new in pairs)
    yield f"unchanged, by the intervals alone: {apart} of {len(pairs)}"
    alarms = sum(is_regression(*pair) for pair in pairs)
    yield f"unchanged: {alarms} of {len(pairs)} (target: at most 1 in 20)"
    every = list(itertools.permutations(runs, 2))
    yield f"unchanged, any two runs: {sum(is_regression(*pair) for pair in every)} of {len(every)}"
    for name in ("1.5x", "2x"):
        called = sum(is_regression(old, new | {"base": new[name]}) for old, new in pairs)
        yield f"one graph with {name} the layers: {called} of {len(pairs)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=20)
    parser.add_argument("--processes", type=int, default=6, help="benchmark.rounds in each run")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        host, study = describe_host(Path(scratch)), Study(Path(scratch), 32, LAYERS)
        timed = [study.time(seed=s, rounds=arguments.processes) for s in range(arguments.pairs + 1)]
    print(f"\n{host.cpu}, {host.logical_cores} cores, onnxruntime {host.packages['onnxruntime']}")
    print(*figures([{n: latency(c) for n, c in calls.items()} for calls, _ in timed]), sep="\n")
    print(f"runs with a warning of noise: {sum(noisy for _, noisy in timed)} of {len(timed)}")


if __name__ == "__main__":
    main()
