"""Apple's real runtime. These skip on every other system."""

import sys

import numpy as np
import pytest
from coremltools.models import utils

from exportproof.backends import coreml
from exportproof.records.runs import BackendOptions, Port
from tests.formats import architectures
from tests.formats.modules import (
    BATCH_TIME,
    as_declared,
    export,
    inspect,
    reference,
    run,
    tagger,
    tokens,
)

pytestmark = pytest.mark.skipif(sys.platform != "darwin", reason="Core ML runs on macOS only")


def native(path, inputs, units="cpu"):
    options = BackendOptions.of("coreml", compute_units=units)
    session = coreml.load(Port("coreml", "fp32", str(path)), options)
    return session, session.run(as_declared(inputs, inspect(path).inputs))


def assert_close(found, expected, tolerance):
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        assert found[name].shape == values.shape
        assert np.abs(found[name] - values).max() < tolerance * np.abs(values).max()


@pytest.mark.parametrize("units", ["cpu", "cpu_and_gpu", "cpu_and_ne", "all"])
def test_every_choice_of_compute_units_gives_the_sources_answers(units, tmp_path):
    model = tagger()
    session, outputs = native(export("coreml", model, tmp_path, "fp16"), model.example, units)
    assert_close(outputs, reference(model.module, model.example), 0.02)
    assert session.compile_seconds > 0
    placement = session.placement()
    if utils._macos_version() >= (14, 4):
        assert placement.evidence == "planned"
        assert units != "cpu" or set(placement.nodes) == {"CPU"}


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 0.02)])
@pytest.mark.parametrize(
    "build", [architectures.distilbert, architectures.wav2vec2, architectures.resnet]
)
def test_the_emulator_agrees_with_the_native_runtime(build, precision, tolerance, tmp_path):
    model = architectures.family(build)
    path = export("coreml", model, tmp_path, precision)
    assert_close(run(path, model.example), native(path, model.example)[1], tolerance)


@pytest.mark.parametrize("precision", ["int8", "int4", "palette4", "palette6", "palette8"])
def test_both_decode_compressed_weights_alike(precision, tmp_path):
    if precision == "int4" and utils._macos_version() < (15,):
        pytest.skip("int4 needs macOS 15")
    path = export("coreml", tagger(), tmp_path, precision)
    assert_close(run(path, tokens()), native(path, tokens())[1], 0.02)


@pytest.mark.parametrize("keep_metadata", [True, False])
def test_a_compiled_model_declares_and_answers_what_its_package_does(keep_metadata, tmp_path):
    model = tagger(BATCH_TIME)
    package, compiled = export("coreml", model, tmp_path), tmp_path / "model.mlmodelc"
    utils.compile_model(str(package), str(compiled))
    if not keep_metadata:
        (compiled / "metadata.json").unlink(missing_ok=True)
    found = inspect(compiled)
    assert (set(found.outputs), found.findings) == (set(model.outputs), ())
    assert {i.name for i in found.inputs} == set(model.example)
    assert all(i.takes((4, 64)) and not i.takes((5, 64)) for i in found.inputs)
    inputs = tokens(rows=3, length=11)
    assert_close(native(compiled, inputs)[1], reference(model.module, inputs), 1e-4)
