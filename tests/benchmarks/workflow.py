"""What the workflow costs over the work itself, as ratios side by side.

    python -m tests.benchmarks.workflow default [--cores N] [--keep FOLDER]
    python -m tests.benchmarks.workflow idle FOLDER     # FOLDER holds a finished default run
    python -m tests.benchmarks.workflow cold [--cores N] [--rival VENV]
    python -m tests.benchmarks.workflow scale | large

docs/measurements.md has the figures. Run it on an idle machine, with the checkpoints fetched.
"""

import argparse
import collections
import contextlib
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil

from exportproof.config.spelling import read_config
from exportproof.locations import DEFAULT_CONFIG
from tests.project import ROOT, Project
from tests.workflow import tiny


def measure(command, folder):
    """Seconds, and the largest resident size of any one process in MB."""
    with tempfile.TemporaryFile("w+") as log:
        started, peak = time.perf_counter(), 0
        process = subprocess.Popen(list(map(str, command)), cwd=folder, stdout=log, stderr=log)
        waiter, root = threading.Thread(target=process.wait), psutil.Process(process.pid)
        waiter.start()
        while waiter.is_alive():
            with contextlib.suppress(psutil.NoSuchProcess):
                peak = max(peak, *map(resident_peak, [root, *root.children(recursive=True)]))
            waiter.join(0.25)
        seconds = time.perf_counter() - started
        log.seek(0)
        assert process.returncode == 0, log.read()[-3000:]
    return seconds, peak / 1024


