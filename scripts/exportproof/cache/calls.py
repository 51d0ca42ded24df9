"""Python's own ways to the file system, each turned into a note of what was used."""

import fcntl
import functools
import glob
import os
import sys
import urllib.parse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from exportproof.cache import authors
from exportproof.cache.sightings import Sightings

NO_FILES = ("/proc", "/sys", "/dev")
MEASURES = {"", "stat", "lstat", "getsize"}  # these learn more than that a file is there
SUPPORTS = (os.supports_dir_fd, os.supports_effective_ids, os.supports_fd)


class FileAccess:
    """One call of the user's code. A method for each audit event takes that event's arguments."""

    def __init__(self, sightings: Sightings, caller: authors.Caller):
        self._sightings, self._caller = sightings, caller

    def open(self, name: object, _mode: object, flags: int, dir_fd: int | None = None) -> None:
        access, appends = flags & os.O_ACCMODE, bool(flags & os.O_APPEND)
        if isinstance(name, int) and (access != os.O_RDONLY or not _path_of(name).is_file()):
            return
        if path := self._path(name, dir_fd):
            replaces = bool(flags & (os.O_TRUNC | os.O_EXCL))
            is_lock = path.suffix == ".lock" and access != os.O_RDONLY
            if access != os.O_RDONLY:
                self._sightings.write(path, appends, replaces or is_lock)
            if access != os.O_WRONLY and not replaces:
                self._sightings.read(path)

    def stat(self, name: object, dir_fd: int | None) -> None:
        if self._caller.on_the_way or isinstance(name, int):
            return
        if path := self._path(name, dir_fd):
            measures = self._caller.function in MEASURES and not self._caller.through_library
            if measures and path.is_file():
                self._sightings.search("size", path)
            self._sightings.search("entry", path)

    def access(self, name: object, dir_fd: int | None) -> None:
        if not self._caller.on_the_way and (path := self._path(name, dir_fd)):
            self._sightings.search("entry", path)

    def readlink(self, name: object, dir_fd: int | None) -> None:
        if path := self._path(name, dir_fd):
            self._sightings.search("link", path)

    def listdir(self, name: object) -> None:
        if not self._caller.on_the_way:
            self.match("." if name is None else name, "*")

    def walk(self, name: object, *_: object) -> None:
        self.match(name, "**")

    def glob(self, pattern: Any, _recursive: bool, root: Any, dir_fd: int | None) -> None:
        parts = Path(os.fsdecode(pattern)).parts
        fixed = next((i for i, part in enumerate(parts) if glob.has_magic(part)), len(parts) - 1)
        folder = Path(os.fsdecode(root or "."), *parts[:fixed])
        self.match(folder, "/".join(parts[fixed:]), dir_fd)

    def rglob(self, name: object, pattern: object) -> None:
        self.match(name, f"**/{pattern}")

    def match(self, name: object, pattern: object, dir_fd: int | None = None) -> None:
        if path := self._path(name, dir_fd):
            self._sightings.search("matches", path, str(pattern))

    def mkdir(self, name: object, _mode: int, dir_fd: int) -> None:
        if path := self._path(name, dir_fd):
            self._sightings.write(path)

    def remove(self, name: object, dir_fd: int | None = None) -> None:
        if path := self._path(name, dir_fd):
            self._sightings.write(path, replaces=True)

    def link(self, source: object, target: object, source_fd: int, target_fd: int) -> None:
        self.open(source, None, os.O_RDONLY, source_fd)
        self.remove(target, target_fd)

    def rename(self, source: object, target: object, source_fd: int, target_fd: int) -> None:
        if (path := self._path(source, source_fd)) and not self._sightings.is_written(path):
            self._sightings.read(path)
        self.remove(source, source_fd)
        self.remove(target, target_fd)

    def dlopen(self, name: object) -> None:
        if name and os.sep in str(name):  # a bare name is looked for among the system's libraries
            self.open(name, None, os.O_RDONLY)

    def connect(self, database: Any) -> None:
        name = os.fsdecode(database)
        if name.startswith("file:"):
            name = urllib.parse.unquote(urllib.parse.urlsplit(name).path)
        if name not in ("", ":memory:") and (journal := self._path(f"{name}-wal")):
            self.open(name, None, os.O_RDWR | os.O_CREAT)
            self._sightings.write(journal)
            self._sightings.search("journal", journal)

    def _path(self, name: Any, dir_fd: int | None = None) -> Path | None:
        """The absolute path that a call names. None for a file that is not worth a note."""
        if not isinstance(name, int | str | bytes | os.PathLike):
            return None
        path = _path_of(name) if isinstance(name, int) else Path(os.fsdecode(name))
        path = absolute(path if dir_fd is None or dir_fd < 0 else _path_of(dir_fd) / path)
        if self._sightings.is_own(path):  # a link in its temporary folder can lead out of it
            path = path.resolve()
        systems = self._caller.through_library and authors.is_systems(path)
        return path if is_worth_a_note(path) and not systems else None


