"""An ONNX model on MLX: named arrays in, named arrays out."""

from collections import Counter
from collections.abc import Callable, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

import mlx.core as mx
import numpy as np
import onnx.inliner
from onnx import ModelProto, TypeProto, helper

from exportproof.errors import ExportproofError
from exportproof.executors.onnx_mlx.graph import Context, GraphStep, Observer
from exportproof.executors.onnx_mlx.lowering import lower
from exportproof.executors.onnx_mlx.refusals import unavailable
from exportproof.executors.onnx_mlx.tensors import (
    Tensor,
    Value,
    dtype_of,
    from_numpy,
    narrow,
    to_numpy,
    type_name,
)
from exportproof.formats.onnx import graphs

# MLX reuses a freed buffer only at nearly its size, so a growing past fills its cache with buffers
# that nothing will take. Beyond this much, a call at new shapes starts with an empty cache.
STALE_BYTES = 64 * 2**20


class MlxExecutor:
    """A model lowered to `mlx.core` operations, on MLX's default device.

    `dtype="float32"` computes in the types that the graph declares. `dtype="float16"` computes
    its FP32 values in FP16; inputs and outputs keep their declared types.
    """

    def __init__(self, model: str | Path | ModelProto, dtype: str = "float32"):
        if dtype not in ("float32", "float16"):
            raise unavailable([f"dtype {dtype}"])
        path = None
        if not isinstance(model, ModelProto):
            path, model = Path(model), graphs.read(Path(model))
        if model.functions:
            model = onnx.inliner.inline_local_functions(model)
        self.device = mx.default_device()
        self._half = dtype == "float16"
        self._graph = lower(model, path, self._half)
        self._inputs = {value.name: deepcopy(value.type) for value in model.graph.input}
        self._outputs = {value.name: deepcopy(value.type) for value in model.graph.output}
        self._placed: dict[GraphStep, str] = {}
        self._shapes: list[tuple[int, ...]] = []

    def run(self, inputs: Mapping[str, Any], observe: Observer | None = None) -> dict[str, Any]:
        """The outputs by name. With `observe`, nodes run unfused, and it sees their outputs."""
        return self.read(self.bind(inputs, observe)())

    def bind(
        self, inputs: Mapping[str, Any], observe: Observer | None = None
    ) -> Callable[[], list[Value]]:
        """Check and convert the inputs now. The call returns when MLX has finished."""
        # An input that also has an initializer is a weight here, which fusion may have relied on.
        if set(inputs) != set(self._graph.inputs):
            raise ExportproofError(
                f"The graph takes {', '.join(self._graph.inputs) or 'no input'}, "
                f"but was given {', '.join(inputs) or 'none'}."
            )
        given = {name: _admit(name, value, self._inputs[name]) for name, value in inputs.items()}
        if self._half:
            given = {name: narrow(value) for name, value in given.items()}
        mx.eval(given)
        shapes = [value.shape for value in given.values() if isinstance(value, Tensor)]
        if shapes != self._shapes and mx.get_cache_memory() > STALE_BYTES:
            mx.clear_cache()
        self._shapes = shapes

        def call() -> list[Value]:
            results = self._graph.run(given, Context(self.device, self._placed, observe))
            mx.eval(results)
            return results

        return call

    def read(self, results: list[Value]) -> dict[str, Any]:
        named = zip(self._graph.outputs, results, strict=True)
        return {name: to_numpy(self._as_declared(name, value)) for name, value in named}

    def nodes_run(self) -> dict[str, int]:
        """How many nodes have run on "cpu" and on "gpu", without constants."""
        kinds = {
            id(node): kind
            for step, kind in self._placed.items()
            for node in step.nodes
            if node.op_type != "Constant"
        }
        return dict(Counter(kinds.values()))

    def _as_declared(self, name: str, value: Value) -> Value:
        element_type = self._outputs[name].tensor_type.elem_type
        if not element_type or not isinstance(value, Tensor):
            return value
        declared = dtype_of(element_type)
        if self._half and (value.dtype, declared) == (mx.float16, mx.float32):
            return value.astype(declared)
        if value.dtype != declared:
            raise ExportproofError(
                f"Output {name} is declared {type_name(declared)}, but its nodes compute "
                f"{type_name(value.dtype)}. The file is not valid ONNX: export it again."
            )
        return value


def _admit(name: str, value: Any, declared: TypeProto) -> Value:
    """One input as MLX takes it, if it has the declared type and shape."""
    if declared.HasField("optional_type"):
        return None if value is None else _admit(name, value, declared.optional_type.elem_type)
    if declared.HasField("sequence_type"):
        return [_admit(name, item, declared.sequence_type.elem_type) for item in value]
    array, tensor = np.asarray(value), declared.tensor_type
    if not tensor.elem_type:
        raise ExportproofError(f"Input {name} has no type. Export the graph again.")
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    if array.dtype != dtype:
        raise ExportproofError(f"Input {name} is {array.dtype}, but the graph declares {dtype}.")
    # Some exporters write -1 for a free axis.
    sizes = [
        axis.dim_value if axis.HasField("dim_value") and axis.dim_value >= 0 else None
        for axis in tensor.shape.dim
    ]
    fits = len(sizes) == array.ndim and all(
        size in (None, actual) for size, actual in zip(sizes, array.shape, strict=True)
    )
    if tensor.HasField("shape") and not fits:
        shape = ", ".join("?" if size is None else str(size) for size in sizes)
        raise ExportproofError(
            f"Input {name} has shape {list(array.shape)}, but the graph declares [{shape}]."
        )
    return from_numpy(array)
