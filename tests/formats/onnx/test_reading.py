import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import external_data_helper, helper, numpy_helper

from exportproof.errors import ExportproofError
from exportproof.formats.onnx import graphs
from exportproof.formats.onnx.inspection import companions
from exportproof.formats.onnx.tensors import values_of


def saved(weight, folder, **options):
    output = helper.make_tensor_value_info(weight.name, weight.data_type, weight.dims)
    path = folder / "model.onnx"
    model = helper.make_model(helper.make_graph([], "g", [], [output], [weight]))
    onnx.save(model, path, **options)
    return path


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.int4])
def test_a_large_weight_is_left_in_the_file_and_keeps_its_values(tmp_path, dtype):
    weight = np.random.default_rng(0).integers(-8, 8, (512, 300)).astype(dtype)
    stored = numpy_helper.from_array(weight, "w")
    path = saved(stored, tmp_path)

    (tensor,) = graphs.read(path).graph.initializer
    assert not tensor.raw_data
    assert np.array_equal(values_of(tensor, path), weight)
    assert companions(path) == []


@pytest.mark.parametrize("is_external", [False, True])
@pytest.mark.parametrize("rows", [511, 513])
def test_a_large_weight_whose_bytes_do_not_fit_its_shape_is_damaged(tmp_path, rows, is_external):
    stored = numpy_helper.from_array(np.ones((512, 300), np.float32), "w")
    stored.dims[0] = rows
    path = saved(stored, tmp_path, save_as_external_data=is_external)

    (tensor,) = graphs.read(path).graph.initializer
    with pytest.raises(ExportproofError, match="damaged at the tensor w"):
        values_of(tensor, path)


@pytest.mark.parametrize("dtype", [np.float32, np.bool_, ml_dtypes.bfloat16, ml_dtypes.int4])
@pytest.mark.parametrize("shape", [(), (0, 3), (3, 5)])
def test_external_data_with_no_length_is_read_to_the_size_of_its_shape(tmp_path, dtype, shape):
    weight = np.asarray(np.random.default_rng(0).integers(-8, 8, shape)).astype(dtype)
    tensor = numpy_helper.from_array(weight, "w")
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "w").write_bytes(b"odd" + tensor.raw_data + b"another tensor")
    external_data_helper.set_external_data(tensor, "data\\w", offset=3)
    tensor.ClearField("raw_data")

    found = values_of(tensor, tmp_path / "model.onnx")
    assert found.dtype == dtype and np.array_equal(found, weight)