EVENTS: dict[str, Callable[..., None]] = {
    "open": FileAccess.open,
    "os.listdir": FileAccess.listdir,
    "os.scandir": FileAccess.listdir,
    "os.walk": FileAccess.walk,
    "glob.glob/2": FileAccess.glob,
    "pathlib.Path.glob": FileAccess.match,
    "pathlib.Path.rglob": FileAccess.rglob,
    "os.mkdir": FileAccess.mkdir,
    "os.remove": FileAccess.remove,
    "os.link": FileAccess.link,
    "os.rename": FileAccess.rename,
    "ctypes.dlopen": FileAccess.dlopen,
    "sqlite3.connect": FileAccess.connect,
}
# These raise no audit event, or one that leaves out `dir_fd`.
UNAUDITED: dict[str, Callable[..., None]] = {
    "stat": FileAccess.stat,
    "lstat": FileAccess.stat,
    "access": FileAccess.access,
    "readlink": FileAccess.readlink,
}


def patch(tell: Callable[..., None]) -> None:
    """Have the functions of `os` call `tell(method of FileAccess, *arguments)` first."""

    def replace(name: str, before: Callable[..., None]) -> None:
        function = getattr(os, name)

        @functools.wraps(function)
        def spy(*arguments: Any, **keywords: Any) -> Any:
            before(*arguments, **keywords)
            return function(*arguments, **keywords)

        for functions in (*SUPPORTS, os.supports_follow_symlinks):
            functions.update([spy] if function in functions else [])
        setattr(os, name, spy)

    def looking(method: Callable[..., None], path: object = None, *_: Any, **named: Any) -> None:
        tell(method, path, named.get("dir_fd"))

    def opening(path: object = None, flags: int = 0, *_: Any, **named: Any) -> None:
        tell(FileAccess.open, path, None, flags, named.get("dir_fd"))

    for name, method in UNAUDITED.items():
        replace(name, functools.partial(looking, method))
    replace("open", opening)


def absolute(path: Path) -> Path:
    """The absolute path with its links kept, so that one that is repointed is followed."""
    parts = path.absolute().parts
    if ".." not in parts:
        return Path(*parts)
    after = len(parts) - parts[::-1].index("..")
    return Path(*parts[:after]).resolve().joinpath(*parts[after:])


def is_worth_a_note(path: Path) -> bool:
    if authors.is_library(path):
        return "__pycache__" not in path.parts and authors.is_followed(authors.library_of(path))
    if any(map(path.is_relative_to, NO_FILES)) and not path.is_relative_to("/dev/shm"):
        return False
    # transformers runs a checkpoint's code from a copy, and the keys cover the original.
    hub = authors.hub_home()
    copies = Path(os.environ.get("HF_MODULES_CACHE", hub / "modules"))
    is_state = path.parent == hub  # such as the token
    return not (path.is_relative_to(copies) or is_state or path.name.startswith("<"))


def _path_of(descriptor: int) -> Path:
    if sys.platform == "darwin":
        padded = fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024))
        return Path(os.fsdecode(padded.rstrip(b"\0")))
    return Path(f"/proc/self/fd/{descriptor}").readlink()
