"""What hazards and the models of the compute units cost: `python -m tests.benchmarks.units`.

Calls of one FP16 package alternate on one thread, and are measured in CPU time. Each ratio is the
median over the rounds, against the plain emulator. A row also imports and loads, so its are lower.
"""

import argparse
import statistics
import tempfile
from functools import partial
from pathlib import Path

import torch

from exportproof.backends.coreml_emulated import EmulatedSession
from exportproof.records.hazards import CPU, GPU, NEURAL_ENGINE
from tests.benchmarks.emulator import cpu_seconds
from tests.executors.onnx_mlx.checkpoints import load
from tests.formats.modules import as_declared, export, exportable


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("models", nargs="*", default=["distilbert", "wav2vec2"])
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    torch.set_num_threads(1)
    lines = ["| Model | Plain call | With hazards | `cpu` | `cpu_and_ne` |", "|---" * 5 + "|"]
    for key in options.models:
        model = exportable(*load(key))
        with tempfile.TemporaryDirectory() as folder:
            package = export("coreml", model, Path(folder), "fp16")
            sessions = [EmulatedSession(package, units) for units in (GPU, GPU, CPU, NEURAL_ENGINE)]
            sessions[1].screen(True)
            inputs = as_declared(model.example, sessions[0].executor.interface.signature)
            calls = [partial(session.run, inputs) for session in sessions]
            rounds = [list(map(cpu_seconds, calls)) for _ in range(1 + options.rounds)][1:]
        plain = 1000 * statistics.median(times[0] for times in rounds)
        ratios = (statistics.median(times[at] / times[0] for times in rounds) for at in (1, 2, 3))
        lines.append(f"| {key} | {plain:.0f} ms | {' | '.join(f'{r:.2f}×' for r in ratios)} |")
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()
