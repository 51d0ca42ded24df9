"""Files of ours that have the same bytes become hard links of one file, as a copy undoes that."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from exportproof.cache.claims import occupant, record_in
from exportproof.cache.digests import hash_file
from exportproof.cache.placing import stands_alone
from exportproof.cache.store import Store
from exportproof.housekeeping import layout
from exportproof.housekeeping.retiring import PLACES, RETIRED
from exportproof.records.provenance import FILE, Provenance

# An edit in place reaches every link. So steps share only large files, which nobody edits by hand.
SHARED_BYTES = 1_000_000


@dataclass(frozen=True)
class File:
    path: Path
    status: os.stat_result  # from before its bytes were read
    is_visible: bool

    def is_unchanged(self) -> bool:
        """Not by the change time, which moves whenever another link comes or goes."""
        now, then = self.path.lstat(), self.status
        same_times = now.st_mtime_ns == then.st_mtime_ns
        return os.path.samestat(now, then) and now.st_size == then.st_size and same_times


def duplicates(store: Store, unused: Collection[Path]) -> list[tuple[File, File]]:
    """Pairs of a file to keep and a copy of it. Both have the digest that their records list."""
    groups: dict[tuple[object, ...], list[File]] = defaultdict(list)
    for folder, step, is_visible in _folders(store, unused):
        for name, digest in step.files.items():
            path = folder / name
            inside = path.relative_to(store.results).as_posix()
            is_plain = occupant(store.results, inside) == inside and not path.is_symlink()
            if is_plain and path.is_file() and not (is_visible and stands_alone(step, name)):
                status = path.lstat()
                # What only one host can make again is never put at risk by another step's file.
                is_shared = status.st_size >= SHARED_BYTES and step.host is None
                access = (status.st_dev, status.st_mode, status.st_uid, status.st_gid)
                group = (digest, access, None if is_shared else (step.key, step.digest, name))
                groups[group].append(File(path, status, is_visible))
    return [pair for (digest, *_), files in groups.items() for pair in _pairs(files, digest)]


def link(store: Store, kept: File, copy: File) -> bool:
    """Replace `copy` in one rename, unless either has changed or the file system has no links."""
    draft = store.scratch("linking") / "link"
    try:
        os.link(kept.path, draft)
        if is_safe := kept.is_unchanged() and copy.is_unchanged():
            draft.replace(copy.path)
        return is_safe
    except OSError:
        return False
    finally:
        draft.unlink(missing_ok=True)
        draft.parent.rmdir()


def _pairs(files: list[File], digest: object) -> list[tuple[File, File]]:
    inodes = {file.status.st_ino: file.path for file in files}
    if len(inodes) < 2:
        return []
    intact = set()
    for inode, path in inodes.items():
        with suppress(OSError):
            intact |= {inode} if hash_file(path) == digest else set()
    files = [file for file in files if file.status.st_ino in intact]
    # The user's own rules go by a visible file's time, which must never be set back.
    files.sort(key=lambda file: (file.is_visible, file.status.st_mtime_ns), reverse=True)
    return [(files[0], file) for file in files if file.status.st_ino != files[0].status.st_ino]


def _folders(store: Store, unused: Collection[Path]) -> Iterator[tuple[Path, Provenance, bool]]:
    """With their records, and whether they are visible or may be again.

    The user's own copy of a folder has a sound record too, but is in no place that a run has used.
    """
    results = store.results
    receipts = (file.relative_to(store.receipts) for file in store.receipts.rglob("*.json"))
    shown = {r.folder for name in receipts if (r := store.receipt(str(name.with_suffix(""))))}
    listed = results / PLACES
    places = set(listed.read_text(errors="replace").splitlines() if listed.exists() else ())
    for record in sorted(results.rglob(FILE)):
        folder = record.parent
        if folder in unused or (step := record_in(folder)) is None:
            continue
        name = folder.relative_to(results).as_posix()
        is_in_place = layout.on_any_host(name) in places and step.host in (None, *name.split("/"))
        if folder == store.entry(step.key):
            yield folder, step, False
        elif name in shown or is_in_place or name.startswith(f"{RETIRED}/"):
            yield folder, step, True
