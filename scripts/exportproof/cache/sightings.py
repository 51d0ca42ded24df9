"""The files that one process has used, each as it was when first seen, and what changed since."""

import time
from dataclasses import dataclass, field
from pathlib import Path

from exportproof.cache import searches
from exportproof.cache.digests import SETTLED_NS, hash_file, stamp_of
from exportproof.records.provenance import Search


@dataclass
class Seen:
    """What a step or its worker depended on. Paths are absolute, and links are kept in them."""

    files: dict[str, str] = field(default_factory=dict)  # the stamp of each; it may be missing
    searches: list[Search] = field(default_factory=list)
    imports: list[str] = field(default_factory=list)  # top-level modules, found or not
    ours: list[str] = field(default_factory=list)  # modules of this package
    packages: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)  # by someone else, after it was used
    rewritten: list[str] = field(default_factory=list)  # by the code itself, after it read it
    created: list[str] = field(default_factory=list)  # or removed by it, after it had looked

    def add(self, other: "Seen") -> None:
        self.changed += [f for f, stamp in other.files.items() if self.files.get(f, stamp) != stamp]
        self.files |= other.files
        for name in ("searches", "imports", "ours", "packages", "changed", "rewritten", "created"):
            getattr(self, name).extend(getattr(other, name))


@dataclass
class _Read:
    stamp: str
    digest: str | None = None  # taken where the stamp may not tell
    size: int = 0
    as_log: bool = True  # it was only read once it had been opened for appending


class Sightings:
    def __init__(self) -> None:
        self._read: dict[Path, _Read] = {}
        self._written: dict[Path, bool] = {}  # whether it was only appended to
        self._sizes: dict[Path, int] = {}  # before the first write
        self._own: set[Path] = set()  # files and folders that hold only what this process put there
        self._searches: dict[tuple[str, Path, str], str | None] = {}
        self._changed: set[Path] = set()

    def is_own(self, path: Path) -> bool:
        return path in self._own or not self._own.isdisjoint(path.parents)

    def is_read(self, path: Path) -> bool:
        return path in self._read

    def is_written(self, path: Path) -> bool:
        return path in self._written

    def read(self, path: Path) -> None:
        if self.is_own(path):
            return
        if path.exists() and not path.is_file():  # a folder, a pipe or a device
            return self.search("entry", path)
        stamp = stamp_of(path)
        if path not in self._read:
            self._read[path] = _Read(stamp)
            is_new = stamp and time.time_ns() - path.stat().st_ctime_ns < SETTLED_NS
            if is_new or path in self._written:
                self._keep_content(path)
        elif path not in self._written and self._read[path].stamp != stamp:
            self._changed.add(path)
        self._read[path].as_log &= path in self._written

    def write(self, path: Path, appends: bool = False, replaces: bool = False) -> None:
        """Called before the file is touched. One that it `replaces` loses all that it held."""
        if path in self._read and path not in self._written:
            self.read(path)
            self._keep_content(path)
        self._sizes.setdefault(path, _size(path))
        self._written[path] = self._written.get(path, True) and appends
        if replaces and path not in self._read:
            self._own.add(path)

    def search(self, kind: str, place: Path, what: str = "") -> None:
        if (kind, place, what) not in self._searches and not self.is_own(place):
            self._searches[kind, place, what] = searches.answer(kind, place, what)

    def distrust(self, path: Path) -> None:
        self._changed.add(path)

    def report(self) -> Seen:
        seen = Seen(changed=sorted(map(str, self._changed)))
        for path, read in self._read.items():
            self._report_read(path, read, seen)
        sought: dict[Path, list[str]] = {}
        for (kind, place, what), found in self._searches.items():
            now = searches.answer(kind, place, what)
            if kind == "size" and place in self._written:
                continue
            if kind == "entry" and place in self._written and (found or now):
                # Its own log, folder or output, unless a second try would now take another way.
                if now is None or (found is None and now == "file" and not self._written[place]):
                    seen.created.append(str(place))
                continue
            if now != found:
                by_itself = any(path.is_relative_to(place) for path in self._written)
                (seen.created if by_itself else seen.changed).append(str(place))
            if kind == "modules":
                sought.setdefault(place, []).append(what)
            elif kind != "entry" or place not in self._read:
                seen.searches.append(Search(kind, str(place), what, now))
        for place, names in sought.items():
            seen.searches.append(_searched("modules", place, " ".join(sorted(names))))
        return seen

    def _report_read(self, path: Path, read: _Read, seen: Seen) -> None:
        name, stamp = str(path), stamp_of(path)
        if path not in self._written:
            seen.files[name] = read.stamp
            if stamp != read.stamp or (read.digest and read.digest != _content(path)):
                seen.changed.append(name)
        elif read.as_log and self._written[path] and self._has_grown(path, read):
            seen.searches.append(_searched("start", path, str(_size(path))))
        elif _content(path) == read.digest or (read.digest is None and not _size(path)):
            seen.files[name] = stamp
        else:
            (seen.rewritten if read.digest else seen.created).append(name)

    def _has_grown(self, path: Path, read: _Read) -> bool:
        start = searches.answer("start", path, str(read.size))
        return _size(path) > self._sizes[path] and read.digest in (None, start)

    def _keep_content(self, path: Path) -> None:
        read = self._read[path]
        if read.digest is None and path.is_file():
            read.digest, read.size = _content(path), path.stat().st_size


def _searched(kind: str, place: Path, what: str) -> Search:
    return Search(kind, str(place), what, searches.answer(kind, place, what))


def _size(path: Path) -> int:
    return path.stat().st_size if path.is_file() else 0


def _content(path: Path) -> str | None:
    try:
        return hash_file(path)
    except OSError:
        return None
