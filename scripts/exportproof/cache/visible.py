"""The folders that the user sees, and may put files in. Only what is still ours is ever removed.

A folder's step.json is written before its files and removed after them, so a kill at any moment
leaves nothing of ours that the next run would take for someone else's.
"""

import itertools
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path, PurePosixPath

from exportproof.cache.claims import claims, intruders, is_placeholder, occupant, record_in
from exportproof.cache.digests import Digests
from exportproof.cache.placing import place, stands_alone
from exportproof.records import files
from exportproof.records.provenance import FILE, Provenance

SET_ASIDE = "set-aside"
DIRECTORY_STAMP = ".snakemake_timestamp"  # in a package that was asked for by its path
OUTCOME = "summary.json"  # the first to go and the last to come: no kill leaves a pass half shown


class Visible:
    def __init__(self, results: Path, digests: Digests):
        self._results, self._digests = results, digests

    def holds(self, folder: Path, step: Provenance) -> bool:
        """Whether a folder has a step's files, fit to be loaded. Others may lie beside them."""
        return (
            record_in(folder) == step
            and self._digests.files(folder, step.files) == step.files
            and all((folder / n).stat().st_nlink == 1 for n in step.files if stands_alone(step, n))
            and not intruders(folder, step)
        )

    def is_ours(self, folder: Path, name: str, digest: str) -> bool:
        """A link, and what it leads to, is the user's even where it has our bytes."""
        path = folder / name
        plain = occupant(folder, name) == name and path.is_file() and not path.is_symlink()
        return plain and self._digests.file(path) == digest

    def fill(self, folder: Path, step: Provenance, source: Path) -> None:
        """Put a step's files from `source` in place of what we showed in a folder."""
        self.withdraw(folder)
        self._claim(folder, step)
        for name in sorted(step.files, key=lambda name: name == OUTCOME):
            place(source / name, folder / name, stands_alone(step, name))
            os.utime(folder / name)  # or a rule that takes it would not see an old result come back
            self._digests.vouch(source / name, step.files[name])
            self._digests.vouch(folder / name, step.files[name])

    def withdraw(self, folder: Path) -> None:
        """Take our files out of a folder. One that has changed may be the user's work."""
        claimed = claims(folder)
        for name in sorted(claimed, key=lambda name: name != OUTCOME):
            if self.is_ours(folder, name, claimed[name]):
                (folder / name).unlink()
            else:
                self._vacate(folder, name)
            for leftover in (files.DRAFT, DIRECTORY_STAMP):
                (folder / name).with_name(leftover).unlink(missing_ok=True)
            remove_empty_parents(folder, name)

    def move(self, source: Path, target: Path) -> None:
        """Move a step's files and their record. Called again after a kill, it moves the rest."""
        if (step := record_in(source)) is None:
            return
        if record_in(target) != step:
            self.withdraw(target)
            self._claim(target, step)
        for name, digest in step.files.items():
            if self.is_ours(source, name, digest) and not occupant(target, name):
                place(source / name, target / name)
        self.withdraw(source)

    def mend(self, folder: Path, step: Provenance) -> None:
        """Write a lost or damaged step.json again, or its files would pass for the user's."""
        if record_in(folder) is None and any(self.is_ours(folder, *f) for f in step.files.items()):
            self._vacate(folder, FILE)
            files.replace(folder / FILE, files.encode(step))

    def _claim(self, folder: Path, step: Provenance) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for name in (*step.files, FILE):
            self._vacate(folder, name)
        for name in intruders(folder, step):
            self._set_aside(folder / name, "would be loaded with the files around it")
        files.replace(folder / FILE, files.encode(step))

    def _vacate(self, folder: Path, name: str) -> None:
        if name == FILE and is_placeholder(folder / name):
            (folder / name).unlink()
        elif found := occupant(folder, name):
            self._set_aside(folder / found, "is not what exportproof wrote there")

    def _set_aside(self, path: Path, reason: str) -> None:
        name = path.relative_to(self._results).as_posix()
        places = (f"{SET_ASIDE}-{number}/{name}" for number in itertools.count(1))
        free = self._results / next(p for p in places if not occupant(self._results, p))
        free.parent.mkdir(parents=True, exist_ok=True)
        if path.is_symlink():  # a relative one would lead elsewhere from its new place
            free.symlink_to(path.parent.absolute() / path.readlink())
            path.unlink()
        else:
            shutil.move(path, free)
        print(f"{path} {reason}. It is kept as {free}.", file=sys.stderr)


def remove_empty_parents(folder: Path, name: str) -> None:
    """The folders on the way from `folder` to `name`, as far as they hold nothing."""
    with suppress(OSError):
        for parent in PurePosixPath(name).parents[:-1]:
            if os.path.lexists(folder / parent):
                (folder / parent).rmdir()
