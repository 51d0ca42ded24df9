"""A module's buffers as the states of an ML Program. Core ML holds a state only in FP16."""

from collections.abc import Sequence

import coremltools as ct
import numpy as np
from coremltools.converters.mil.mil import Function, Operation, Var

from exportproof.formats.protocol import Exportable, Positional

_STATE_OPS = ("read_state", "coreml_update_state")


def declared_states(model: Exportable) -> list[ct.StateType]:
    return [
        ct.StateType(
            ct.TensorType(shape=tuple(model.module.get_buffer(name).shape), dtype=np.float16),
            name=f"{Positional.PREFIX}.{name}",
        )
        for name in model.states
    ]


def name_states(main: Function, names: Sequence[str]) -> None:
    """Take the wrapper's prefix off them."""
    for name in names:
        traced = f"{Positional.PREFIX}.{name}"
        main.inputs[traced].set_name(name)
        main.placeholder_inputs[name] = main.placeholder_inputs.pop(traced)
        main.placeholder_inputs[name].set_name(name)
    main._input_dict = {var.name: var for var in main.inputs.values()}


def moves_state(op: Operation) -> bool:
    """Whether it only reads or writes a part of a state. In FP32, it would convert the whole."""
    if op.op_type not in ("slice_by_index", "slice_update"):
        return False
    source = _uncast(op.x).op
    return source is not None and (source.op_type in _STATE_OPS or moves_state(source))


def bypass_cache(main: Function) -> None:
    """Have each layer read just what it writes, as it does in a first call, and write nothing."""
    with main:
        for op in [op for op in main.operations if op.op_type == "slice_by_index"]:
            if moves_state(op) and not any(map(moves_state, op.outputs[0].child_ops)):
                write = op
                while write.op_type == "slice_by_index":
                    write = _uncast(write.x).op
                new = _uncast(write.value).op.update
                main.replace_uses_of_var_after_op(op, op.outputs[0], new, no_check_var_types=True)
        for op in reversed(list(main.operations)):
            if not any(var.child_ops or var.consuming_blocks for var in op.outputs):
                main.remove_ops([op])


def _uncast(var: Var) -> Var:
    while var.op is not None and var.op.op_type == "cast":
        var = var.op.x
    return var
