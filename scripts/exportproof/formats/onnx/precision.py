"""The precision that an ONNX file holds. What only passes through a narrow type does not count."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto

from exportproof.formats.onnx.graphs import all_nodes, all_tensors
from exportproof.formats.onnx.tensors import values_of
from exportproof.formats.precision import coarsest, integers

_HALVES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
_FLOATS = (*_HALVES, TensorProto.FLOAT, TensorProto.DOUBLE)
_BYTES = (TensorProto.INT8, TensorProto.UINT8)
_FEW_BITS = tuple(n for name, n in TensorProto.DataType.items() if name[-4:] in ("INT4", "INT2"))

# Ops that compute on quantised values, of ONNX and of onnxruntime, and their bits by default.
_QUANTISED_PREFIXES = ("QLinear", "QOrdered")
_QUANTISED = {
    **dict.fromkeys(("MatMulInteger", "MatMulIntegerToFloat", "ConvInteger", "QGemm"), 8),
    **dict.fromkeys(("DynamicQuantizeMatMul", "DynamicQuantizeLSTM"), 8),
    **dict.fromkeys(("QAttention", "QEmbedLayerNormalization"), 8),
    **dict.fromkeys(("MatMulNBits", "MatMulBnb4", "MatMulFpQ4", "GatherBlockQuantized", "QMoE"), 4),
}
_PRODUCTS = {"Attention", "Conv", "ConvTranspose", "Einsum", "Gemm", "GRU", "LSTM", "MatMul", "RNN"}
_MOVES = {"Cast", "Gather", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"}
_NOT_REAL = {"ArgMax", "ArgMin", "Equal", "Greater", "Less", "NonZero", "Shape", "Size"}
MASK_LEVELS = 3  # a stored tensor with no more values than this is a mask, and no weight


def held_precision(model: onnx.ModelProto, path: Path) -> str | None:
    """The model's precision, or None for FP32. Its external data must be there."""
    graph = _Graph(model, path)
    return coarsest([*graph.quantisations(), "fp16" if graph.is_half() else None])


class _Graph:
    def __init__(self, model: onnx.ModelProto, path: Path):
        self.path = path
        self.nodes = [node for node in all_nodes(model) if node.input and node.output]
        self.stored = dict(all_tensors(model))
        self.producers = {name: node for node in self.nodes for name in node.output}
        self.types = {value.name: value.type.tensor_type.elem_type for value in model.graph.input}
        self.types |= {name: tensor.data_type for name, tensor in self.stored.items()}
        for node in self.nodes:  # roughly, as files need not state the types of inner values
            if node.op_type == "Cast":
                self.types[node.output[0]] = _attribute(node, "to", 0)
            elif node.op_type not in _NOT_REAL:
                kinds = (self.types.get(name, 0) for name in node.input)
                self.types.setdefault(node.output[0], next((k for k in kinds if k in _FLOATS), 0))

    def quantisations(self) -> Iterator[str]:
        for node in self.nodes:
            if node.op_type in _QUANTISED or node.op_type.startswith(_QUANTISED_PREFIXES):
                yield integers(_attribute(node, "bits", _QUANTISED.get(node.op_type, 8)))
            elif node.op_type == "DequantizeLinear":
                # Of a graph's input, as of a picture's bytes, it loses nothing.
                origin = self._origin(node.input[0])
                maker = self.producers.get(origin)
                if origin in self.stored or (maker and maker.op_type.endswith("QuantizeLinear")):
                    kinds = {self.types.get(name) for name in (origin, *node.input[2:])}
                    kinds.add(maker and _attribute(maker, "output_dtype", 0))
                    yield integers(4 if kinds.intersection(_FEW_BITS) else 8)
            elif node.op_type == "Mul" and self.types.get(node.output[0]) in _FLOATS:
                for levels, scale in (node.input[:2], node.input[1::-1]):
                    if self._origin(scale) in self.stored and self._is_weight(levels, _BYTES):
                        yield "int8"

    def is_half(self) -> bool:
        """Whether a product or a lookup has FP16 operands, or most of the arithmetic has."""
        arithmetic: Counter[bool] = Counter()
        for node in self.nodes:
            kind = self.types.get(node.output[0])
            operands = node.input if node.op_type in _PRODUCTS else ()
            if node.op_type == "Gather":
                operands = node.input[:1]
            elif operands and kind in _HALVES:
                return True
            if any(self._is_weight(name, _HALVES) for name in operands):
                return True
            if kind in _FLOATS and node.op_type not in _MOVES:
                arithmetic[kind in _HALVES] += 1
        return arithmetic[True] > arithmetic[False]

    def _origin(self, name: str) -> str:
        """The value that this one holds the elements of, less any zero point."""
        for _ in self.nodes:  # a damaged graph can have a circle
            node = self.producers.get(name)
            shifts = node is not None and node.op_type == "Sub" and node.input[-1] in self.stored
            if node is None or not (node.op_type in _MOVES or shifts):
                break
            name = node.input[0]
        return name

    def _is_weight(self, name: str, kinds: tuple[int, ...]) -> bool:
        tensor = self.stored.get(self._origin(name))
        if tensor is None or tensor.data_type not in kinds or len(tensor.dims) < 2:
            return False
        values = values_of(tensor, self.path).ravel()
        sample = values[:: max(1, values.size // 4096) | 1]
        return len(np.unique(sample.astype(np.float32))) > MASK_LEVELS


def _attribute(node: onnx.NodeProto, name: str, default: int) -> int:
    return next((attribute.i for attribute in node.attribute if attribute.name == name), default)
