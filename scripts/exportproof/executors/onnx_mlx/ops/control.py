"""Control flow, sequences and optionals."""

from collections.abc import Callable, Sequence
from itertools import count

import mlx.core as mx

from exportproof.executors.onnx_mlx.ops.shapes import cut
from exportproof.executors.onnx_mlx.ops.table import Flag, op
from exportproof.executors.onnx_mlx.refusals import Unsupported
from exportproof.executors.onnx_mlx.tensors import Tensor, Value, number, numbers

Subgraph = Callable[..., list[Value]]


@op("If")
def branch(cond: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Value, ...]:
    return tuple(then_branch() if number(cond) else else_branch())


def _columns(rows: Sequence[Sequence[Tensor]], width: int) -> list[list[Tensor]]:
    if width and not rows:
        raise Unsupported("scan outputs and no iteration")  # which leaves their shapes unknown
    return [[row[column] for row in rows] for column in range(width)]


@op("Loop")
def loop(
    M: Tensor | None, cond: Tensor | None, *v_initial: Value, body: Subgraph, output_count: int
) -> tuple[Value, ...]:
    carried, rows = list(v_initial), []
    going = mx.array(True) if cond is None else cond
    for iteration in count() if M is None else range(number(M)):
        if cond is not None and not number(going):
            break
        going, *results = body(mx.array(iteration, mx.int64), going, *carried)
        mx.eval(results)  # or MLX's graph would grow with every iteration
        carried = results[: len(carried)]
        rows.append(results[len(carried) :])
    return *carried, *map(mx.stack, _columns(rows, output_count - len(carried)))


@op("Scan", since=9)
def scan(
    *initial_state_and_scan_inputs: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: list[int] | None = None,
    scan_input_directions: list[int] | None = None,
    scan_output_axes: list[int] | None = None,
    scan_output_directions: list[int] | None = None,
    output_count: int,
) -> tuple[Value, ...]:
    states = list(initial_state_and_scan_inputs[:-num_scan_inputs])
    streams, rows, width = [], [], output_count - len(states)
    for tensor, axis, backwards in zip(
        initial_state_and_scan_inputs[-num_scan_inputs:],
        scan_input_axes or [0] * num_scan_inputs,
        scan_input_directions or [0] * num_scan_inputs,
        strict=True,
    ):
        streams.append(list(mx.moveaxis(tensor, axis, 0))[:: -1 if backwards else 1])
    for items in zip(*streams, strict=True):
        results = body(*states, *items)
        mx.eval(results)
        states = results[: len(states)]
        rows.append(results[len(states) :])
    outputs = zip(
        _columns(rows, width),
        scan_output_axes or [0] * width,
        scan_output_directions or [0] * width,
        strict=True,
    )
    return *states, *(mx.stack(items[:: -1 if back else 1], axis) for items, axis, back in outputs)


@op("SequenceEmpty")
def sequence_empty(*, dtype: mx.Dtype = mx.float32) -> list[Tensor]:
    return []


@op("SequenceConstruct")
def sequence_construct(*inputs: Tensor) -> list[Tensor]:
    return list(inputs)


@op("SequenceLength")
def sequence_length(input_sequence: list[Tensor]) -> Tensor:
    return mx.array(len(input_sequence), mx.int64)


@op("SequenceAt")
def sequence_at(input_sequence: list[Tensor], position: Tensor) -> Tensor:
    return input_sequence[number(position)]


@op("SequenceInsert")
def sequence_insert(
    input_sequence: list[Tensor], tensor: Tensor, position: Tensor | None = None
) -> list[Tensor]:
    place = len(input_sequence) if position is None else number(position)
    if abs(place) > len(input_sequence):
        raise IndexError(f"position {place} is outside a sequence of {len(input_sequence)}")
    return [*input_sequence[:place], tensor, *input_sequence[place:]]


@op("SequenceErase")
def sequence_erase(input_sequence: list[Tensor], position: Tensor | None = None) -> list[Tensor]:
    rest = list(input_sequence)
    del rest[-1 if position is None else number(position)]
    return rest


@op("SplitToSequence")
def split_to_sequence(
    input: Tensor, split: Tensor | None = None, *, axis: int = 0, keepdims: Flag = 1
) -> list[Tensor]:
    if split is not None and split.ndim:
        return cut(input, numbers(split), axis)
    size, length = 1 if split is None else number(split), input.shape[axis]
    parts = cut(input, [min(size, length - start) for start in range(0, length, size)], axis)
    return [part.squeeze(axis) for part in parts] if split is None and not keepdims else parts


@op("ConcatFromSequence")
def concat_from_sequence(input_sequence: list[Tensor], *, axis: int, new_axis: Flag = 0) -> Tensor:
    return (mx.stack if new_axis else mx.concatenate)(input_sequence, axis)


@op("Optional")
def optional(input: Value = None, *, type: object = None) -> Value:
    return input


@op("OptionalHasElement")
def optional_has_element(input: Value = None) -> Tensor:
    return mx.array(input is not None)


@op("OptionalGetElement")
def optional_get_element(input: Value) -> Value:
    if input is None:
        raise ValueError("the optional is empty")
    return input
