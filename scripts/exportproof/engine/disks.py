"""A full disk. It ends the run, as every step after it would break too."""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from exportproof.cache.authors import hub_home
from exportproof.errors import ExportproofError

LEAST_BYTES = 64 * 1024


class FullDiskError(ExportproofError):
    """It names the fullest of the disks that a run writes to: errors seldom say which they met."""

    def __init__(self, results: Path):
        folders = [results, Path.cwd(), hub_home()]
        with suppress(OSError):
            folders.append(Path(tempfile.gettempdir()))
        disks: dict[int, Path] = {}
        for folder in folders:
            disks.setdefault(_nearest(folder).stat().st_dev, folder)
        super().__init__(
            f"The disk that holds {min(disks.values(), key=_free_bytes)} is full: free some space "
            "(`exportproof clean` removes old results) and run again."
        )


def is_full(folder: Path) -> bool:
    usage = shutil.disk_usage(_nearest(folder))
    return usage.total > 0 and usage.free < LEAST_BYTES  # some network disks give no figures


def _free_bytes(folder: Path) -> int:
    return shutil.disk_usage(_nearest(folder)).free


def _nearest(folder: Path) -> Path:
    return next(path for path in (folder, *folder.absolute().parents) if path.exists())
