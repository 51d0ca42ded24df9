"""What the executor takes, what it refuses, and what it shows."""

import os
from unittest.mock import Mock

import mlx.core as mx
import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from exportproof.errors import ExportproofError, UnavailableError
from exportproof.executors.onnx_mlx import MlxExecutor, TrainingModeError
from exportproof.formats.onnx import graphs
from tests.executors.onnx_mlx.graphs import gpu_branches, parse, single

X = np.float32([[1, -2, 3], [-4, 5, 6]])
RELU = "g (float[n, 3] x) => (float[n, 3] y) { y = Relu(x) }"


def run(op_type, arrays, **settings):
    model, inputs = single(op_type, arrays, **settings)
    return MlxExecutor(model).run(inputs)["y0"]


def test_everything_missing_is_named_together_at_load():
    model = parse("""g (float[2, 2] x, bool c) => (float y) {
        a = Det(x)
        b = local.Magic(x)
        d = Pad<mode = "mirror">(x, x)
        e = Relu<leak = 1>(x)
        f = Cast<to = 8>(x)
        y = If(c) <
            then_branch = t () => (float r) { r = Multinomial(x) },
            else_branch = e () => (float r) { r = Identity(a) }
        >
    }""")
    with pytest.raises(UnavailableError) as refusal:
        MlxExecutor(model)
    for name in ("Det", "local.Magic", "Pad with mode=mirror", "Relu with attribute leak"):
        assert name in str(refusal.value)
    assert "Cast with type string; Det; Multinomial" in str(refusal.value)


@pytest.mark.parametrize(
    ("op_type", "opset", "named"),
    [("Relu", 99, "opset 99"), ("Gelu", 17, "Gelu in opset 17"), ("Resize", 10, "in opset 10")],
)
def test_unknown_version_of_an_op_is_refused(op_type, opset, named):
    with pytest.raises(UnavailableError, match=named):
        MlxExecutor(single(op_type, [X], opset=opset)[0])


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({"z": X}, "takes x, but was given z"),
        ({"x": X, "z": X}, "was given x, z"),
        ({"x": X.astype(np.float64)}, "x is float64, but the graph declares float32"),
        ({"x": X.T}, r"shape \[3, 2\], but the graph declares \[\?, 3\]"),
        ({"x": X[0]}, r"shape \[3\]"),
    ],
)
def test_inputs_are_held_to_their_declaration(inputs, cause):
    with pytest.raises(ExportproofError, match=cause):
        MlxExecutor(parse(RELU)).run(inputs)


def test_strided_input_is_read_in_order_and_left_alone():
    x = np.float32(np.arange(12) - 6).reshape(3, 4).T[::-1]
    assert np.array_equal(MlxExecutor(parse(RELU)).run({"x": x})["y"], np.maximum(x, 0))
    assert x.min() == -6


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("h = Cast<to = 10>(x) y = Add(x, h)", "mixes float16 and float32"),
        ("y = Cast<to = 10>(x)", "declared float32, but its nodes compute float16"),
        ("y = Add(x, nowhere)", "reads nowhere"),
        ("z = Relu(x)", "No node computes the output y"),
        ("y = Concat(x, x)", "lacks the attribute axis"),
        ("y = Add(x)", "has 1 inputs"),
    ],
)
def test_invalid_graph_is_the_ports_fault_and_is_never_run_leniently(body, cause):
    with pytest.raises(ExportproofError, match=cause) as error:
        MlxExecutor(parse(f"g (float[2, 3] x) => (float[2, 3] y) {{ {body} }}")).run({"x": X})
    assert not isinstance(error.value, UnavailableError)


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs"])
def test_file_that_is_no_model_is_named(content, tmp_path):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(ExportproofError, match=r"model\.onnx"):
        MlxExecutor(tmp_path / "model.onnx")


@pytest.mark.parametrize("index", [2, -3, 2**32])
@pytest.mark.parametrize(
    "op_type", ["Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND"]
)
def test_index_out_of_range_raises(op_type, index):
    updates = {"ScatterElements": [X[:1, :1]], "ScatterND": [X[:1]]}.get(op_type, [])
    with pytest.raises(ExportproofError, match=f"{op_type} node .* index {index} is out of range"):
        run(op_type, [X, np.int64([[index]]), *updates])


