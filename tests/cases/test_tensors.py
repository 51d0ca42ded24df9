import io
import struct
import zipfile

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from exportproof.cases.reading import read_cases
from exportproof.cases.tensors import read_tensors
from exportproof.errors import ExportproofError


@pytest.fixture
def path(tmp_path):
    return tmp_path / "case.npz"


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_arrays_keep_order_values_and_types_in_native_layout(path, save):
    written = {
        "x": np.arange(6, dtype=">f4").reshape(2, 3).T,
        "mask": np.array([True, False]),
        "step": np.array(7),
        "past": np.zeros((1, 0), np.float16),
    }
    save(path, **written)
    arrays = read_tensors(path)
    assert list(arrays) == list(written)
    for name, array in arrays.items():
        np.testing.assert_array_equal(array, written[name])
        assert (array.shape, array.dtype.name) == (written[name].shape, written[name].dtype.name)
        assert array.dtype.isnative and array.flags.c_contiguous and array.flags.writeable


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.array({"a": 1})}, '"x" holds pickled Python objects'),
        ({"x": np.zeros(1, [("a", object)])}, '"x" holds pickled Python objects'),
        ({"x": np.array(["a"])}, '"x" has the type <U1'),
        ({}, "holds no arrays"),
    ],
)
def test_only_numbers_are_read(path, arrays, message):
    np.savez(path, **arrays)
    with pytest.raises(ExportproofError, match=f"case.npz.*{message}"):
        read_tensors(path)


def test_archive_that_unpacks_beyond_the_limit_is_refused_from_its_index(path):
    np.savez_compressed(path, x=np.zeros(4))
    data = bytearray(path.read_bytes())
    struct.pack_into("<I", data, data.index(b"PK\x01\x02") + 24, 3_000_000_000)
    path.write_bytes(data)
    with pytest.raises(ExportproofError, match="unpacks to 3,000,000,000 bytes"):
        read_tensors(path)


def test_shape_beyond_the_data_is_refused_before_allocation(path):
    header = io.BytesIO()
    fields = {"descr": "<f4", "fortran_order": False, "shape": (10**6, 10**6)}
    np.lib.format.write_array_header_1_0(header, fields)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    with pytest.raises(ExportproofError, match="does not fit its shape"):
        read_tensors(path)


def test_other_archive_is_refused(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("archive/data.pkl", b"as torch.save lays it out")
    with pytest.raises(ExportproofError, match="is no array as numpy saves it"):
        read_tensors(path)


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-40], lambda data: data[:400] + b"?" + data[401:]]
)
def test_damaged_archive_is_refused(path, damage):
    np.savez(path, x=np.zeros(100))
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ExportproofError, match=r"case\.npz is damaged"):
        read_tensors(path)


def test_npy_and_safetensors_give_the_arrays_of_an_npz(tmp_path):
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    savers = {
        "npz": lambda file: np.savez(file, x=x),
        "npy": lambda file: np.save(file, np.asfortranarray(x, ">f4")),
        "safetensors": lambda file: save_file({"x": x.astype(ml_dtypes.bfloat16)}, file),
    }
    for suffix, save in savers.items():
        save(file := tmp_path / f"a.{suffix}")
        (case,) = read_cases(file)
        arrays = read_tensors(case.tensors, lambda: "x")
        assert (case.name, list(arrays)) == ("a", ["x"])
        np.testing.assert_array_equal(arrays["x"], x, strict=True)
        file.write_bytes(file.read_bytes()[:-3])
        with pytest.raises(ExportproofError, match="is damaged"):
            read_tensors(file)
