"""Audio and images that lie inside a data set's files, as the files that a task can open."""

import functools
import os
import re
import tempfile
import zlib
from pathlib import Path, PureWindowsPath

# Where to unpack. The engine sets it for each step, and removes the folder however that ends.
FOLDER_VARIABLE = "EXPORTPROOF_UNPACKED"
MAX_NAME_BYTES = 200


class Media:
    """Gives each embedded file a path. Unless it `unpacks`, nothing is at that path."""

    def __init__(self, unpacks: bool):
        self.unpacks = unpacks
        self.holders: list[Path] = []  # the files that were read, which stand for all within them

    def path(self, holder: Path, row: int, column: int, name: str, data: bytes) -> Path:
        inner = Path(holder.name, f"row-{row}", str(column), name)
        if not self.unpacks:
            return inner
        root = Path(_root(os.getpid()).name)
        file = root / f"{zlib.crc32(bytes(holder.absolute())):08x}" / inner
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
        return file


def file_name(recorded: object) -> str | None:
    """The last part of the path that the file had on its publisher's machine, if it is of use."""
    name = PureWindowsPath(recorded).name if isinstance(recorded, str) else ""
    is_usable = re.fullmatch(r"[^\0]*[^.\0][^\0]*", name[:MAX_NAME_BYTES])
    return name if is_usable and len(name.encode()) <= MAX_NAME_BYTES else None


@functools.cache
def _root(process: int) -> tempfile.TemporaryDirectory[str]:
    if parent := os.environ.get(FOLDER_VARIABLE):
        Path(parent).mkdir(exist_ok=True)
    return tempfile.TemporaryDirectory(prefix="exportproof-", dir=parent)
