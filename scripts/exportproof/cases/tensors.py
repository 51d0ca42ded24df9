"""A user's .npz, .npy or .safetensors as named arrays, checked before any of it is unpacked."""

import math
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO

import numpy as np

from exportproof.arrays import Array
from exportproof.cases.limits import MAX_ARRAYS, MAX_MEDIA_BYTES, MIB, check_file
from exportproof.errors import ExportproofError, describe

SAVEZ = "Write it with numpy.savez(file, name=array, …)."
UNNAMED = "input"


def read_tensors(
    path: Path, first_input: Callable[[], str | None] | None = None
) -> dict[str, Array]:
    """The file's arrays: numeric, C-contiguous and in native byte order.

    That of an .npy file has no name, and takes the one that `first_input` gives.
    """
    check_file(path, MAX_MEDIA_BYTES)
    suffix = path.suffix.lower()
    name = (first_input() if first_input and suffix == ".npy" else None) or UNNAMED
    try:
        if suffix == ".npy":
            with path.open("rb") as file:
                return {name: _read_array(file, path.stat().st_size, str(path))}
        return _read_safetensors(path) if suffix == ".safetensors" else _read_archive(path)
    except ExportproofError:
        raise
    except Exception as error:  # zipfile, zlib and the header parsers each have their own
        raise ExportproofError(
            f"{path} is damaged, or is no {suffix} file ({describe(error)}). {SAVEZ}"
        ) from error


def _read_archive(path: Path) -> dict[str, Array]:
    with zipfile.ZipFile(path) as archive:
        arrays = {}
        for name, member in _members(archive, path).items():
            with archive.open(member) as file:
                arrays[name] = _read_array(file, member.file_size, f'{path}: "{name}"')
        return arrays


def _read_safetensors(path: Path) -> dict[str, Array]:
    import ml_dtypes
    from safetensors import safe_open

    with safe_open(path, "numpy") as file:
        names = sorted(file.keys())
        if not 0 < len(names) <= MAX_ARRAYS:
            raise ExportproofError(f"{path} holds no arrays, or over the limit of {MAX_ARRAYS:,}.")
        arrays = {name: file.get_tensor(name) for name in names}
    return {
        name: array.astype(np.float32) if array.dtype == ml_dtypes.bfloat16 else array
        for name, array in arrays.items()
    }


def _members(archive: zipfile.ZipFile, path: Path) -> dict[str, zipfile.ZipInfo]:
    listed = archive.infolist()
    if not listed:
        raise ExportproofError(f"{path} holds no arrays. {SAVEZ}")
    if len(listed) > MAX_ARRAYS:
        raise ExportproofError(f"{path} has more arrays than the limit of {MAX_ARRAYS:,}.")
    # zipfile yields no more than a member declares, so the declared sizes bound the work.
    if (size := sum(member.file_size for member in listed)) > MAX_MEDIA_BYTES:
        raise ExportproofError(
            f"{path} unpacks to {size:,} bytes, and the limit is {MAX_MEDIA_BYTES // MIB:,} MiB. "
            "Use smaller inputs."
        )
    members = {}
    for member in listed:
        name = member.filename.removesuffix(".npy")
        # zipfile unpacks bzip2 and LZMA without a bound, and numpy writes neither.
        packed_by_numpy = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
        if name == member.filename or not packed_by_numpy:
            raise ExportproofError(f'{path}: "{name}" is no array as numpy saves it. {SAVEZ}')
        if name in members:
            raise ExportproofError(f'{path} has two arrays called "{name}". {SAVEZ}')
        members[name] = member
    return members


def _read_array(file: IO[bytes], size: int, place: str) -> Array:
    if np.lib.format.read_magic(file) == (1, 0):
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
    else:
        shape, _, dtype = np.lib.format.read_array_header_2_0(file)
    if dtype.hasobject:
        raise ExportproofError(
            f"{place} holds pickled Python objects, which are never loaded. "
            "Save each input as its own numeric array."
        )
    if dtype.kind not in "biufc":
        raise ExportproofError(f"{place} has the type {dtype}. Save only numbers and booleans.")
    # numpy allocates what the header asks for before it reads.
    if math.prod(shape) * dtype.itemsize != size - file.tell():
        raise ExportproofError(f"{place} is damaged: its data does not fit its shape {shape}.")
    file.seek(0)
    array = np.lib.format.read_array(file, allow_pickle=False)
    return np.asarray(array, dtype=dtype.newbyteorder("="), order="C")
