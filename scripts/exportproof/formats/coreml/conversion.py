"""From a torch module to an ML Program, in stages that a search can repeat on their own.

    trace -> to_program -> lower -> saving.save

Together they run coremltools' default passes in their default order, split where FP16 comes in.
"""

import copy
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any
from unittest import mock

import coremltools as ct
import numpy as np
import torch
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.converter import _reset_conversion_state
from coremltools.converters.mil.mil import Function, Operation, Program, Var
from coremltools.converters.mil.mil.passes.pass_pipeline import PassPipeline
from coremltools.converters.mil.mil.scope import ScopeInfo, ScopeSource

from exportproof.errors import ExportproofError, describe
from exportproof.formats.coreml import torch_ops  # noqa: F401 (importing registers them)
from exportproof.formats.coreml.attention import spelled_out_attention
from exportproof.formats.coreml.declaring import declared
from exportproof.formats.coreml.integer_products import rewrite_integer_linears
from exportproof.formats.coreml.scopes import all_ops, full_module_paths, require_matches, selects
from exportproof.formats.coreml.shortcuts import apply_passes
from exportproof.formats.coreml.states import declared_states, moves_state, name_states
from exportproof.formats.protocol import Exportable, Positional
from exportproof.formats.quiet import quiet
from exportproof.records.artifacts import Selector
from exportproof.signature import Axis

_FP16_CAST = "common::add_fp16_cast"
_DEAD_CODE = "common::dead_code_elimination"
_PASSES: list[str] = PassPipeline.DEFAULT.passes
_BEFORE_FP16 = _PASSES[: _PASSES.index(_FP16_CAST)]
_FROM_FP16 = _PASSES[_PASSES.index(_FP16_CAST) :]


class _CoreMLInputs(Positional):
    """Core ML has no boolean or 0-d inputs: they come as int32 and as [1], and are put back."""

    def __init__(self, model: Exportable) -> None:
        super().__init__(model.module, tuple(model.example), model.outputs)
        self.forms = [(array.ndim == 0, array.dtype == bool) for array in model.example.values()]

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        restored = []
        for tensor, (is_scalar, is_bool) in zip(tensors, self.forms, strict=True):
            tensor = tensor.squeeze(0) if is_scalar else tensor
            restored.append(tensor != 0 if is_bool else tensor)
        return super().forward(*restored)


def trace(model: Exportable) -> torch.jit.ScriptModule:
    """`torch.jit.trace`, as coremltools converts more models from it than from `torch.export`."""
    tensors = [torch.atleast_1d(t.int() if t.dtype == torch.bool else t) for t in model.tensors()]
    # Without gradients, torch's transformer layers become one fused op that nothing converts.
    unfused = mock.patch.object(torch.backends.mha, "get_fastpath_enabled", lambda: False)
    with quiet(), torch.no_grad(), unfused, _autograd_functions_as_python():
        # Its own check would run the model twice more, on the one input that it is right for.
        return torch.jit.trace(_CoreMLInputs(model), tuple(tensors), check_trace=False)


def to_program(traced: torch.jit.ScriptModule, model: Exportable, precision: str = "") -> Program:
    """The FP32 program, with its ops fused as they will ship. Selectors pick among these ops."""
    # States and 4-bit integers came with iOS 18 and macOS 15.
    target = ct.target.iOS18 if model.states or precision == "int4" else ct.target.iOS17
    try:
        try:
            return _convert(traced, model, target, precision)
        except ValueError:
            # A scripted function keeps both arms of an `if`, and MIL wants them to have one
            # shape. Traced as plain Python, it keeps the arm taken, as all other code does.
            if all(node.kind() != "prim::If" for node in traced.inlined_graph.nodes()):
                raise
            with _scripted_functions_as_python():
                return _convert(trace(model), model, target, precision)
    except Exception as error:
        raise ExportproofError(
            f"coremltools cannot convert this model ({describe(error)}). Rewrite that step with "
            "other ops, or leave the Core ML artifacts out."
        ) from error


