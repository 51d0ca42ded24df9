"""Recurrent layers. Their sequences are [steps, batch, features]."""

from collections.abc import Callable
from typing import Literal, TypeAlias

import torch
import torch.nn.functional as F
from torch import Tensor

from exportproof.executors.mil.kernels import op
from exportproof.executors.mil.ops.activation import sigmoid_hard

Activation: TypeAlias = Literal[
    "tanh", "sigmoid", "relu", "linear", "scaled_tanh", "hard_sigmoid", "sigmoid_hard"
]
Direction: TypeAlias = Literal["forward", "reverse"]
State: TypeAlias = tuple[Tensor, ...]  # the hidden state comes first

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "relu": torch.relu,
    "linear": torch.clone,
    "scaled_tanh": torch.tanh,  # these layers cannot set its scales, which default to 1
    "hard_sigmoid": sigmoid_hard,
    "sigmoid_hard": sigmoid_hard,
}


def _scan(
    cell: Callable[..., State], steps: Tensor, state: State, direction: str, output_sequence: bool
) -> State:
    """The outputs in the order made, also in reverse (or only the last), then the final state."""
    outputs = []
    for step in steps.flip(0) if direction == "reverse" else steps:
        state = cell(step, *state)
        outputs.append(state[0])
    if not output_sequence:
        return state[0][None], *state
    return torch.stack(outputs), *state


@op
def rnn(
    x: Tensor,
    initial_h: Tensor,
    weight_ih: Tensor,
    weight_hh: Tensor,
    bias: Tensor | None = None,
    direction: Direction = "forward",
    output_sequence: bool = False,
    activation: Activation = "tanh",
) -> State:
    def cell(step: Tensor, h: Tensor) -> State:
        return (_ACTIVATIONS[activation](step + F.linear(h, weight_hh)),)

    return _scan(cell, F.linear(x, weight_ih, bias), (initial_h,), direction, output_sequence)


@op
def gru(
    x: Tensor,
    initial_h: Tensor,
    weight_ih: Tensor,
    weight_hh: Tensor,
    bias: Tensor | None = None,
    direction: Direction = "forward",
    output_sequence: bool = False,
    recurrent_activation: Activation = "sigmoid",
    activation: Activation = "tanh",
    reset_after: bool = False,
    input_bias: Tensor | None = None,
) -> State:
    gate = _ACTIVATIONS[recurrent_activation]
    steps = F.linear(x, weight_ih, input_bias)
    if bias is not None and not reset_after:
        steps, bias = steps + bias, None

    def cell(step: Tensor, h: Tensor) -> State:
        x_reset, x_out, x_update = step.chunk(3, -1)
        h_reset, h_out, h_update = F.linear(h, weight_hh, bias).chunk(3, -1)
        reset, update = gate(x_reset + h_reset), gate(x_update + h_update)
        h_out = reset * h_out if reset_after else F.linear(reset * h, weight_hh.chunk(3)[1])
        return ((1 - update) * _ACTIVATIONS[activation](x_out + h_out) + update * h,)

    return _scan(cell, steps, (initial_h,), direction, output_sequence)


@op
def lstm(
    x: Tensor,
    initial_h: Tensor,
    initial_c: Tensor,
    weight_ih: Tensor,
    weight_hh: Tensor,
    bias: Tensor | None = None,
    peephole: Tensor | None = None,
    weight_ih_back: Tensor | None = None,
    weight_hh_back: Tensor | None = None,
    bias_back: Tensor | None = None,
    peephole_back: Tensor | None = None,
    direction: Literal["forward", "reverse", "bidirectional"] = "forward",
    output_sequence: bool = False,
    recurrent_activation: Activation = "sigmoid",
    cell_activation: Activation = "tanh",
    activation: Activation = "tanh",
    clip: float | None = None,
) -> State:
    gate = _ACTIVATIONS[recurrent_activation]

    def one_way(
        way: str, state: State, steps: Tensor, hidden: Tensor, peep: Tensor | None
    ) -> State:
        def cell(step: Tensor, h: Tensor, c: Tensor) -> State:
            admit, forget, emit, candidate = (step + F.linear(h, hidden)).chunk(4, -1)
            if peep is not None:
                admit, forget = admit + c * peep.chunk(3)[0], forget + c * peep.chunk(3)[1]
            c = gate(forget) * c + gate(admit) * _ACTIVATIONS[cell_activation](candidate)
            if clip is not None:
                c = c.clamp(-clip, clip)
            if peep is not None:
                emit = emit + c * peep.chunk(3)[2]
            return gate(emit) * _ACTIVATIONS[activation](c), c

        return _scan(cell, steps, state, way, output_sequence)

    steps = F.linear(x, weight_ih, bias)
    if direction != "bidirectional":
        return one_way(direction, (initial_h, initial_c), steps, weight_hh, peephole)
    if weight_ih_back is None or weight_hh_back is None:
        raise ValueError("a bidirectional LSTM needs the weights of its backward direction")
    first, second = zip(initial_h.chunk(2, -1), initial_c.chunk(2, -1), strict=True)
    steps_back = F.linear(x, weight_ih_back, bias_back)
    forward = one_way("forward", first, steps, weight_hh, peephole)
    outputs, *state = one_way("reverse", second, steps_back, weight_hh_back, peephole_back)
    backward = (outputs.flip(0), *state)  # here the two directions are aligned step by step
    return tuple(torch.cat(pair, -1) for pair in zip(forward, backward, strict=True))
