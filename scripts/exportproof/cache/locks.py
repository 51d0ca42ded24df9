"""Locks that the kernel releases when their holder dies, so that a kill leaves none behind.

This is `flock` itself: importing filelock costs more than a cached step does.
"""

import fcntl
from pathlib import Path
from typing import IO

from exportproof.errors import ExportproofError


def locked(path: Path, wait: bool = True) -> IO[str]:
    """An open file that holds the lock until it is closed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    file = path.open("a")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except OSError:
        file.close()
        raise
    return file


def lock_results(results: Path) -> IO[str]:
    """Claim a results folder for one run."""
    try:
        return locked(results / ".store" / "run.lock", wait=False)
    except BlockingIOError:
        raise ExportproofError(
            f"Another run is already using {results}. Wait for it to end, or give this one "
            "a folder of its own with --directory."
        ) from None
    except OSError as error:
        raise ExportproofError(f"{results} cannot be written: {error.strerror}.") from None
