"""What code can learn of the file system short of reading a file. None means "nothing there"."""

import glob
import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from exportproof.cache.digests import Digests, digest_of, hash_file
from exportproof.records.provenance import Search

MODULE_SUFFIXES = (".py", ".pyc", ".so")


def again(search: Search, place: Path, digests: Digests) -> str | None:
    """Today's answer to a recorded search, or the digest of a file that was read."""
    if search.kind == "content":
        return digests.path(place)
    return answer(search.kind, place, search.what) if search.kind in KINDS else "unknown"


def answer(kind: str, place: Path, what: str) -> str | None:
    with suppress(OSError):
        return KINDS[kind](place, what)
    return None


def entry(place: Path, _: str) -> str | None:
    """What kind of thing has this name."""
    return "folder" if place.is_dir() else "file" if place.exists() else None


def size(place: Path, _: str) -> str:
    return str(place.stat().st_size)


def link(place: Path, _: str) -> str:
    """Where a symbolic link leads."""
    return digest_of(str(place.readlink()))


def matches(place: Path, pattern: str) -> str | None:
    """The names that a pattern finds in a folder, less those that running the workflow makes."""

    def is_made(name: str) -> bool:
        parents = (place / parent for parent in Path(name).parents[:-1])
        return "__pycache__" in name or any((p / ".store").is_dir() for p in parents)

    names = glob.glob(pattern, root_dir=place, recursive=True)  # noqa: PTH207  (it skips hidden ones)
    kept = sorted(name for name in names if not is_made(name))
    return digest_of(kept) if kept else None


def modules(place: Path, names: str) -> str | None:
    """What a folder or zip file on the import path offers under some names, with spaces between."""
    if place.is_file():
        return hash_file(place)
    wanted, found = set(names.split()), []
    for name in os.listdir(place):  # noqa: PTH208  (site-packages is long, and paths are slow)
        if name in wanted and (place / name).is_dir():
            found.append(f"{name}/{any((place / name).glob('__init__.*'))}")
        elif name.partition(".")[0] in wanted and name.endswith(MODULE_SUFFIXES):
            found.append(name)
    return digest_of(sorted(found)) if found else None


def start(place: Path, length: str) -> str:
    """The first bytes of a file, which stay as they are while it is only appended to."""
    with place.open("rb") as file:
        return hashlib.sha256(file.read(int(length))).hexdigest()


def journal(place: Path, _: str) -> str | None:
    """SQLite's log of recent commits. Any reader may leave an empty one, or remove it."""
    return hash_file(place) if place.stat().st_size else None


KINDS: dict[str, Callable[[Path, str], str | None]] = {
    kind.__name__: kind for kind in (entry, size, link, matches, modules, start, journal)
}