@pytest.mark.parametrize("op_type", ["Div", "Mod"])
def test_integer_division_by_zero_raises(op_type):
    with pytest.raises(ExportproofError, match="division by zero"):
        run(op_type, [np.int64([1]), np.int64([0])])


def test_live_dropout_is_never_run_as_inference():
    assert np.array_equal(run("Dropout", [X, np.float32(0.5), False]), X)
    with pytest.raises(TrainingModeError, match="Dropout node y0 is in training mode"):
        run("Dropout", [X, np.float32(0.5), True])


def test_training_batch_norm_uses_the_batch_or_is_refused():
    inputs = [X, *np.float32([[1] * 3, [0] * 3, [0] * 3, [1] * 3])]
    y = run("BatchNormalization", inputs, outputs=3, training_mode=1)
    np.testing.assert_allclose(y, (X - X.mean(0)) / X.std(0), rtol=1e-4)
    with pytest.raises(UnavailableError, match="training"):
        run("BatchNormalization", inputs, outputs=5, opset=9)


def test_long_sums_keep_their_precision():
    x = np.full((1, 3_000_000), 0.1, np.float32)
    np.testing.assert_allclose(run("ReduceMean", [x]), 0.1, rtol=1e-5)


@pytest.mark.parametrize("width", [768, 10_000])
@pytest.mark.parametrize("op_type", ["LayerNormalization", "InstanceNormalization"])
def test_norms_survive_a_large_mean(op_type, width):
    x = np.float32(np.random.default_rng(0).normal(1000, 1, (1, 1, width)))
    size = width if op_type == "LayerNormalization" else 1
    y = run(op_type, [x, np.ones(size, np.float32), np.zeros(size, np.float32)])
    np.testing.assert_allclose(y, (x - x.mean(dtype=float)) / x.std(dtype=float), atol=5e-3)


def test_scatter_leaves_its_input_for_other_readers():
    model = parse(
        "g (float[2, 3] x) => (float[2, 3] y) { s = ScatterND(x, at, row) y = Sub(s, x) }",
        at=np.int64([[0]]),
        row=np.zeros((1, 3), np.float32),
    )
    assert MlxExecutor(model).run({"x": X})["y"].tolist() == [[-1, 2, -3], [0, 0, 0]]


def test_loop_reads_outer_values_and_calls_local_functions():
    model = parse("""g (float[2, 3] x, int64 n) => (float[2, 3] y, float[n, 2, 3] steps) {
        step = Abs(x)
        y, steps = Loop(n, , x) <body = b (int64 i, bool c, float[2, 3] v) => (go, next, shown) {
            go = Identity(c)
            next = local.AddScaled<by = 2.0>(v, step)
            shown = Identity(v)
        }>
    }
    <domain: "local", opset_import: ["" : 21]>
    AddScaled <by> (a, b) => (sum) {
        factor = Constant<value_float: float = @by>()
        scaled = Mul(b, factor)
        sum = Add(a, scaled)
    }""")
    outputs = MlxExecutor(model).run({"x": X, "n": np.int64(3)})
    assert np.array_equal(outputs["y"], X + 6 * abs(X))
    assert np.array_equal(outputs["steps"], [X + 2 * i * abs(X) for i in range(3)])


def test_observer_sees_every_node_with_its_metadata():
    model = parse(
        """g (float[2, 3] x) => (float[2, 3] y) {
            two = Constant<value_float = 2.0>()
            p = MatMul(x, w)
            s = Add(p, b)
            y = Mul(s, two)
        }""",
        w=np.eye(3, dtype=np.float32),
        b=np.ones(3, np.float32),
    )
    model.graph.node[1].metadata_props.add(key="module", value="head")
    seen = []
    MlxExecutor(model).run({"x": X}, lambda node, outputs: seen.append((node, outputs)))
    assert [node for node, _ in seen] == list(model.graph.node)
    assert np.array_equal(seen[1][1]["p"], X)
    assert np.array_equal(seen[2][1]["s"], X + 1)


