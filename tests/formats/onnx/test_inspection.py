import numpy as np
import onnx
import pytest

from exportproof.errors import ExportproofError
from exportproof.formats.onnx.inspection import companions, inspect
from exportproof.signature import Axis, Input
from tests.formats.onnx.texts import write

ON, OFF = "Constant <value = bool {1}> ()", "Constant <value = bool {0}> ()"
STATISTICS = "<float[2] s = {1, 1}, float[2] b = {0, 0}>"
LOCAL = '<domain: "local", opset_import: ["" : 18]>'


def severities(path):
    return [finding.severity for finding in inspect(path).findings]


def test_the_signature_has_every_kind_of_axis_and_no_weight(tmp_path):
    graph = """g (float[batch, ?, 3] x, int64 n, bool[] flags, float[1] w) => (float[] y)
        <float[1] w = {2}> { y = local.Op(x, n, flags, w) }"""
    assert inspect(write(tmp_path, graph)).inputs == (
        Input("x", "float32", (Axis("batch"), Axis(""), 3)),
        Input("n", "int64", ()),
        Input("flags", "bool", None),
    )


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (f"t = {ON} y = Dropout(x, , t)", ["fail"]),
        (f"f = {OFF} t = Not(f) u = Identity(t) y = Dropout(x, , u)", ["fail"]),
        (f"t = {OFF} y = Dropout(x, , t)", []),
        ("y = Dropout(x)", []),
        (f"t = {ON} r = Constant <value_float = 0.0> () y = Dropout(x, r, t)", []),
        ("t = local.Decide(x) y = Dropout(x, , t)", ["warning"]),
        ("y, m, v = BatchNormalization <training_mode = 1> (x, s, b, b, s)", ["fail"]),
        ("y = BatchNormalization <training_mode = 0> (x, s, b, b, s)", []),
        ("y = BatchNormalization(x, s, b, b, s)", []),
    ],
)
def test_only_a_node_that_is_training_fails(tmp_path, body, expected):
    graph = f"g (float[1, 2] x) => (float[1, 2] y) {STATISTICS} {{ {body} }}"
    assert severities(write(tmp_path, graph)) == expected


def test_an_old_batch_norm_is_training_when_it_has_more_outputs(tmp_path):
    body = "y, m, v, sm, sv = BatchNormalization(x, s, b, b, s)"
    graph = f"g (float[1, 2] x) => (float[1, 2] y) {STATISTICS} {{ {body} }}"
    assert severities(write(tmp_path, graph, opset=11)) == ["fail"]


@pytest.mark.parametrize(("condition", "expected"), [("local.Decide()", ["fail"]), (OFF, [])])
def test_dropout_in_a_branch_fails_unless_the_branch_is_never_taken(tmp_path, condition, expected):
    graph = f"""g (float[2] x) => (float[2] y) {{ t = {ON} c = {condition}
        y = If(c) <then_branch = a () => (float[2] p) {{ p = Dropout(x, , t) }},
                   else_branch = b () => (float[2] q) {{ q = Identity(x) }}> }}"""
    assert severities(write(tmp_path, graph)) == expected


@pytest.mark.parametrize(("flag", "expected"), [(1, ["fail", "fail"]), (0, [])])
def test_a_function_is_judged_by_what_its_caller_passes(tmp_path, flag, expected):
    graph = f"""g (float[1, 2] x) => (float[1, 2] y) {STATISTICS} {{
        t = Constant <value = bool {{{flag}}}> () y = local.Layer <mode = {flag}> (x, t, s, b) }}"""
    function = f"""{LOCAL} Layer <mode> (a, train, s, b) => (c) {{ d = Dropout(a, , train)
        c = BatchNormalization <training_mode: int = @mode> (d, s, b, b, s) }}"""
    assert severities(write(tmp_path, graph, functions=function)) == expected


def test_an_input_that_feeds_only_a_dead_node_is_unused(tmp_path):
    graph = "g (float[2] x, float[2] mask) => (float[2] y) { dead = Neg(mask) y = Relu(x) }"
    (finding,) = inspect(write(tmp_path, graph)).findings
    assert (finding.severity, "input mask" in finding.message) == ("warning", True)


@pytest.mark.parametrize(
    ("constant", "to", "expected"),
    [("-1e9", 10, ["warning"]), ("-1e9", 1, []), ("-65504.0", 10, [])],
)
def test_a_large_constant_matters_only_in_an_fp16_graph(tmp_path, constant, to, expected):
    graph = f"""g (float[2] x) => (float[2] y) {{ c = Constant <value_float = {constant}> ()
        z = Add(x, c) h = Cast <to = {to}> (z) y = Cast <to = 1> (h) }}"""
    assert severities(write(tmp_path, graph)) == expected


def with_external_data(folder, location="weights.data"):
    path = write(folder, "g (float16[4] x) => (float16[4] y) { y = Add(x, w) }")
    model = onnx.load(path)
    weight = onnx.numpy_helper.from_array(np.array([0, 1, 2, -np.inf], np.float16), "w")
    (folder / "weights.data").write_bytes(weight.raw_data)
    weight.ClearField("raw_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    weight.external_data.add(key="location", value=location)
    weight.external_data.add(key="length", value="8")
    model.graph.initializer.append(weight)
    path.write_bytes(model.SerializeToString())
    return path


def test_external_data_is_listed_and_read_also_through_a_link(tmp_path):
    path = with_external_data(tmp_path)
    (tmp_path / "weights.data").rename(tmp_path / "blob")
    (tmp_path / "weights.data").symlink_to("blob")
    assert companions(path) == ["weights.data"]
    assert "w (-inf)" in inspect(path).findings[0].message


def test_missing_or_short_external_data_is_an_error(tmp_path):
    path = with_external_data(tmp_path)
    (tmp_path / "weights.data").write_bytes(b"abc")
    (short,) = inspect(path).findings
    (tmp_path / "weights.data").unlink()
    (missing,) = inspect(path).findings
    assert (short.severity, missing.severity) == ("error", "error")
    assert "weights.data, which has 3 of its 8 bytes" in short.message
    assert "weights.data, which is missing" in missing.message


def test_a_model_that_was_saved_over_its_own_data_is_an_error(tmp_path):
    model, path = onnx.load(with_external_data(tmp_path)), tmp_path / "over.onnx"
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(1000, np.float32), "big"))
    onnx.save(model, path, save_as_external_data=True, location=path.name)
    assert "of its 4,000 bytes" in inspect(path).findings[0].message
    assert companions(path) == []


@pytest.mark.parametrize("location", ["../weights.data", "a/../../w", "..\\w", "{folder}/w", ""])
@pytest.mark.parametrize("function", [inspect, companions])
def test_external_data_outside_the_models_folder_is_refused(tmp_path, location, function):
    path = with_external_data(tmp_path, location.format(folder=tmp_path))
    with pytest.raises(ExportproofError, match="not inside the model's folder"):
        function(path)


def test_a_file_cut_anywhere_is_refused_or_read_but_never_crashes(tmp_path):
    path = with_external_data(tmp_path)
    whole, refused = path.read_bytes(), 0
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        try:
            inspect(path)
        except ExportproofError:
            refused += 1
    assert refused >= len(whole) - 1  # the last opset import can go unnoticed


def test_an_input_that_is_no_tensor_is_refused(tmp_path):
    graph = "g (seq(float[2]) xs) => (int64 n) { n = SequenceLength(xs) }"
    with pytest.raises(ExportproofError, match="input xs is not a tensor"):
        inspect(write(tmp_path, graph))
