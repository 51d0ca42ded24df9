import coremltools as ct
import numpy as np
import pytest
from coremltools.converters.mil import Builder as mb
from coremltools.models.neural_network import quantization_utils

from exportproof.formats.coreml.inspection import inspect
from tests.executors.mil.programs import program, saved

ROW = np.ones((1, 4), np.float32)
WEIGHT = np.arange(16, dtype=np.float32).reshape(4, 4)


def through_fp16(x):
    return mb.linear(x=mb.cast(x=mb.cast(x=x, dtype="fp16"), dtype="fp32"), weight=WEIGHT)


def masked(x):
    return mb.mul(x=x, y=mb.cast(x=np.int8([1, 0, 1, 1]), dtype="fp32"))


def stored_in_fp16(x):
    weight = mb.constexpr_cast(source_val=WEIGHT.astype(np.float16), output_dtype="fp32")
    return mb.linear(x=x, weight=weight)


def quantised_activations(x):
    return mb.dequantize(input=mb.quantize(input=x, scale=0.1, output_dtype="int8"), scale=0.1)


def two_bit_table(x):
    indices = np.arange(4, dtype=np.uint8)
    weight = mb.constexpr_lut_to_dense(indices=indices, lut=WEIGHT[0], shape=np.uint32([4, 4]))
    return mb.linear(x=x, weight=weight)


@pytest.mark.parametrize(
    ("body", "held"),
    [
        (through_fp16, None),
        (masked, None),
        (stored_in_fp16, "fp16"),
        (quantised_activations, "int8"),
        (two_bit_table, "palette4"),
    ],
)
def test_weights_and_arithmetic_set_the_precision_and_masks_and_casts_do_not(tmp_path, body, held):
    path = saved(program(body, x=ROW), tmp_path, compute_precision=ct.precision.FLOAT32)
    assert inspect(path).precision == held


def test_a_table_of_ios_18_gives_its_bits(tmp_path):
    def body(x):
        table = np.arange(256, dtype=np.float32).reshape(1, 1, 256, 1)
        weight = mb.constexpr_lut_to_dense(indices=WEIGHT.astype(np.uint8), lut=table)
        return mb.linear(x=x, weight=weight)

    path = saved(program(body, ct.target.iOS18, x=ROW), tmp_path, ct.target.iOS18)
    assert inspect(path).precision == "palette8"


@pytest.mark.parametrize(("bits", "held"), [(32, None), (16, "fp16"), (8, "int8")])
def test_a_neural_network_says_what_its_layers_hold(tmp_path, bits, held):
    source = program(lambda x: mb.linear(x=x, weight=WEIGHT), ct.target.iOS14, x=ROW)
    model = ct.convert(source, convert_to="neuralnetwork", skip_model_load=True)
    spec = model.get_spec()
    if bits < 32:
        quantization_utils._quantize_spec_weights(spec, bits, "_linear_quantization")
    ct.models.MLModel(spec, skip_model_load=True).save(str(tmp_path / "old.mlpackage"))
    assert inspect(tmp_path / "old.mlpackage").precision == held
