"""Ops that ONNX does not define. Their schemas are read from our own functions."""

from functools import cache
from inspect import Parameter

from onnx import NodeProto
from onnx.defs import OpSchema

from exportproof.executors.onnx_mlx.ops.table import FACTS, Op
from exportproof.executors.onnx_mlx.refusals import Unsupported

_OPTIONAL = OpSchema.FormalParameterOption.Optional
_SINGLE = OpSchema.FormalParameterOption.Single
MOST = 32  # inputs or outputs. A node may list any that we lack, as long as it leaves them out.


@cache
def schema_of(op: Op) -> OpSchema:
    inputs = [
        OpSchema.FormalParameter(
            name,
            name if name in op.own_type else "T",
            param_option=_SINGLE if op.parameters[name].default is Parameter.empty else _OPTIONAL,
        )
        for name in op.input_names
    ]
    spare = [OpSchema.FormalParameter(f"_{i}", "T", param_option=_OPTIONAL) for i in range(MOST)]
    attributes = [  # lowering reads their names, and whether they are required, but not their types
        OpSchema.Attribute(name, OpSchema.AttrType.INT, required=p.default is Parameter.empty)
        for name, p in op.parameters.items()
        if p.kind is Parameter.KEYWORD_ONLY and name not in FACTS
    ]
    return OpSchema(
        "extension",
        "",
        1,
        inputs=[*inputs, *spare],
        outputs=[OpSchema.FormalParameter("Y", "T"), *spare],
        type_constraints=[(name, ["tensor(float)"], "") for name in ("T", *op.own_type)],
        attributes=attributes,
    )


def inputs_taken(node: NodeProto, op: Op) -> tuple[str, ...]:
    """The node's inputs, as far as the function has any. It must use no other input or output."""
    names = dict(enumerate(op.input_names))
    for position, given in enumerate(node.input):
        if given and (position not in names or names[position] in op.without):
            raise Unsupported(f"input {position} ({given})")
    for position, given in enumerate(node.output):
        if given and position not in (op.outputs or ()):
            raise Unsupported(f"output {position} ({given})")
    return tuple(node.input[: len(names)])
