"""How a stored file gets a second name: as a hard link, or as a copy where a link would not do."""

import fcntl
import os
import shutil
import sys
from pathlib import Path

from exportproof.records.files import drafted
from exportproof.records.provenance import Provenance
from exportproof.registry import format_of

FICLONE = 0x40049409  # Linux's ioctl; Python names it only from 3.12 on


def stands_alone(step: Provenance, name: str) -> bool:
    """Whether a file must have no second hard link: true of those that go with an artifact.

    A loader follows the artifact's reference to them, and ONNX's refuses a link as an attack.
    """
    is_companion = name != "artifact.json" and not any(map(format_of, name.split("/")))
    return step.step == "export" and is_companion


def place(source: Path, target: Path, alone: bool = False) -> None:
    """Give `target`, which does not exist, the bytes of `source`. A kill leaves all or none."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if alone or not _linked(source, target):
        with drafted(target) as draft:
            if not _cloned(source, draft):
                shutil.copyfile(source, draft)


def _linked(source: Path, target: Path) -> bool:
    try:
        os.link(source, target)
    except FileExistsError:
        raise
    except OSError:
        return False
    return True


def _cloned(source: Path, target: Path) -> bool:
    """A copy that shares its blocks, and so takes no room, on APFS, Btrfs and XFS."""
    if sys.platform == "darwin":
        import ctypes

        return bool(ctypes.CDLL(None).clonefile(bytes(source), bytes(target), 0) == 0)
    try:
        with source.open("rb") as original, target.open("wb") as clone:
            fcntl.ioctl(clone, FICLONE, original.fileno())
    except OSError:
        return False
    return True
