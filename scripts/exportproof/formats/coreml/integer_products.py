"""coremltools writes a product with a constant as `linear`, which Core ML fails on for integers."""

from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import Program, types
from coremltools.converters.mil.mil.scope import ScopeInfo

from exportproof.formats.coreml.scopes import all_ops


def rewrite_integer_linears(program: Program) -> None:
    for op in [op for op in all_ops(program) if op.op_type == "linear"]:
        if types.is_int(op.x.dtype):
            block, scopes = op.enclosing_block, (ScopeInfo(*scope) for scope in op.scopes.items())
            with block, mb.scope(*scopes), mb.set_before_op(op):
                product = mb.matmul(x=op.x, y=op.weight, transpose_y=True)
                result = mb.add(x=product, y=mb.cast(x=op.bias, dtype="int32"))
                block.replace_uses_of_var_after_op(op, op.outputs[0], result)
                block.remove_ops([op])
