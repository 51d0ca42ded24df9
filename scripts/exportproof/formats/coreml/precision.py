"""The precision that a Core ML model holds. What only passes through FP16 does not count."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from google.protobuf.message import Message

from exportproof.formats.coreml.package import Package, messages, operations
from exportproof.formats.precision import coarsest, integers, palette

_PRODUCTS = {"conv", "conv_transpose", "einsum", "gru", "linear", "lstm", "matmul", "rnn"}
_MOVES = {"cast", "const", "expand_dims", "identity", "reshape", "squeeze", "transpose"}
_TYPE = r"tensor<(\w+), \[([^\]]*)\]>"


@dataclass(frozen=True)
class _Tensor:
    dtype: str  # as MIL's text spells it: fp16, uint4
    shape: tuple[int, ...]


@dataclass(frozen=True)
class _Op:
    type: str
    dtype: str  # of its first result
    operands: Mapping[str, _Tensor | None]


def of_package(package: Package) -> str | None:
    if not package.block.operations:
        return coarsest(_stored_in_layers(package.spec))
    ops = [op for op in operations(package.block) if op.outputs]
    values = {value.name: _tensor(value.type) for op in ops for value in op.outputs}

    def operands(op: Any) -> dict[str, _Tensor | None]:
        # Before iOS 18, a compressed weight's parts are attributes.
        return {name: _tensor(value.type) for name, value in op.attributes.items()} | {
            name: _tensor(bound.value.type) if bound.HasField("value") else values.get(bound.name)
            for name, argument in op.inputs.items()
            for bound in argument.arguments[:1]
        }

    return _held([_Op(op.type, values[op.outputs[0].name].dtype, operands(op)) for op in ops])


def of_text(program: str) -> str | None:
    """The precision of a compiled model, from the body of its model.mil."""

    def tensor(dtype: str, sizes: str) -> _Tensor:
        return _Tensor(dtype, tuple(map(int, re.findall(r"\d+", sizes))))

    values, ops = {}, []
    for dtype, sizes, name, op, rest in re.findall(rf"{_TYPE} (\w+) = (\w+)\((.*)", program):
        values[name] = tensor(dtype, sizes)
        operands = {key: values.get(other) for key, other in re.findall(r"(\w+) = (\w+)", rest)}
        operands |= {key: tensor(*kind) for key, *kind in re.findall(rf"(\w+) = {_TYPE}", rest)}
        ops.append(_Op(op, dtype, operands))
    return _held(ops)


def _held(ops: Sequence[_Op]) -> str | None:
    real = [op.dtype for op in ops if op.dtype.startswith("fp") and op.type not in _MOVES]
    mostly_half = 2 * real.count("fp16") > len(real)
    quantises = {"quantize", "dequantize"} <= {op.type for op in ops}
    return coarsest([*map(_sign, ops), "fp16" * mostly_half, "int8" * quantises])


def _sign(op: _Op) -> str | None:
    if op.type.startswith("constexpr_lut_") and (table := op.operands.get("lut")) and table.shape:
        # From iOS 18 on, the last axis of a table is the length of its entries.
        return palette((table.shape[-2:][0] - 1).bit_length())
    if op.type == "constexpr_affine_dequantize":
        return "int8"
    if op.type.endswith("blockwise_shift_scale"):
        data = op.operands.get("data") or op.operands.get("nonzero_data")
        if data and "int" in data.dtype:
            return integers(int(data.dtype.rpartition("int")[2]))
    if op.type == "constexpr_cast" or (op.type in _PRODUCTS and op.dtype == "fp16"):
        return "fp16"
    return None


def _tensor(declared: Any) -> _Tensor:
    kind = declared.tensorType
    dtype = messages("MIL").DataType.Name(kind.dataType).lower().replace("float", "fp")
    return _Tensor(dtype, tuple(size.constant.size for size in kind.dimensions))


def _stored_in_layers(message: Any) -> Iterator[str]:
    """The weights of a NeuralNetwork model, which each kind of layer keeps in another place."""
    if message.DESCRIPTOR.name == "WeightParams":
        if message.HasField("quantization"):
            is_table = message.quantization.HasField("lookupTableQuantization")
            yield (palette if is_table else integers)(message.quantization.numberOfBits)
        elif message.float16Value:
            yield "fp16"
        return
    for field, value in message.ListFields():
        if field.message_type and not field.message_type.GetOptions().map_entry:
            for part in [value] if isinstance(value, Message) else value:
                yield from _stored_in_layers(part)
