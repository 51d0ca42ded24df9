"""The process that keeps an ONNX file's values as MLX computes them."""

from pathlib import Path

from onnx import NodeProto

from exportproof.arrays import Array
from exportproof.backends.loading import read_inputs
from exportproof.backends.serving import Row, serve
from exportproof.diagnose.trace import Values
from exportproof.executors.onnx_mlx import Executor


def keep_values(row: Row, inputs: str, folder: str) -> None:
    values = Values(Path(folder))

    def keep(_: NodeProto | None, outputs: dict[str, Array]) -> None:
        for name, value in outputs.items():
            values[name] = value

    executor = Executor(row.port.path, dtype=row.options.dtype)
    keep(None, executor.run(read_inputs(Path(inputs), row.feeds), keep))


if __name__ == "__main__":
    serve(keep_values)
