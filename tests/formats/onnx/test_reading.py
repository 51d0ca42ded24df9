import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from exportproof.formats.onnx import graphs
from exportproof.formats.onnx.inspection import companions


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.int4])
def test_a_large_weight_is_left_in_the_file_and_keeps_its_values(tmp_path, dtype):
    weight = np.random.default_rng(0).integers(-8, 8, (512, 300)).astype(dtype)
    stored = numpy_helper.from_array(weight, "w")
    output = helper.make_tensor_value_info("w", stored.data_type, weight.shape)
    path = tmp_path / "model.onnx"
    onnx.save(helper.make_model(helper.make_graph([], "g", [], [output], [stored])), path)

    (tensor,) = graphs.read(path).graph.initializer
    assert not tensor.raw_data
    assert np.array_equal(graphs.values_of(tensor, path).reshape(weight.shape), weight)
    assert companions(path) == []
