"""ONNX files on MLX, through our own lowering: Metal on a Mac, the CPU on Linux."""

from collections.abc import Callable
from typing import Any

import mlx.core as mx

from exportproof.arrays import Array, Arrays
from exportproof.backends.mlx_device import placement_on, prepare
from exportproof.backends.protocol import Session
from exportproof.executors.onnx_mlx import MlxExecutor
from exportproof.records.runs import BackendOptions, Placement, Port


def load(port: Port, options: BackendOptions) -> Session:
    return MlxSession(port, options)


class MlxSession(Session):
    def __init__(self, port: Port, options: BackendOptions):
        mx.reset_peak_memory()
        prepare(mx.default_device())
        self._executor = MlxExecutor(port.path, dtype=options.dtype)
        self._dtype = options.dtype

    def bind(self, inputs: Arrays) -> Callable[[], Any]:
        return self._executor.bind(inputs)

    def read(self, result: Any) -> dict[str, Array]:
        return self._executor.read(result)

    def placement(self) -> Placement:
        details = {
            "lowering": "exportproof's own lowering of ONNX to mlx.core",
            "dtype": "float16" if self._dtype == "float16" else "as the graph declares",
        }
        return placement_on(self._executor.device, details, self._executor.nodes_run())

    def runtime_peak_bytes(self) -> int:
        return mx.get_peak_memory()
