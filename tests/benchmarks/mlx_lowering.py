"""Time the mlx backend beside eager torch, and show that it frees what it no longer needs.

    python -m tests.benchmarks.mlx_lowering [--threads 1] [--rounds 5] [--exports FOLDER] [MODEL…]

Each side runs in fresh processes, in turns.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from exportproof.arrays import load_arrays, save_arrays
from exportproof.backends.mlx_environment import environment

CALLS = 7
MEGABYTE = 2**20


def timed(call):
    call()
    wall, cpu = [], []
    for _ in range(CALLS):
        start = time.perf_counter(), time.process_time()
        call()
        wall.append(time.perf_counter() - start[0])
        cpu.append(time.process_time() - start[1])
    return {"wall": statistics.median(wall), "cpu": statistics.median(cpu)}


def torch_side(name, folder):
    import torch

    from exportproof.sources.calling import to_tensors
    from tests.executors.onnx_mlx import checkpoints

    module, inputs = checkpoints.load(name)
    checkpoints.exported(module, inputs, folder)
    save_arrays(folder / "inputs.npz", inputs)
    tensors = to_tensors(inputs)
    with torch.inference_mode():
        return timed(lambda: module(**tensors))


def mlx_side(name, folder):
    import mlx.core as mx

    from exportproof.backends.mlx import load
    from exportproof.executors.onnx_mlx import MlxExecutor
    from exportproof.records.runs import BackendOptions, Port

    path, inputs = folder / "model.onnx", load_arrays(folder / "inputs.npz")
    session = load(Port("onnx", "fp32", str(path)), BackendOptions.of("mlx"))
    weights = mx.get_active_memory()
    result = timed(session.bind(inputs))
    result |= {"peak": session.runtime_peak_bytes() - weights, "all": 0}

    def count(node, outputs):
        result["all"] += sum(array.nbytes for array in outputs.values())

    MlxExecutor(path).run(inputs, count)
    return result | {"blas": session.placement().details["blas"]}


def measure(side, name, folder, threads):
    variables = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))
    process = subprocess.run(
        [sys.executable, "-m", __spec__.name, "--side", side, "--exports", folder, name],
        env=os.environ | variables | (environment() if side == "mlx" else {}),
        capture_output=True,
        text=True,
        timeout=1800,
    )
    if process.returncode:
        sys.exit(process.stderr)
    return json.loads(process.stdout.splitlines()[-1])


def compare(name, folder, threads, rounds):
    pairs = [[measure(s, name, folder, threads) for s in ("torch", "mlx")] for _ in range(rounds)]
    last = pairs[-1][1]
    print(f"{name}: {threads} thread(s), {last['blas']}")
    for clock in ("wall", "cpu"):
        source, port = (statistics.median(p[side][clock] for p in pairs) for side in (0, 1))
        ratios = sorted(mlx[clock] / torch[clock] for torch, mlx in pairs)
        print(
            f"  {clock:4} torch {source * 1e3:.0f} ms, mlx {port * 1e3:.0f} ms: "
            f"{statistics.median(ratios):.2f}× (rounds {ratios[0]:.2f} to {ratios[-1]:.2f})"
        )
    print(
        f"  peak beyond the weights {last['peak'] / MEGABYTE:.0f} MB; "
        f"all nodes' outputs {last['all'] / MEGABYTE:.0f} MB"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", default=["distilbert", "wav2vec2"])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--exports", type=Path, help="keep the ONNX files here, and reuse them")
    parser.add_argument("--side", choices=("torch", "mlx"), help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.side:
        side, (name,) = {"torch": torch_side, "mlx": mlx_side}[arguments.side], arguments.models
        print(json.dumps(side(name, arguments.exports / name)))
        return
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.models:
            compare(name, arguments.exports or scratch, arguments.threads, arguments.rounds)


if __name__ == "__main__":
    main()
