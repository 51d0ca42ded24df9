"""Records as strict JSON files. A float that is not finite is written as null."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from exportproof.errors import ExportproofError

T = TypeVar("T")
DRAFT = ".exportproof-draft"


def encode(record: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(record), indent=1) + b"\n"


def as_read(record: T) -> T:
    """As it would come back from a file: a 1 where a float belongs is then 1.0."""
    return msgspec.json.decode(msgspec.json.encode(record), type=type(record), dec_hook=construct)


def write(path: Path, record: object) -> None:
    path.write_bytes(encode(record))


def replace(path: Path, content: bytes) -> None:
    with drafted(path) as draft:
        draft.write_bytes(content)


@contextmanager
def drafted(path: Path) -> Iterator[Path]:
    """A file to write, which then becomes `path` by rename, so that a kill cuts nothing short.

    A folder has one draft, so it must have one writer.
    """
    draft = path.with_name(DRAFT)
    draft.unlink(missing_ok=True)
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def construct(kind: Any, value: object) -> Any:
    """For the types that msgspec does not know, such as a `Path`."""
    return value if kind is object else kind(value)


def read(path: Path, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind, dec_hook=construct)
    except FileNotFoundError:
        raise ExportproofError(f"{path} is missing.") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise ExportproofError(f"{path} is damaged: {error}.") from None