def lower(program: Program, fp16: bool, keep_fp32: Sequence[Selector] = ()) -> Program:
    """A copy of the program at its final precision. Inputs and outputs stay FP32."""
    require_matches(keep_fp32, program)

    def is_lowered(op: Operation) -> bool:
        is_kept = any(selects(selector, op) for selector in keep_fp32) and not moves_state(op)
        return op.op_type != "identity" and not is_kept

    pipeline = PassPipeline(list(_FROM_FP16))
    if fp16:
        pipeline.set_options(_FP16_CAST, {"op_selector": is_lowered})
    else:
        pipeline.remove_passes({_FP16_CAST, "common::add_int16_cast"})
    lowered = copy_of(program)
    _reset_conversion_state()  # so that new names do not depend on earlier trials
    with quiet():
        apply_passes(lowered, pipeline)
    return lowered


def _convert(
    traced: torch.jit.ScriptModule, model: Exportable, target: Any, precision: str
) -> Program:
    _reset_conversion_state()  # a failed conversion leaves its name counters behind
    with quiet(), full_module_paths(), spelled_out_attention(precision != "fp32"):
        program = ct.convert(
            traced,
            inputs=_tensor_types(model),
            states=declared_states(model),
            convert_to="milinternal",
            minimum_deployment_target=target,
            compute_precision=ct.precision.FLOAT32,
            pass_pipeline=PassPipeline([_DEAD_CODE, "common::loop_invariant_elimination"]),
        )
        _name_outputs(program.functions["main"], model.outputs)
        name_states(program.functions["main"], model.states)
        passes = ["common::dedup_op_and_var_names", *_BEFORE_FP16, _DEAD_CODE]
        apply_passes(program, PassPipeline(passes))
        rewrite_integer_linears(program)
    return program


def _scripted_functions_as_python() -> AbstractContextManager[Any]:
    scripted: Any = torch.jit.ScriptFunction.__call__

    def call(function: Any, *args: Any, **kwargs: Any) -> Any:
        python = getattr(function, "_torchdynamo_inline", partial(scripted, function))
        return python(*args, **kwargs)

    return mock.patch.object(torch.jit.ScriptFunction, "__call__", call)


def _autograd_functions_as_python() -> AbstractContextManager[Any]:
    """A trace holds a custom function as one opaque call, though only its forward is needed."""

    def apply(function: Any, *args: Any, **kwargs: Any) -> Any:
        if function.setup_context is not torch.autograd.Function.setup_context:
            return function.forward(*args, **kwargs)
        context = torch.autograd.function.FunctionCtx()
        context.needs_input_grad = (False,) * len(args)  # type: ignore[attr-defined]
        return function.forward(context, *args, **kwargs)

    return mock.patch.object(torch.autograd.Function, "apply", classmethod(apply))


def _name_outputs(main: Function, names: Sequence[str]) -> None:
    """Name the outputs. coremltools fails on one that repeats an input or another output."""
    outputs: list[Var] = []
    sources = (ScopeSource.TORCHSCRIPT_MODULE_TYPE, ScopeSource.TORCHSCRIPT_MODULE_NAME)
    for value, name in zip(main.outputs, names, strict=True):
        if value.op is None or any(value is earlier for earlier in outputs):
            with main, mb.scope(*(ScopeInfo(source, [name]) for source in sources)):
                value = mb.identity(x=value, name=name)
        value.set_name(name)
        outputs.append(value)
    main.set_outputs(outputs)


def copy_of(program: Program) -> Program:
    """A copy that shares the weights: passes work in place, but make new arrays."""
    ops = list(all_ops(program))
    shared = {id(op.outputs[0].val): op.outputs[0].val for op in ops if op.op_type == "const"}
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + 50 * len(ops))  # deepcopy follows the graph's edges
    try:
        return copy.deepcopy(program, shared)
    finally:
        sys.setrecursionlimit(limit)


def _tensor_types(model: Exportable) -> list[ct.TensorType]:
    ranges: dict[str, ct.RangeDim] = {}  # axes that share a name must share a symbol

    def size(axis: int | Axis, example: int) -> int | ct.RangeDim:
        if not isinstance(axis, Axis):
            return axis
        if not axis.name or axis.name not in ranges:
            default = min(max(example, axis.low), axis.high or example)
            ranges[axis.name] = ct.RangeDim(axis.low, axis.high, default)
        return ranges[axis.name]

    types = []
    for spec, array in zip(declared(model), model.example.values(), strict=True):
        shape = list(map(size, spec.shape or (), array.shape or (1,)))
        types.append(ct.TensorType(spec.name, shape, np.dtype(spec.dtype).type))
    return types