def resident_peak(process):
    try:
        status = Path(f"/proc/{process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0])
    except (OSError, IndexError):
        return 0


def default_settings():
    settings = read_config(DEFAULT_CONFIG)
    for model in settings["models"].values():
        model["cases"] = str(DEFAULT_CONFIG.parent / model["cases"])
    return settings


def report(what, ours, theirs):
    print(f"{what}: {ours:.2f} against {theirs:.2f}, a ratio of {ours / theirs:.2f}", flush=True)


def idle(scratch, arguments):
    project, settings = Project(scratch / "copy"), default_settings()
    subprocess.run(["cp", "-a", arguments.folder / "results", project.folder], check=True)
    settings["benchmark"] = any(project.results.glob("*/timings"))
    (scratch / "Snakefile").write_text('rule a:\n    output: "a"\n    shell: "touch a"\n')
    trivial = [sys.executable, "-m", "snakemake", "--cores", "1"]
    project.config.write_text(json.dumps(settings))
    for command, folder in ((trivial, scratch), *[(project.command(), project.folder)] * 2):
        measure(command, folder)
    times = {"trivial": [], "nothing to do": [], "a changed tolerance": []}
    for _ in range(7):
        times["trivial"].append(measure(trivial, scratch)[0])
        times["nothing to do"].append(measure(project.command(), project.folder)[0])
        # A tolerance that the store has never seen.
        settings["models"]["sentiment"]["gates"] = {"atol": 0.05 + time.time() % 1e4 / 1e7}
        project.config.write_text(json.dumps(settings))
        times["a changed tolerance"].append(measure(project.command(), project.folder)[0])
    baseline = statistics.median(times.pop("trivial"))
    for what, seconds in times.items():
        report(f"{what}, seconds", statistics.median(seconds), baseline)


def bare_script():
    model = default_settings()["models"]["sentiment"]
    script = Path(__file__).with_name("bare_export.py")
    return [sys.executable, script, model["source"], model["revision"], model["cases"], "bare.onnx"]


def default(scratch, arguments):
    project = Project(arguments.keep or scratch / "ours")
    assert not project.results.exists()
    project.config.write_text(json.dumps(default_settings()))
    bare = [measure(bare_script(), scratch)[0] for _ in range(2)]
    seconds, peak = measure(project.command(cores=arguments.cores), project.folder)
    bare.append(measure(bare_script(), scratch)[0])
    report("the default, over the bare script, seconds", seconds, statistics.median(bare))
    kinds = collections.Counter()
    for step in project.steps():
        kinds[step["step"]] += step["seconds"]
    print(", ".join(f"{kind} {taken:.0f} s" for kind, taken in kinds.items()))
    print(f"At most {peak:.0f} MB in one process")
    rows = json.loads((project.results / "summary.json").read_text())["rows"]
    eager = {row["model"]: row["latency_ms"] for row in rows if row["backend"] == "torch"}
    for row in (row for row in rows if row["backend"] == "mlx"):
        what = f"{row['model']} / {row['artifact']}, mlx over torch, ms"
        report(what, row["latency_ms"]["p50"], eager[row["model"]]["p50"])


def cold(scratch, arguments):
    model = default_settings()["models"]["sentiment"]
    project = Project(scratch / "ours")
    artifacts = {"onnx": {"format": "onnx", "dynamic": True}}
    project.configure({"m": {**model, "artifacts": artifacts}}, backends=["onnxruntime"])
    ours = project.command(cores=arguments.cores)
    commands = {"ours": [ours], "the bare script": [bare_script()]}
    if arguments.rival:
        tools = arguments.rival.resolve() / "bin"
        shapes = ["--input-shapes", "input_ids:[1,128]", "attention_mask:[1,128]"]
        commands["optimum-cli and polygraphy"] = [
            [tools / "optimum-cli", "export", "onnx", "--model", model["source"], "rival"],
            [tools / "polygraphy", "run", "rival/model.onnx", "--onnxrt", *shapes],
        ]
    times = {name: [] for name in commands}
    for _ in range(5):
        shutil.rmtree(project.results, ignore_errors=True)
        for name, steps in commands.items():
            times[name].append(sum(measure(step, project.folder)[0] for step in steps))
    ours = statistics.median(times.pop("ours"))
    for name, seconds in times.items():
        report(f"cold, over {name}, seconds", ours, statistics.median(seconds))


def scale(scratch, _):
    def run(cases, models):
        project = tiny.write_project(Project(scratch / f"{cases}-{models}"))
        for index in range(cases):
            project.case(f"cases/{index}.npz", x=tiny.noise(index, 20_000, 4))
        # Models that differ, so that none finds another's results.
        for index in range(models):
            project.write(f"net{index}.py", f"from nets import build  # {index}\n")
        artifacts = {"onnx": {"format": "onnx"}}
        entries = {
            f"m{index}": {
                "source": f"net{index}.py:build",
                "cases": "cases",
                "artifacts": artifacts,
            }
            for index in range(models)
        }
        project.configure(entries, backends=["onnxruntime"])
        return measure(project.command(), project.folder)

    base, more_cases, more_models = run(50, 1), run(500, 1), run(50, 10)
    report("500 cases over 50, seconds", more_cases[0], base[0])
    report("500 cases over 50, peak MB", more_cases[1], base[1])
    report("10 models over 1, seconds", more_models[0], base[0])


def large(scratch, _):
    project = Project(scratch)
    layers = "*(torch.nn.Linear(8192, 8192) for _ in range(9))"
    project.write(
        "big.py", f"import torch\ndef build():\n    return torch.nn.Sequential({layers})\n"
    )
    project.case("cases/0.npz", input=tiny.noise(0, 1, 8192))
    model = {"source": "big.py:build", "cases": "cases", "artifacts": {"onnx": {"format": "onnx"}}}
    project.configure({"big": model}, backends=["onnxruntime", "mlx"])
    seconds, peak = measure(project.command(), project.folder)
    for row in json.loads((project.results / "summary.json").read_text())["rows"]:
        print(f"{row['size_bytes'] / 1e9:.2f} GB on {row['backend']}: {row['verdict']}")
    print(f"{seconds:.0f} s, and at most {peak:.0f} MB in one process")


if __name__ == "__main__":
    benchmarks = {function.__name__: function for function in (default, idle, cold, scale, large)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("folder", nargs="?", type=Path, default=ROOT)
    parser.add_argument("--rival", type=Path, help="a venv with optimum-onnx and polygraphy")
    parser.add_argument("--cores", default="all", help="the workflow's; the other side has all")
    parser.add_argument("--keep", type=Path, help="a new folder for the default run, as for `idle`")
    parsed = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        benchmarks[parsed.benchmark](Path(temporary), parsed)
