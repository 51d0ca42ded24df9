"""Reads and writes of a state. The executor holds it, and gives these ops its present value."""

from torch import Tensor

from exportproof.executors.mil.kernels import moving_op


@moving_op
def read_state(input: Tensor) -> Tensor:
    return input


@moving_op
def coreml_update_state(state: Tensor, value: Tensor) -> Tensor:
    """A file's `write_state`, as coremltools reads it back."""
    return value
