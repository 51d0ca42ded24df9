"""Records as strict JSON files. A float that is not finite is written as null."""

from pathlib import Path
from typing import TypeVar

import msgspec

from exportproof.errors import ExportproofError

T = TypeVar("T")


def encode(record: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(record), indent=1) + b"\n"


def write(path: Path, record: object) -> None:
    path.write_bytes(encode(record))


def read(path: Path, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except FileNotFoundError:
        raise ExportproofError(f"{path} is missing.") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise ExportproofError(f"{path} is damaged: {error}.") from None
