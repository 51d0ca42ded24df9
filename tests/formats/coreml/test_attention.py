import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention as attend

from exportproof.executors.mil import MilExecutor
from exportproof.formats.coreml import conversion
from exportproof.formats.coreml.scopes import computing_ops, module_of
from exportproof.records.artifacts import Selector
from exportproof.signature import Axis
from tests.formats.modules import exportable, of_function, reference

LOWEST = torch.finfo(torch.float32).min


class Attention(nn.Module):
    def forward(self, x, seen, bias):
        flags = seen[:, None] & seen[:, :, None]  # a padded query sees nothing
        masks = {
            "flags": flags,
            "infinite": torch.zeros(flags.shape).masked_fill(~flags, -torch.inf),
            "lowest": (1 - flags.float()) * LOWEST,
            "mild": (1 - seen[:, None].float()) * -1e4,
            "given": bias[:, None],
            "triangle": (torch.ones(x.shape[1], x.shape[1]) * -torch.inf).triu(1),
            "filled": x.new_full((x.shape[1], x.shape[1]), -torch.inf).triu(1),
        }
        return {name: attend(x, x, x, mask) for name, mask in masks.items()} | {
            "causal": attend(x, x, x, is_causal=True),
            "scaled": attend(x, x, x, flags, scale=0.1),
        }


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = Attention()

    def forward(self, x, seen, bias):
        return self.attention(x, seen, bias)


def padded(length):
    seen = np.arange(length) < np.array([[length], [2]])
    x = np.random.default_rng(length).standard_normal((2, length, 8), np.float32)
    bias = np.where(seen, x[..., 0], -np.inf)
    bias[0] = -np.inf
    return {"x": x, "seen": seen, "bias": bias}


@pytest.mark.parametrize(("precision", "atol"), [("fp32", 1e-6), ("fp16", 0.01), ("int4", 0.01)])
def test_masked_attention_is_spelled_out_finite_and_the_sources(precision, atol):
    axes = () if precision == "fp16" else (Axis("batch", 1, 2), Axis("time", 2, 9))
    model, inputs = exportable(Model(), padded(5), axes), padded(7 if axes else 5)
    program = conversion.to_program(conversion.trace(model), model, precision)
    lowered = conversion.lower(program, precision != "fp32")
    assert not lowered.find_ops(op_type="scaled_dot_product_attention")

    def is_finite(op, given, results):
        if op.op_type in ("add", "softmax") or (precision != "fp32" and op.op_type == "select"):
            assert all(result.isfinite().all() for result in results), op

    fed = inputs | {"seen": inputs["seen"].astype(np.int32)}
    outputs = MilExecutor(lowered).run(fed, is_finite)
    for name, expected in reference(model.module, inputs).items():
        np.testing.assert_allclose(outputs[name], expected, atol=atol, err_msg=name)


def test_its_ops_belong_to_their_module_and_can_be_kept_in_fp32():
    model = exportable(Model(), padded(5))
    program = conversion.to_program(conversion.trace(model), model, "int4")
    lowered = conversion.lower(program, True, [Selector("attention", op=("softmax",))])
    ops = [op for op in computing_ops(lowered) if op.op_type in ("matmul", "softmax")]
    assert {
        (module_of(op), op.op_type, op.outputs[0].is_tensor_or_scalar_of("fp32")) for op in ops
    } == {("attention", "matmul", False), ("attention", "softmax", True)}


def test_flags_that_come_as_real_numbers_are_not_taken_for_a_mask():
    def function(x, seen):
        return attend(x, x, x, (1 - seen[:, None] * seen[:, :, None]) * -2e4)

    inputs = {"x": padded(5)["x"], "seen": padded(5)["seen"].astype(np.float32)}
    model = of_function(function, **inputs)
    program = conversion.to_program(conversion.trace(model), model, "fp16")
    expected = reference(model.module, inputs)["output"]
    np.testing.assert_allclose(MilExecutor(program).run(inputs)["output"], expected, atol=0.01)
