"""RNN, GRU and LSTM: three cells, and the one loop over time that they share."""

from collections.abc import Callable, Sequence
from typing import Literal

import mlx.core as mx

from exportproof.executors.onnx_mlx.ops.activations import relu
from exportproof.executors.onnx_mlx.ops.table import Flag, op, rounds_once
from exportproof.executors.onnx_mlx.tensors import Tensor, numbers

Activation = Literal["Relu", "Sigmoid", "Tanh"]
Direction = Literal["forward", "reverse", "bidirectional"]
Function = Callable[[Tensor], Tensor]
# (which direction, this step's projected input, the states) -> the next states, hidden first
Cell = Callable[[int, Tensor, list[Tensor]], list[Tensor]]

FUNCTIONS: dict[str, Function] = {"Relu": relu, "Sigmoid": mx.sigmoid, "Tanh": mx.tanh}


def _functions(
    names: Sequence[str] | None, default: Sequence[str], clip: float | None
) -> list[list[Function]]:
    """The activations of each direction."""

    def clipped(function: Function) -> Function:
        return function if clip is None else lambda x: function(mx.clip(x, -clip, clip))

    chosen = [clipped(FUNCTIONS[name]) for name in names or [*default, *default]]
    return [chosen[: len(default)], chosen[len(default) :]]


def _biases(W: Tensor, B: Tensor | None) -> list[Tensor]:
    """Those of the input and those of the recurrence."""
    return [mx.zeros(W.shape[:2], W.dtype)] * 2 if B is None else list(mx.split(B, 2, 1))


def _unroll(
    cell: Cell,
    X: Tensor,
    W: Tensor,
    R: Tensor,
    bias: Tensor,
    sequence_lens: Tensor | None,
    initial: list[Tensor | None],
    direction: Direction,
    layout: int,
) -> tuple[Tensor, ...]:
    if layout:
        X, initial = X.swapaxes(0, 1), [s if s is None else s.swapaxes(0, 1) for s in initial]
    (steps, batch, _), size = X.shape, R.shape[2]
    backwards = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    if W.shape[0] != len(backwards):
        raise ValueError(f"it is {direction}, but has weights for {W.shape[0]} directions")
    lengths = [steps] if sequence_lens is None else numbers(sequence_lens)
    if not all(0 <= length <= steps for length in lengths):
        raise ValueError(f"sequence_lens {lengths} do not fit {steps} steps")
    limits = mx.array(lengths)[:, None]
    histories, finals = [], []
    for side, is_backwards in enumerate(backwards):
        projected = X @ W[side].T + bias[side]
        states = [mx.zeros((batch, size), X.dtype) if s is None else s[side] for s in initial]
        history = []
        for time in reversed(range(steps)) if is_backwards else range(steps):
            following = cell(side, projected[time], states)
            hidden = following[0]
            if time >= min(lengths):  # past its end, a sequence keeps its state and shows zeros
                pairs = zip(following, states, strict=True)
                following = [mx.where(time < limits, new, old) for new, old in pairs]
                hidden = mx.where(time < limits, hidden, 0)
            states = following
            history.append(hidden)
        histories.append(mx.stack(history[::-1] if is_backwards else history))
        finals.append(states)
    Y = mx.stack(histories, 1)
    last = (mx.stack(list(sides), layout) for sides in zip(*finals, strict=True))
    return Y.transpose(2, 0, 1, 3) if layout else Y, *last


@op("RNN", since=7)
@rounds_once
def rnn(
    X: Tensor,
    W: Tensor,
    R: Tensor,
    B: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    activations: list[Activation] | None = None,
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int = 0,
    layout: Flag = 0,
) -> tuple[Tensor, ...]:
    functions, recurrence = _functions(activations, ["Tanh"], clip), [r.T for r in R]

    def cell(side: int, x: Tensor, states: list[Tensor]) -> list[Tensor]:
        (f,), (h,) = functions[side], states
        return [f(x + h @ recurrence[side])]

    bias = mx.add(*_biases(W, B))
    return _unroll(cell, X, W, R, bias, sequence_lens, [initial_h], direction, layout)


@op("GRU", since=7)
@rounds_once
def gru(
    X: Tensor,
    W: Tensor,
    R: Tensor,
    B: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    activations: list[Activation] | None = None,
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int = 0,
    layout: Flag = 0,
    linear_before_reset: Flag = 0,
) -> tuple[Tensor, ...]:
    functions, gates = _functions(activations, ["Sigmoid", "Tanh"], clip), [2 * R.shape[2]]
    bias, recurrent_bias = _biases(W, B)
    parts = [
        (*mx.split(r.T, gates, 1), *mx.split(b, gates))
        for r, b in zip(R, recurrent_bias, strict=True)
    ]

    def cell(side: int, x: Tensor, states: list[Tensor]) -> list[Tensor]:
        (f, g), (h,), (R_gates, R_new, b_gates, b_new) = functions[side], states, parts[side]
        x_gates, x_new = mx.split(x, gates, 1)
        update, reset = mx.split(f(x_gates + h @ R_gates + b_gates), 2, 1)
        if linear_before_reset:
            new = g(x_new + reset * (h @ R_new + b_new))
        else:
            new = g(x_new + (reset * h) @ R_new + b_new)
        return [(1 - update) * new + update * h]

    return _unroll(cell, X, W, R, bias, sequence_lens, [initial_h], direction, layout)


@op("LSTM", since=7)
@rounds_once
def lstm(
    X: Tensor,
    W: Tensor,
    R: Tensor,
    B: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    P: Tensor | None = None,
    *,
    activations: list[Activation] | None = None,
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int = 0,
    input_forget: Literal[0] = 0,
    layout: Flag = 0,
) -> tuple[Tensor, ...]:
    functions = _functions(activations, ["Sigmoid", "Tanh", "Tanh"], clip)
    # The last one squashes the cell state, which is no gate's input and is not clipped.
    squash = _functions(activations, ["Sigmoid", "Tanh", "Tanh"], None)
    recurrence = [r.T for r in R]
    peepholes = [] if P is None else [mx.split(p, 3) for p in P]

    def cell(side: int, x: Tensor, states: list[Tensor]) -> list[Tensor]:
        (f, g, _), (h, c) = functions[side], states
        enter, leave, forget, new = mx.split(x + h @ recurrence[side], 4, 1)
        if peepholes:
            enter, forget = enter + peepholes[side][0] * c, forget + peepholes[side][2] * c
        c = f(forget) * c + f(enter) * g(new)
        if peepholes:
            leave = leave + peepholes[side][1] * c
        return [f(leave) * squash[side][2](c), c]

    bias = mx.add(*_biases(W, B))
    return _unroll(cell, X, W, R, bias, sequence_lens, [initial_h, initial_c], direction, layout)
