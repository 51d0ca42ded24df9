"""Named arrays: what goes into every model, and what comes out."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Arrays: TypeAlias = Mapping[str, Array]


def save_arrays(path: Path, arrays: Arrays) -> None:
    """Write an .npz whose bytes depend on the arrays alone."""
    # np.savez takes names as keywords, so it cannot store one called "file".
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array, order="C"), allow_pickle=False)


def load_arrays(path: Path) -> dict[str, Array]:
    with np.load(path, allow_pickle=False) as archive:
        return {name: archive[name] for name in archive.files}


def is_mask(name: str, array: Array) -> bool:
    """An integer or boolean input whose name contains "mask" is a padding mask."""
    return "mask" in name.lower() and array.dtype.kind in "biu"
