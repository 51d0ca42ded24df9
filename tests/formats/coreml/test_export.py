import numpy as np
import pytest
import torch

from exportproof.errors import ExportproofError
from exportproof.formats.coreml import conversion, saving
from exportproof.formats.coreml.package import read
from exportproof.formats.coreml.provenance import source_modules
from exportproof.formats.coreml.scopes import computing_ops, module_of
from exportproof.records.artifacts import Selector
from exportproof.signature import Axis, Input
from tests.formats.modules import export, inspect, of_function, reference, run, tagger

LINEARS = ["layers.0.mix", "layers.1.mix", "head"]


@pytest.fixture(scope="module")
def program():
    model = tagger()
    return conversion.to_program(conversion.trace(model), model)


def in_fp32(program):
    ops = (op for op in computing_ops(program) if op.op_type != "cast")
    return {
        (module_of(op), op.op_type) for op in ops if op.outputs[0].is_tensor_or_scalar_of("fp32")
    }


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        (Selector("head"), {("head", "linear")}),
        (Selector(op=("tanh",)), {("layers.0", "tanh"), ("layers.1", "tanh")}),
        (Selector("layers.*.mix"), {("layers.0.mix", "linear"), ("layers.1.mix", "linear")}),
        (Selector("layers.1", op=("linear",)), {("layers.1.mix", "linear")}),
        (
            Selector("*.layers.1.*", except_op=("linear", "add")),
            {("layers.1", "tanh"), ("layers.1.norm", "layer_norm")},
        ),
    ],
)
def test_a_selector_keeps_exactly_its_ops_in_fp32(program, selector, expected):
    assert in_fp32(conversion.lower(program, True, [selector])) == expected


@pytest.mark.parametrize(
    ("selector", "message"),
    [
        (Selector("layer.1"), 'no module called "layer.1" has any. Did you mean "layers.1"'),
        (Selector("head", op=("softmax",)), 'asks for softmax. "head" has these ops: linear'),
        (Selector("head", except_op=("linear",)), "asks for anything but linear"),
    ],
)
def test_a_selector_that_matches_nothing_says_what_would(program, selector, message):
    with pytest.raises(ExportproofError, match=f"selector 2 matches no op: .*{message}"):
        conversion.lower(program, True, [Selector("head"), selector])


def test_a_program_lowered_again_and_again_saves_as_a_fresh_export_does(program, tmp_path):
    recipe = [Selector("layers.1")]
    assert in_fp32(conversion.lower(program, True)) == set()
    again = saving.save(conversion.lower(program, True, recipe), tagger(), tmp_path / "again")
    fresh = export("coreml", tagger(), tmp_path / "fresh", "fp16", recipe)
    assert read(again).spec_path.read_bytes() == read(fresh).spec_path.read_bytes()


def test_the_saved_package_knows_each_ops_module(program, tmp_path):
    path = saving.save(conversion.lower(program, True), tagger(), tmp_path)
    modules = source_modules(path)
    ops = [op for op in read(path).block.operations if op.type != "const"]
    assert set(modules) == {op.outputs[0].name for op in ops}
    assert [modules[op.outputs[0].name] for op in ops if op.type == "linear"] == LINEARS


def test_weights_kept_in_fp32_are_not_compressed(tmp_path):
    path = export("coreml", tagger(), tmp_path, "palette4", [Selector("layers")])
    assert inspect(path).ops["constexpr_lut_to_dense"] == 2  # the embedding and the head


def test_inputs_are_declared_in_core_mls_types_with_their_ranges(tmp_path):
    def function(x, keep, step):
        return x * keep + step

    x = np.ones((2, 100), np.float32)
    axes = (Axis("batch", 2, 8), Axis("time"))
    model = of_function(function, axes, x=x, keep=x > 0, step=np.int64(3))
    shape = (Axis("batch", 2, 8), Axis("time", 1, 1600))
    assert inspect(export("coreml", model, tmp_path, "fp16")).inputs == (
        Input("x", "float32", shape),
        Input("keep", "int32", shape),
        Input("step", "int32", (1,)),
    )


@pytest.mark.parametrize("name", ["state", "a.b"])
def test_a_name_that_core_ml_would_change_is_refused(name, tmp_path):
    with pytest.raises(ExportproofError, match=f'cannot call an input or output "{name}"'):
        export("coreml", of_function(lambda x: {name: -x}, x=np.ones(2, np.float32)), tmp_path)


def test_an_op_that_the_converter_lacks_is_named(tmp_path):
    with pytest.raises(ExportproofError, match=r"cannot convert this model .*'lgamma'"):
        export("coreml", of_function(lambda x: x.lgamma(), x=np.ones(2, np.float32)), tmp_path)


def test_the_ops_that_we_translate_keep_torchs_types_and_shapes(tmp_path):
    def function(n):
        large = 2**24 + 1  # FP32 cannot hold it
        return {
            "zeros": n + n.new_zeros(n.shape[0], 1) + large,
            "full": n + n.new_full((n.shape[0], 1), large),
            "ones": (n > 1) & n.new_ones((), dtype=torch.bool),
            "chosen": torch.where(n > 1, torch.tensor([1.0, 2.0]), torch.tensor(-torch.inf)),
        }

    model = of_function(function, (Axis("rows", 1, 8),), n=np.arange(4).reshape(2, 2))
    inputs = {"n": np.arange(6).reshape(3, 2)}
    outputs = run(export("coreml", model, tmp_path), inputs)
    for name, values in reference(model.module, inputs).items():
        assert outputs[name].tolist() == values.tolist()


class StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x.round()


def test_windows_distances_wrapped_padding_and_autograd_functions_convert(tmp_path):
    def function(x):
        return {
            "windows": x.unfold(1, 3, 2),
            "frames": x.unfold(-1, 2, 1),
            "euclidean": torch.cdist(x, 2 * x[:, :3]),
            "manhattan": torch.cdist(x, 2 * x[:, :3], p=1),
            "wrapped": torch.nn.functional.pad(x[:, None], (1, 2, 0, 3), "circular"),
            "rounded": StraightThrough.apply(x),
        }

    random = np.random.default_rng(0)
    example, other = (random.standard_normal(s, np.float32) for s in ((2, 6, 4), (3, 9, 4)))
    model = of_function(function, (Axis("batch", 1, 4), Axis("time", 4, 16)), x=example)
    outputs = run(export("coreml", model, tmp_path), {"x": other})
    for name, values in reference(model.module, {"x": other}).items():
        np.testing.assert_allclose(outputs[name], values, atol=1e-5, strict=True)


def test_flags_products_and_bicubic_resizes_convert(tmp_path):
    def function(x):
        resize = torch.nn.functional.interpolate
        return {
            "either": (x > 1) | (x < -1),
            "turned": x.mT,
            "one": (x > 0) ^ (x > 1),
            "products": torch.multiply(x.prod(-1, keepdim=True), x.prod(1)[:, None]),
            "sized": resize(x, size=(x.shape[2] + 3, 3), mode="bicubic", align_corners=True),
            "scaled": resize(x, scale_factor=(1.5, 2.0), mode="bicubic"),
        }

    inputs = {"x": np.random.default_rng(0).standard_normal((1, 2, 4, 5), np.float32)}
    model = of_function(function, **inputs)
    outputs = run(export("coreml", model, tmp_path), inputs)
    for name, values in reference(model.module, inputs).items():
        np.testing.assert_allclose(outputs[name], values.astype(np.float32), atol=1e-5)
