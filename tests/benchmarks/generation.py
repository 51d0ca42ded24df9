"""What checking a model that generates costs: `python -m tests.benchmarks.generation loop|memory`.

`loop` alternates the real benchmark step with a bare decode loop over the same ONNX file. `memory`
judges more and more cases of a tiny model with a large vocabulary, each time in a fresh process.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from exportproof.cache.digests import files_under
from exportproof.hosts.facts import describe_host
from exportproof.timing.figures import row_timings
from tests.generation import checkpoints
from tests.project import ROOT, Project

PROMPT, NEW, RUNS = 32, 32, 3
BARE_LOOP = f"""
import json, sys, time
import numpy as np, onnxruntime as ort

options = ort.SessionOptions()
options.intra_op_num_threads = 1
session = ort.InferenceSession(sys.argv[1], options)
past = [i for i in session.get_inputs() if i.name.startswith("past")]
rates = []
for _ in range(1 + {RUNS}):
    cache = [np.zeros((1, i.shape[1], 0, i.shape[3]), np.float32) for i in past]
    tokens, end, times = np.arange({PROMPT})[None], {PROMPT}, []
    for _ in range({NEW}):
        feed = dict(zip((i.name for i in past), cache), input_ids=tokens)
        feed["attention_mask"] = np.ones((1, end), np.int64)
        feed["position_ids"] = np.arange(end - tokens.shape[1], end)[None]
        logits, *cache = session.run(None, feed)
        tokens, end = logits[:, -1:].argmax(-1), end + 1
        times.append(time.perf_counter())
    rates.append(({NEW} - 1) / (times[-1] - times[0]))
print(json.dumps(rates[1:]))
"""
JUDGING = """
import resource, sys
from pathlib import Path
from exportproof.engine.updating import Updater
from tests.project import Project

project = Project(Path(sys.argv[1]))
plan = project.plan()
(step,) = (step for step in plan.steps if step.kind == "parity")
Updater(plan, project.folder / "steps.log").update(step)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
BEFORE_JUDGING = {"checkpoint", "export", "fixture", "qualify"}


def printed_by(code, argument):
    command = [sys.executable, "-c", code, str(argument)]
    return json.loads(subprocess.check_output(command, cwd=ROOT, timeout=600))


def prepared(project, source, texts, benchmark=False, **settings):
    project.write("cases.txt", "\n".join(texts))
    model = {"source": source, "task": "text-generation", "cases": "cases.txt"}
    model |= {"artifacts": {"onnx": {"format": "onnx"}}, **settings}
    project.configure({"m": model}, backends=["onnxruntime"], benchmark=benchmark)
    project.update({*BEFORE_JUDGING, "benchmark"})


def loop(project, arguments):
    ours, bare = [], []
    settings = {"max_new_tokens": NEW, "workloads": {"w": {"length": PROMPT}}}
    for seed in range(arguments.rounds):
        benchmark = {"rounds": 1, "runs": RUNS, "warmup": 0, "seed": seed, "budget": 600}
        prepared(project, arguments.source, ["Once upon a time"], benchmark, **settings)
        (folder,) = project.results.glob("m/timings/*")
        (row,) = row_timings(folder, project.plan().steps[-1].spec.study.models[0]).values()
        ours.append(row.timings[0].tokens_per_second.p50)
        file = project.results / "m/artifacts/onnx/model.onnx"
        bare.append(statistics.median(printed_by(BARE_LOOP, file)))
    ratios = sorted(a / b for a, b in zip(ours, bare, strict=True))
    yield (
        f"tokens a second: {statistics.median(ours):.1f}, bare loop {statistics.median(bare):.1f}; "
        f"median ratio {statistics.median(ratios):.3f}, from {ratios[0]:.3f} to {ratios[-1]:.3f} "
        "(target: at least 0.9)"
    )


def memory(project, arguments):
    source = checkpoints.decoder(project.folder / "net", vocab_size=50_000, eos_token_id=None)
    for count in (20, 200):
        prepared(project, str(source), [f"Case number {n}" for n in range(count)])
        peak = printed_by(JUDGING, project.folder) * 1024
        (parity,) = project.results.glob("m/rows/*/onnx/*/parity.json")
        found = json.loads(parity.read_text())
        (outputs,) = project.results.glob("m/runs/*/onnx/*/outputs")
        disk = sum((outputs / name).stat().st_size for name in files_under(outputs))
        yield (
            f"{count} cases, {found['metrics']['forced_tokens']:,.0f} tokens, {found['verdict']}: "
            f"peak {peak / 1e6:.0f} MB (target: 500); {disk / 1e6:,.0f} MB of outputs on disk"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["loop", "memory"])
    parser.add_argument("--source", default="distilbert/distilgpt2", help="for `loop`")
    parser.add_argument("--rounds", type=int, default=9, help="for `loop`")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        host, project = describe_host(Path(scratch)), Project(Path(scratch))
        figures = list({"loop": loop, "memory": memory}[arguments.what](project, arguments))
    print(f"\n{host.cpu}, {host.logical_cores} cores, onnxruntime {host.packages['onnxruntime']}")
    print(*figures, sep="\n")


if __name__ == "__main__":
    main()
