"""Bundles: a .tar.gz whose bytes depend on the evidence alone, and the safe way to open one."""

import gzip
import os
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from exportproof.cache.claims import is_inside
from exportproof.cache.digests import hash_file
from exportproof.cache.placing import place
from exportproof.errors import ExportproofError
from exportproof.records.files import DRAFT

TOP = "exportproof-evidence"
MOST_MEMBERS = 1_000_000


def check_target(target: Path) -> None:
    """A bundle may take the place of an earlier one, and of nothing else."""
    if os.path.lexists(target) and (target.is_symlink() or not _is_bundle(target)):
        raise ExportproofError(
            f"{target} exists, and is no bundle that exportproof wrote. Name another with --output."
        )


def _is_bundle(path: Path) -> bool:
    """One that was packed again by hand has times, and may hold more than evidence."""
    if not path.is_file():
        return False
    try:
        with tarfile.open(path, "r|gz") as archive:
            first = archive.next()
    except (tarfile.TarError, zlib.error, EOFError, OSError):
        return False
    return bool(first and first.isfile() and first.name.startswith(f"{TOP}/") and not first.mtime)


def pack(members: Mapping[str, Path], target: Path, alone: Container[str]) -> None:
    """Equal files, such as the fixtures that artifacts share, are stored once.

    They are unpacked as hard links, so the members that must stand `alone` are stored in full.
    """
    draft = target.with_name(f"{DRAFT}-{os.getpid()}")
    stored: dict[str, str] = {}
    try:
        with (
            draft.open("wb") as file,
            gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0) as zipped,
            tarfile.open(fileobj=zipped, mode="w|", format=tarfile.PAX_FORMAT) as archive,
        ):
            for name, path in sorted(members.items()):
                entry = tarfile.TarInfo(f"{TOP}/{name}")  # no owner, and the time 0
                first = stored.setdefault(name if name in alone else hash_file(path), entry.name)
                if first == entry.name:
                    entry.size = path.stat().st_size
                    with path.open("rb") as content:
                        archive.addfile(entry, content)
                else:
                    entry.type, entry.linkname = tarfile.LNKTYPE, first
                    archive.addfile(entry)
        check_target(target)
        draft.replace(target)
    except OSError as error:
        raise ExportproofError(f"{target} cannot be written: {error.strerror}.") from None
    finally:
        with suppress(OSError):
            draft.unlink()


@contextmanager
def opened(path: Path) -> Iterator[Path]:
    """The results folder that a path stands for: itself, its results/, or a bundle's contents."""
    try:
        if path.is_dir():
            inner = [path / name for name in ("results", TOP) if (path / name).is_dir()]
            is_results = any((path / name).exists() for name in ("manifest.json", "summary.json"))
            yield inner[0] if inner and not is_results else path
        elif path.is_file():
            with tempfile.TemporaryDirectory(prefix="exportproof-") as folder:
                _unpack(path, Path(folder))
                yield Path(folder) / TOP
        else:
            raise ExportproofError(f"{path} does not exist. Name a results folder or a bundle.")
    except OSError as error:
        place = error.filename or path
        raise ExportproofError(f"{place} cannot be used: {error.strerror}.") from None


def _unpack(bundle: Path, folder: Path) -> None:
    """Only plain files are ever made, so no later member can be led out of the folder."""
    made: set[str] = set()
    try:
        with gzip.open(bundle) as zipped, tarfile.open(fileobj=zipped, mode="r|") as archive:
            for member in archive:
                if member.isdir():
                    continue
                if fault := _fault(member, made, folder):
                    raise ExportproofError(f"{bundle} is refused: {member.name!r} {fault}.")
                target = folder / member.name
                target.parent.mkdir(parents=True, exist_ok=True)
                if member.islnk():
                    place(folder / member.linkname, target)
                elif content := archive.extractfile(member):
                    with target.open("xb") as file:
                        shutil.copyfileobj(content, file)
                made.add(member.name)
            while zipped.read(1 << 20):
                pass  # gzip checks its checksum only at the very end
    except (tarfile.TarError, zlib.error, EOFError, OSError) as error:
        raise ExportproofError(f"{bundle} is no bundle, or is damaged: {error}.") from None
    if not made:
        raise ExportproofError(f"{bundle} is no bundle: it is empty.")


def _fault(member: tarfile.TarInfo, made: set[str], folder: Path) -> str | None:
    if not is_inside(member.name) or not member.name.startswith(f"{TOP}/"):
        return f"lies outside {TOP}/"
    if not (member.isfile() or (member.islnk() and member.linkname in made)):
        return "is no plain file"
    if member.name in made:
        return "is in it twice"
    if len(made) >= MOST_MEMBERS:
        return f"comes after {MOST_MEMBERS:,} others"
    if member.size > shutil.disk_usage(folder).free:
        return "is larger than the free space for temporary files (see TMPDIR)"
    return None
