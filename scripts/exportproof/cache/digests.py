"""SHA-256 of values, files and folders. A file is read again only when it may have changed."""

import hashlib
import json
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

# A second write within one tick of the file system's clock would leave a file's times unchanged.
SETTLED_NS = 2_000_000_000


def digest_of(value: object) -> str:
    """The digest of anything that JSON can hold. The order of a dict's keys counts."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def stamp_of(path: Path) -> str:
    """Changes with every write to a file, even one that is undone. Empty if there is no file."""
    try:
        return _stamp(path.stat()) + (_stamp(path.lstat()) if path.is_symlink() else "")
    except OSError:
        return ""


def files_under(folder: Path) -> list[str]:
    """Relative paths in a fixed order, without hidden files such as .DS_Store."""
    found = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith((".", "__pycache__"))]
        prefix = Path(parent).relative_to(folder)
        found += [(prefix / name).as_posix() for name in names if not name.startswith(".")]
    return sorted(found)


class Digests:
    """Digests of files, remembered by inode and change time, which no tool can set back.

    The memo is a file of appended lines, so that parallel jobs need no lock. Losing it costs
    time and nothing else.
    """

    def __init__(self, memo: Path | None = None):
        self._memo = memo
        self._known: dict[str, str] = {}
        self._used: set[str] = set()
        self._unsaved: set[str] = set()
        self._stamps: dict[str, str] | None = None
        if memo is not None and memo.exists():
            for line in memo.read_text(errors="replace").splitlines():
                name, *values = line.split("\t")
                if len(values) == 2 and values[1] == "end":  # a kill can cut a line short
                    self._known[name] = values[0]

    @contextmanager
    def stamping(self) -> Iterator[dict[str, str]]:
        """Collect the stamps of the files that are asked about, to tell a change later."""
        self._stamps = {}
        try:
            yield self._stamps
        finally:
            self._stamps = None

    def note(self, paths: Iterable[Path]) -> None:
        """Stamp files that are about to be read."""
        if self._stamps is not None:
            for path in paths:
                if not path.is_dir():
                    self._stamps.setdefault(str(path), stamp_of(path))

    def file(self, path: Path) -> str | None:
        """The digest of a file, or None when there is none that can be read."""
        self.note([path])
        try:
            status = path.stat()
            if time.time_ns() - status.st_ctime_ns < SETTLED_NS:
                return self._known.get(_stamp(status)) or hash_file(path)
            return self.remembered(_stamp(status), lambda: hash_file(path))
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError):
            return None

    def files(self, folder: Path, names: Iterable[str]) -> dict[str, str | None]:
        return {name: self.file(folder / name) for name in names}

    def path(self, path: Path) -> str | None:
        """A file's digest, or one over a folder's relative names and contents."""
        return digest_of(self.files(path, files_under(path))) if path.is_dir() else self.file(path)

    def vouch(self, path: Path, digest: str) -> None:
        """Note the digest of a file that we have just written or linked ourselves."""
        stamp = _stamp(path.stat())
        self._known[stamp] = digest
        self._unsaved.add(stamp)

    def remembered(self, name: str, compute: Callable[[], str]) -> str:
        if name not in self._known:
            self._known[name] = compute()
            self._unsaved.add(name)
        self._used.add(name)
        return self._known[name]

    def save(self, prune: bool = False) -> None:
        """Add what is new to the memo. With `prune`, drop what went unused once there is much."""
        prune = prune and len(self._known) > 4 * len(self._used) + 1000
        names = self._used if prune else self._unsaved
        if self._memo is not None and names:
            self._memo.parent.mkdir(parents=True, exist_ok=True)
            with self._memo.open("wb" if prune else "ab", buffering=0) as memo:
                memo.write("".join(f"{n}\t{self._known[n]}\tend\n" for n in names).encode())
        self._unsaved = set()


def _stamp(status: os.stat_result) -> str:
    fields = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return ":".join(map(str, fields))
