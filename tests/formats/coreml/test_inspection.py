import json
import re
import shutil

import coremltools as ct
import pytest
import torch

from exportproof.errors import ExportproofError
from exportproof.formats.coreml.inspection import inspect
from exportproof.formats.coreml.package import read
from exportproof.formats.coreml.provenance import source_modules
from exportproof.formats.quiet import quiet
from exportproof.signature import Axis, Input
from tests.formats.modules import export, tagger

WEIGHTS = "Data/com.apple.CoreML/weights/weight.bin"

# In the compiler's syntax, as only a Mac can compile. The native tests read a real one.
PROGRAM = """program(1.0)
[buildInfo = dict<tensor<string, []>, tensor<string, []>>({{"coremlc-version", "3404.23.1"}})]
{
    func main<ios17>(tensor<int32, [1, ?]> ids, tensor<fp32, [2]> idle) [SHAPES] {
            tensor<fp16, [40, 32]> table = const()[name = tensor<string, []>("table"), val = tensor<fp16, [40, 32]>(BLOBFILE(path = tensor<string, []>("@model_path/weights/weight.bin"), offset = tensor<uint64, []>(64)))];
            tensor<fp16, []> floor = const()[name = tensor<string, []>("floor"), val = tensor<fp16, []>(-inf)];
            tensor<fp16, [1, ?, 32]> rows = gather(indices = ids, x = table)[name = tensor<string, []>("rows")];
            tensor<fp16, [1, ?, 32]> y = maximum(x = rows, y = floor)[name = tensor<string, []>("y")];
            tensor<fp32, [2]> idle_tmp = identity(x = idle)[name = tensor<string, []>("idle_tmp")];
        } -> (y, rows);
}"""  # noqa: E501
RANGED = '(("DefaultShapes", {{"ids", [1, 4]}}), ("RangeDims", {{"ids", [[1, 1], [2, 64]]}}))'
ENUMERATED = (
    '(("DefaultShapes", {{"ids", [1, 4]}}), ("EnumeratedShapes", {'
    '{"a", {{"idle", [2]}, {"ids", [1, 4]}}}, {"b", {{"idle", [2]}, {"ids", [1, 8]}}}}))'
)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return export("coreml", tagger(), tmp_path_factory.mktemp("package"), "fp16")


@pytest.fixture
def package(original, tmp_path):
    return shutil.copytree(original, tmp_path / "port.mlpackage")


@pytest.fixture
def compiled(original, tmp_path):
    path = tmp_path / "port.mlmodelc"
    shutil.copytree((original / WEIGHTS).parent, path / "weights")
    (path / "model.mil").write_text(PROGRAM.replace("SHAPES", RANGED))
    return path


def foreign(folder, declared):
    traced = torch.jit.trace(torch.nn.ReLU().eval(), torch.ones(1, 3, 4, 4))
    with quiet():
        model = ct.convert(traced, inputs=[declared], minimum_deployment_target=ct.target.iOS16)
    model.save(str(folder / "foreign.mlpackage"))
    return folder / "foreign.mlpackage"


def test_a_missing_or_short_weight_file_is_an_error(package):
    assert inspect(package).findings == ()
    (package / WEIGHTS).write_bytes((package / WEIGHTS).read_bytes()[:-10])
    (short,) = inspect(package).findings
    (package / WEIGHTS).unlink()
    (missing,) = inspect(package).findings
    assert (short.severity, missing.severity) == ("error", "error")
    assert "weight.bin, which is cut short" in short.message
    assert "weight.bin, which is missing" in missing.message


def test_an_infinite_weight_is_named(tmp_path):
    model = tagger()
    model.module.head.weight.data[2, 3] = torch.finfo(torch.float32).max
    (finding,) = inspect(export("coreml", model, tmp_path, "fp16")).findings
    assert "head_weight_to_fp16 (inf)" in finding.message


@pytest.mark.parametrize("contents", [b"", b"\xff" * 20, b"[]", b'{"itemInfoEntries": {}}'])
@pytest.mark.parametrize("file", ["Manifest.json", "Data/com.apple.CoreML/model.mlmodel"])
def test_a_damaged_package_is_refused(package, file, contents):
    (package / file).write_bytes(contents)
    with pytest.raises(ExportproofError, match=r"port\.mlpackage is not a whole Core ML model"):
        inspect(package)


