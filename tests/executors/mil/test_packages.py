"""Saved packages: what they take, and what is refused."""

import shutil

import coremltools as ct
import numpy as np
import pytest
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import get_new_symbol

from exportproof.backends import coreml_emulated
from exportproof.errors import ExportproofError, UnavailableError
from exportproof.executors.mil import MilExecutor
from exportproof.records.runs import BackendOptions, Port
from tests.executors.mil.programs import program, saved

WEIGHT = np.arange(64, dtype=np.float32).reshape(16, 4)
ROW = np.ones((1, 4), np.float32)


def project(x):
    return mb.linear(x=x, weight=WEIGHT, name="y")


@pytest.fixture
def package(tmp_path):
    return saved(program(project, x=ROW), tmp_path)


def flexible(shape, folder):
    source = mb.program([mb.TensorSpec((get_new_symbol(), 4))], opset_version=ct.target.iOS17)
    inputs = [ct.TensorType("x", shape, np.float32)]
    return MilExecutor.load(saved(source(project), folder, inputs=inputs))


def rows(executor, count):
    return len(executor.run({"x": ROW.repeat(count, 0)})["y"])


def test_the_backend_runs_a_package_and_says_that_it_emulated(package):
    port = Port("coreml", "fp32", str(package))
    session = coreml_emulated.load(port, BackendOptions.of("coreml-emulated"))
    call = session.bind({"x": ROW})
    for _ in range(2):
        np.testing.assert_array_equal(session.read(call())["y"], [WEIGHT.sum(1)])
    assert session.placement().evidence == "emulated"
    assert session.placement().details["opset"] == "iOS17"


@pytest.mark.parametrize(
    ("inputs", "problem"),
    [
        ({"z": ROW}, r"it has no input z \(it takes x\); input x is missing"),
        ({"x": ROW, "z": ROW}, "it has no input z"),
        ({"x": ROW.astype(np.int64)}, "input x is int64, not float32"),
        ({"x": ROW.repeat(2, 0)}, r"input x has the shape \[2, 4\], not \[1, 4\]"),
        ({"x": ROW[0]}, r"input x has the shape \[4\], not \[1, 4\]"),
    ],
)
def test_inputs_are_held_to_the_declaration(package, inputs, problem):
    with pytest.raises(ExportproofError, match=problem):
        MilExecutor.load(package).run(inputs)


def test_a_ranged_axis_takes_its_bounds_and_nothing_beyond(tmp_path):
    executor = flexible((ct.RangeDim(2, 5), 4), tmp_path)
    assert [rows(executor, count) for count in (2, 3, 5)] == [2, 3, 5]
    for count in (1, 6):
        with pytest.raises(ExportproofError, match=r"not \[2\.\.5, 4\]"):
            rows(executor, count)


def test_enumerated_shapes_take_nothing_in_between(tmp_path):
    executor = flexible(ct.EnumeratedShapes([(2, 4), (8, 4)]), tmp_path)
    assert [rows(executor, count) for count in (2, 8)] == [2, 8]
    with pytest.raises(ExportproofError, match=r"not \[2, 4\] or \[8, 4\]"):
        rows(executor, 4)


def test_an_optional_input_takes_its_default(tmp_path):
    inputs = [ct.TensorType("x", ROW.shape, default_value=2 * ROW)]
    executor = MilExecutor.load(saved(program(project, x=ROW), tmp_path, inputs=inputs))
    np.testing.assert_array_equal(executor.run({})["y"], [2 * WEIGHT.sum(1)])


def test_a_package_of_several_functions_runs_its_default(tmp_path, package):
    other = saved(program(lambda x: mb.sin(x=x, name="z"), x=ROW), tmp_path / "other")
    functions = ct.utils.MultiFunctionDescriptor()
    functions.add_function(str(other), "main", "wave")
    functions.add_function(str(package), "main", "project")
    functions.default_function_name = "project"
    ct.utils.save_multifunction(functions, str(tmp_path / "both.mlpackage"))
    outputs = MilExecutor.load(tmp_path / "both.mlpackage").run({"x": ROW})
    np.testing.assert_array_equal(outputs["y"], [WEIGHT.sum(1)])


def test_ops_unknown_to_coremltools_are_all_named(tmp_path):
    package = saved(program(lambda x: mb.cos(x=mb.sin(x=x)), x=ROW), tmp_path)
    model = next(package.rglob("model.mlmodel"))
    spec = ct.proto.Model_pb2.Model.FromString(model.read_bytes())
    for op in spec.mlProgram.functions["main"].block_specializations["CoreML7"].operations:
        op.type = f"future_{op.type}"
    model.write_bytes(spec.SerializeToString())
    with pytest.raises(UnavailableError, match="does not implement future_cos, future_sin"):
        MilExecutor.load(package)


def test_an_image_output_is_unavailable(package):
    model = next(package.rglob("model.mlmodel"))
    spec = ct.proto.Model_pb2.Model.FromString(model.read_bytes())
    spec.description.output[0].type.imageType.width = 2
    model.write_bytes(spec.SerializeToString())
    with pytest.raises(UnavailableError, match="image outputs"):
        MilExecutor.load(package)


@pytest.mark.parametrize("name", ["old.mlpackage", "old.mlmodel"])
def test_a_neural_network_is_unavailable(tmp_path, name):
    source = program(project, ct.target.iOS14, x=ROW)
    ct.convert(source, convert_to="neuralnetwork", skip_model_load=True).save(str(tmp_path / name))
    with pytest.raises(UnavailableError, match=r"(?i)neuralNetwork.* runs only ML Program"):
        MilExecutor.load(tmp_path / name)


def test_a_compiled_model_is_unavailable(tmp_path):
    with pytest.raises(UnavailableError, match="only Core ML itself can read"):
        MilExecutor.load(tmp_path / "model.mlmodelc")


@pytest.mark.parametrize(
    "damage",
    [
        shutil.rmtree,
        lambda package: next(package.rglob("weight.bin")).unlink(),
        lambda package: cut(next(package.rglob("weight.bin"))),
        lambda package: cut(next(package.rglob("model.mlmodel"))),
    ],
)
def test_a_damaged_package_is_an_error(package, damage):
    damage(package)
    with pytest.raises(ExportproofError, match="Export or download it again"):
        MilExecutor.load(package)


def cut(file):
    file.write_bytes(file.read_bytes()[:-100])
