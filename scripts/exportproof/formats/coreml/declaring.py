"""The inputs that our Core ML exports declare."""

import numpy as np

from exportproof.formats.protocol import Exportable
from exportproof.signature import Axis, Input, Signature

# An ML Program needs an upper bound on every axis. This one serves where the task gives none.
OPEN_AXIS_FLOOR, OPEN_AXIS_FACTOR = 1024, 16


def declared(model: Exportable) -> Signature:
    """A Core ML input has at least one axis, an end to each, and one of three types."""
    named: dict[str, Axis] = {}  # axes that share a name share their limits

    def bounded(axis: int | Axis, example: int) -> int | Axis:
        if not isinstance(axis, Axis):
            return axis
        high = axis.high or max(OPEN_AXIS_FLOOR, OPEN_AXIS_FACTOR * example)
        own = Axis(axis.name, axis.low, high)
        return named.setdefault(axis.name, own) if axis.name else own

    inputs = []
    for wanted, array in zip(model.signature, model.example.values(), strict=True):
        axes = array.shape if wanted.shape is None else wanted.shape
        shape = tuple(bounded(*pair) for pair in zip(axes, array.shape, strict=True))
        dtype = "float32" if array.dtype.kind == "f" else "int32"
        if model.states and array.dtype == np.float16:  # as the callers of such a model expect
            dtype = "float16"
        inputs.append(Input(wanted.name, dtype, shape or (1,)))
    return tuple(inputs)