def test_no_value_is_kept_past_its_last_use():
    chain = " ".join(f"v{i + 1} = Add(v{i}, v{i})" for i in range(40))
    executor = MlxExecutor(parse(f"g (float[n] v0) => (float[n] v40) {{ {chain} }}"))
    x = np.zeros(2**20, np.float32)
    call = executor.bind({"v0": x})
    before = mx.get_active_memory()
    mx.reset_peak_memory()
    call()
    command_buffer = 0 if mx.default_device() == mx.cpu else 2 * 50e6  # Metal frees by the buffer
    assert mx.get_peak_memory() - before <= 4 * x.nbytes + command_buffer


@pytest.mark.parametrize(
    ("x", "w", "settings", "by_kernel"),
    [
        ((1, 8, 9), (8, 1, 3), {"pads": [0, 2], "group": 8}, True),
        ((1, 4, 5, 6), (2, 4, 3, 2), {"pads": [2, 0, 1, 3]}, True),
        ((1, 128, 4, 4), (128, 128, 3, 3), {"pads": [1] * 4}, False),
        ((1, 128, 4, 4), (128, 128, 3, 3), {"strides": [2, 2]}, True),
    ],
)
def test_metal_gets_no_unequal_padding_and_no_large_3x3_kernel(
    monkeypatch, x, w, settings, by_kernel
):
    arrays = [np.random.default_rng(0).standard_normal(shape, np.float32) for shape in (x, w)]
    model, inputs = single("Conv", arrays, **settings)
    monkeypatch.setattr(mx, "conv_general", kernel := Mock(wraps=mx.conv_general))
    with gpu_branches():
        found = MlxExecutor(model).run(inputs)["y0"]
    np.testing.assert_allclose(found, ReferenceEvaluator(model).run(None, inputs)[0], atol=1e-3)
    assert kernel.called == by_kernel
    assert all(type(n) is int for call in kernel.mock_calls for n in call.kwargs["padding"])


def test_shapes_doubles_and_int64_scatters_stay_off_the_gpu():
    model = parse(
        """g (float[2, 3] x, int64[2] i) => (float[2, 3] y, int64[2] j) {
            shape = Shape(x)
            same = Abs(shape)
            wide = Cast<to = 11>(x)
            third = Div(wide, three)
            back = Cast<to = 1>(third)
            j = ScatterElements(i, i, i)
            y = Reshape(back, same)
        }""",
        three=np.float64(3),
    )
    with gpu_branches():
        executor = MlxExecutor(model)
        outputs = executor.run({"x": X, "i": np.int64([1, 0])})
    assert np.array_equal(outputs["y"], X / 3)
    assert executor.nodes_run() == {"cpu": 6, "gpu": 1}


def test_large_inline_weights_are_read_in_place_and_a_cut_file_is_refused(tmp_path):
    x, w = np.split(np.random.default_rng(0).integers(-9, 9, (152, 150)).astype(np.float32), [2])
    graph = "g (float[2, 150] x) => (float[2, 150] y) { p = MatMul(x, w) y = Add(p, b) }"
    onnx.save(parse(graph, w=w, b=w[0]), path := tmp_path / "my model.onnx")
    assert graphs.read(path).ByteSize() < 2000
    assert np.array_equal(MlxExecutor(path).run({"x": x})["y"], x @ w + w[0])
    os.truncate(path, w.nbytes)
    with pytest.raises(ExportproofError, match="cut short"):
        MlxExecutor(path)


@pytest.fixture
def external(tmp_path):
    model = parse("g (float[2, 3] x) => (float[2, 3] y) { s = Add(x, a) y = Mul(s, b) }", a=X, b=-X)
    path = tmp_path / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    return path


def test_external_data_is_read_through_links(external):
    os.link(external.parent / "weights", external.parent / "stored")
    assert np.array_equal(MlxExecutor(external).run({"x": X})["y"], -2 * X * X)


def test_short_or_missing_external_data_is_named(external):
    os.truncate(external.parent / "weights", 30)
    with pytest.raises(ExportproofError, match=r"tensor b \(weights does not hold its 24 bytes"):
        MlxExecutor(external)
    (external.parent / "weights").unlink()
    with pytest.raises(ExportproofError, match="weights, which is missing"):
        MlxExecutor(external)


def test_external_data_outside_the_folder_is_refused(external):
    model = onnx.load(external, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../weights"
    inner = external.parent / "inner" / "model.onnx"
    inner.parent.mkdir()
    inner.write_bytes(model.SerializeToString())
    with pytest.raises(ExportproofError, match="not inside the model's folder"):
        MlxExecutor(inner)