def test_weights_outside_the_package_are_refused(package):
    spec = read(package).spec_path
    spec.write_bytes(spec.read_bytes().replace(b"/weights/", b"/../../x/"))
    with pytest.raises(ExportproofError, match="not inside the model's folder"):
        inspect(package)


def test_a_foreign_package_gives_its_enumerated_shapes_and_no_modules(tmp_path):
    shapes = ((1, 3, 4, 4), (1, 3, 8, 4))
    path = foreign(tmp_path, ct.TensorType("x", ct.EnumeratedShapes(list(shapes))))
    assert inspect(path).inputs == (Input("x", "float16", (1, 3, Axis("", 4, 8), 4), shapes),)
    assert source_modules(path) == {}


def test_an_image_input_gives_its_colours_and_sizes(tmp_path):
    shapes = ((1, 3, 4, 4), (1, 3, 8, 4))
    image = ct.ImageType("x", ct.EnumeratedShapes(list(shapes)), color_layout=ct.colorlayout.BGR)
    declared = Input("x", "uint8", (1, 3, Axis("", 4, 8), 4), shapes, image="BGR")
    assert inspect(foreign(tmp_path, image)).inputs == (declared,)


def test_a_compiled_model_with_an_image_is_refused_with_the_way_out(compiled):
    metadata = [{"inputSchema": [{"name": "x", "type": "Image"}], "outputSchema": []}]
    (compiled / "metadata.json").write_text(json.dumps(metadata))
    with pytest.raises(ExportproofError, match=r"Give the \.mlpackage"):
        inspect(compiled)


def test_a_compiled_model_is_read_from_its_program(compiled):
    found = inspect(compiled)
    assert found.inputs == (
        Input("ids", "int32", (1, Axis("", 2, 64))),
        Input("idle", "float32", (2,)),
    )
    assert found.outputs == ("y", "rows")
    assert found.ops == {"gather": 1, "identity": 1, "maximum": 1}
    too_large, unused = found.findings
    assert "floor (-inf)" in too_large.message
    assert "input idle" in unused.message


def test_a_compiled_models_states_are_not_among_its_inputs(compiled):
    stateful = re.sub(r"main<\w+>\(", r"\g<0>state<tensor<fp16, [2, 8]>> cache, ", PROGRAM)
    (compiled / "model.mil").write_text(stateful)
    found = inspect(compiled)
    assert found.states == (Input("cache", "float16", (2, 8)),)
    assert [declared.name for declared in found.inputs] == ["ids", "idle"]


def test_a_compiled_model_says_what_precision_it_holds(compiled):
    assert inspect(compiled).precision == "fp16"
    packed = "constexpr_lut_to_dense()[lut = tensor<fp16, [64]>(0), "
    (compiled / "model.mil").write_text(PROGRAM.replace("const()[", packed, 1))
    assert inspect(compiled).precision == "palette6"


def test_a_compiled_model_gives_its_enumerated_shapes(compiled):
    (compiled / "model.mil").write_text(PROGRAM.replace("SHAPES", ENUMERATED))
    assert [i.choices for i in inspect(compiled).inputs] == [((1, 4), (1, 8)), ()]


def test_a_compiled_models_metadata_comes_first_and_its_weights_are_checked(compiled):
    ids = {"name": "ids", "dataType": "Int32", "shape": "[1, 4]", "shapeRange": "[[1, 1], [1, -1]]"}
    metadata = [{"inputSchema": [ids], "outputSchema": [{"name": "y"}]}]
    (compiled / "metadata.json").write_text(json.dumps(metadata))
    shutil.rmtree(compiled / "weights")
    found = inspect(compiled)
    assert (found.inputs, found.outputs) == ((Input("ids", "int32", (1, Axis(""))),), ("y",))
    assert found.findings[0].severity == "error"


@pytest.mark.parametrize(("file", "text"), [("model.mil", PROGRAM[:400]), ("metadata.json", "{}")])
def test_a_damaged_compiled_model_is_refused(compiled, file, text):
    (compiled / file).write_text(text)
    with pytest.raises(ExportproofError, match="not a whole Core ML model"):
        inspect(compiled)
