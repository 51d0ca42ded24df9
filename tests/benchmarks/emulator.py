"""The Core ML emulator against eager torch, side by side on one thread.

    python -m tests.benchmarks.emulator [MODEL ...]

Calls alternate and are measured in CPU time; the ratio is the median over the pairs. Peak memory
is that of a fresh process which loads the package and runs it once.
"""

import argparse
import multiprocessing
import resource
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import torch

from exportproof.executors.mil import MilExecutor


def cpu_seconds(call):
    start = time.process_time()
    call()
    return time.process_time() - start


def peak_megabytes(package, inputs):
    MilExecutor.load(package).run(inputs)
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    # On Linux a child inherits its parent's ru_maxrss.
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def main():
    # Imported here, so that the process whose memory is measured does not load transformers.
    from exportproof.formats.coreml.export import export
    from exportproof.records.artifacts import ExportOptions
    from tests.executors.onnx_mlx.checkpoints import load
    from tests.formats.modules import as_declared, exportable

    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("models", nargs="*", default=["distilbert", "wav2vec2"])
    parser.add_argument("--pairs", type=int, default=15)
    options = parser.parse_args()
    torch.set_num_threads(1)
    print("| Model | Package | Eager torch, FP32 | Emulator | Ratio | Peak memory |")
    print("|---|---|---|---|---|---|")
    for key in options.models:
        model = exportable(*load(key))
        eager = torch.inference_mode()(partial(model.positional(), *model.tensors()))
        for precision in ("fp32", "fp16"):
            with tempfile.TemporaryDirectory() as folder:
                package = export(model, ExportOptions(precision), Path(folder))
                executor = MilExecutor.load(package)
                inputs = as_declared(model.example, executor.interface.signature)
                emulated = partial(executor.run, inputs)
                pairs = [
                    (cpu_seconds(eager), cpu_seconds(emulated)) for _ in range(2 + options.pairs)
                ][2:]  # the first two warm up
                with multiprocessing.get_context("spawn").Pool(1) as pool:
                    peak = pool.apply(peak_megabytes, (package, inputs))
            theirs, ours = (1000 * statistics.median(side) for side in zip(*pairs, strict=True))
            ratio = statistics.median(after / before for before, after in pairs)
            print(
                f"| {key} | {precision.upper()} | {theirs:.0f} ms | {ours:.0f} ms | {ratio:.2f}× "
                f"| {peak:.0f} MB |",
                flush=True,
            )


if __name__ == "__main__":
    main()
