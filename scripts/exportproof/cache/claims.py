"""Which files in a folder of results are ours: those that its record lists, with those bytes."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

from exportproof.cache.digests import digest_of, hash_file
from exportproof.cache.origins import result_digest
from exportproof.errors import ExportproofError
from exportproof.records import files
from exportproof.records.kinds import holds_weights
from exportproof.records.manifest import FILE as MANIFEST
from exportproof.records.manifest import NO_WEIGHTS, Manifest
from exportproof.records.provenance import FILE, Provenance


def is_inside(name: str) -> bool:
    """Whether a name from someone else's file stays under the folder that it is joined to."""
    return not ({"", ".", ".."} & set(name.split("/")) or "\0" in name)


def seal_of(fields: Mapping[str, object]) -> str:
    """A manifest's seal. It is of the fields as written, so it holds when a version adds one."""
    return digest_of({name: value for name, value in fields.items() if name != "seal"})


def record_in(folder: Path) -> Provenance | None:
    """The folder's step.json, unless it is missing, damaged or someone else's."""
    try:
        step = files.read(folder / FILE, Provenance)
    except (ExportproofError, OSError):
        return None
    sound = step.digest == result_digest(step.files, step.error) and all(map(is_inside, step.files))
    return step if sound else None


def is_placeholder(record: Path) -> bool:
    """Whether a step.json is empty, as where a cluster's node of another kind did the step."""
    return record.is_file() and not record.stat().st_size


def manifest_in(folder: Path) -> Manifest | None:
    """The folder's manifest.json, unless it is missing, damaged or someone else's."""
    try:
        manifest = files.read(folder / MANIFEST, Manifest)
    except (ExportproofError, OSError):
        return None
    sealed = manifest.seal == seal_of(files.read(folder / MANIFEST, dict))
    return manifest if sealed and all(map(is_inside, (*manifest.files, *manifest.steps))) else None


def claims(folder: Path) -> dict[str, str]:
    """The SHA-256 of each file that we have put in a folder. The record of them comes last.

    An unpacked bundle and merged results have a manifest, and no step.json beside it.
    """
    if step := record_in(folder):
        return {**step.files, FILE: hash_file(folder / FILE)}
    if manifest := manifest_in(folder):
        empty = hashlib.sha256().hexdigest()
        return {**manifest.files, NO_WEIGHTS: empty, MANIFEST: hash_file(folder / MANIFEST)}
    return {}


def occupant(folder: Path, name: str) -> str | None:
    """What holds the place of a file: something of its name, or a file or link on the way there."""
    parts = PurePosixPath(name).parts
    for depth in range(1, len(parts) + 1):
        path = folder.joinpath(*parts[:depth])
        if not os.path.lexists(path):
            break
        if depth == len(parts) or path.is_symlink() or not path.is_dir():
            return "/".join(parts[:depth])
    return None


def intruders(folder: Path, step: Provenance) -> list[str]:
    """Others' files that would be loaded with the step's own, though no key covers them."""
    if not holds_weights(step.step):
        return []
    tops = sorted({name.partition("/")[0] for name in step.files if "/" in name})
    inside = (top for top in tops if not (folder / top).is_symlink())
    found = (f"{top}/{name}" for top in inside for name in contents(folder / top))
    return [name for name in found if name not in step.files]


def contents(folder: Path) -> Iterator[str]:
    """The files and links under a folder, less hidden ones. No link is followed."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__pycache__")))
        links = (name for name in folders if Path(parent, name).is_symlink())
        prefix = Path(parent).relative_to(folder)
        yield from ((prefix / n).as_posix() for n in sorted((*names, *links)) if n[0] != ".")
