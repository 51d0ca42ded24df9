"""Folders as data sets are published: their splits, their shards and their table of files."""

import re
from pathlib import Path
from typing import Any

import msgspec

from exportproof.cases import arrow, folders
from exportproof.cases.columns import LISTED_FILE, METADATA
from exportproof.cases.limits import MAX_TEXT_BYTES, MIB, check_file
from exportproof.errors import ExportproofError

SPLIT = re.compile(r"train(ing)?|test(ing)?|val(id(ation)?)?|dev|eval(uation)?", re.IGNORECASE)
# train-00000-of-00004-9f86d081 on the Hub; 0000 in its converted copies; part-0 from Spark.
SHARD_NUMBER = re.compile(r"(?:^(?:part|data)?[-_.]?\d+|[-_.]\d+-of-\d+)(?:[-_.].*)?$")


class _Shard(msgspec.Struct):
    filename: str


class _State(msgspec.Struct):
    shards: list[_Shard] = msgspec.field(name="_data_files")


class _Info(msgspec.Struct):
    features: dict[str, Any] | None = None


def saved_shards(folder: Path) -> tuple[list[Path], dict[str, Any] | None] | None:
    """The files and features of a folder that `Dataset.save_to_disk` wrote."""
    state, info = folder / "state.json", folder / "dataset_info.json"
    if not (state.exists() and info.exists()):
        return None
    shards = [folder / shard.filename for shard in _decoded(state, _State).shards]
    return shards, _decoded(info, _Info).features


def _decoded(path: Path, kind: type) -> Any:
    check_file(path, MAX_TEXT_BYTES)
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except msgspec.DecodeError as error:
        raise ExportproofError(
            f"{path} is not as `datasets` writes it ({error}). Save the data set again."
        ) from error


def metadata_table(folder: Path) -> Path | None:
    """The table that lists the folder's files, if it has one."""
    tables = [folder / name for name in METADATA if _lists_files(folder / name)]
    if len(tables) > 1:
        raise ExportproofError(
            f"{folder} has both {tables[0].name} and {tables[1].name}. Give `cases` one of them."
        )
    return tables[0] if tables else None


def _lists_files(table: Path) -> bool:
    if not table.is_file():
        return False
    with table.open("rb") as file:
        start = file.read(MIB).replace(b"\0", b"").lower()  # for UTF-16
    return re.search(rf"\b{LISTED_FILE}\b".encode(), start) is not None


def split_folders(folder: Path) -> list[str]:
    """The subfolders, if they are splits. One of several classes may well be called "train"."""
    names = [path.name for path in folders.subfolders(folder)]
    usual = sum(bool(SPLIT.fullmatch(name)) for name in names)
    return names if (folder / "dataset_dict.json").exists() or usual >= min(2, len(names)) else []


def shards_by_split(folder: Path) -> dict[str, list[Path]]:
    """The Parquet and Arrow files under a folder, by their path less the shard's number."""
    splits: dict[str, list[Path]] = {}
    for path in folders.files_under(folder):
        if path.suffix.lower() in arrow.SUFFIXES:
            name = path.relative_to(folder).parent / SHARD_NUMBER.sub("", path.stem)
            splits.setdefault(name.as_posix(), []).append(path)
    return splits


def whole(shards: list[Path]) -> list[Path]:
    """A split's files, if there are as many as their names say."""
    first, stated = shards[0], re.search(r"-of-(\d+)", shards[0].stem)
    if stated and len(shards) != int(stated[1]):
        raise ExportproofError(
            f"{first.name} is one of {int(stated[1])} files, and {first.parent} has "
            f"{len(shards)}. Download the split again, or give `cases` one file."
        )
    return shards
