"""An ONNX file's values as MLX computes them, in a worker that runs this module too."""

from pathlib import Path
from typing import TYPE_CHECKING

from exportproof.arrays import Array
from exportproof.backends import mlx_blas
from exportproof.backends.loading import read_inputs
from exportproof.diagnose.trace import Trace, Values
from exportproof.workers.assignment import Assignment, serve

if TYPE_CHECKING:
    from exportproof.workers.launcher import Launcher


def trace(row: "Launcher", file: Path, values: Values, timeout: float) -> Trace:
    from exportproof.diagnose.tracers.onnxruntime import OnnxTrace

    row.call("diagnose.tracers.mlx", {"inputs": file, "folder": values.folder}, type(None), timeout)
    found = OnnxTrace(Path(row.port.path), read_inputs(file, row.feeds()), values)
    found.where = "on MLX"
    return found


def _keep_values(row: Assignment, inputs: str, folder: str) -> None:
    from exportproof.executors.onnx_mlx import MlxExecutor

    values = Values(Path(folder))

    def keep(_: object, outputs: dict[str, Array]) -> None:
        for name, value in outputs.items():
            values[name] = value

    mlx_blas.adopt()
    executor = MlxExecutor(row.port.path, dtype=row.options.dtype)
    keep(None, executor.run(read_inputs(Path(inputs), row.feeds), keep))


if __name__ == "__main__":
    serve(_keep_values)
