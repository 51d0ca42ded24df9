"""How much we agree to read: far above real use, and checked before the work is done."""

import stat
from pathlib import Path

from exportproof.errors import ExportproofError

MIB = 2**20

MAX_CASES = 100_000
MAX_COLUMNS = 1_000
MAX_NESTING = 64
MAX_TEXT_BYTES = 64 * MIB
MAX_SAMPLED_BYTES = 512 * MIB  # of a text file from which a sample is drawn
MAX_MEDIA_BYTES = 1024 * MIB  # an .npz is held to it unpacked, too
MAX_AUDIO_SECONDS = 3_600
MAX_AUDIO_SAMPLES = 400_000_000  # over all channels; an hour of 48 kHz stereo fits
MAX_PIXELS = 150_000_000
MAX_ARRAYS = 10_000

LFS_POINTER = b"version https://git-lfs"


def check_file(path: Path, limit: int, advice: str = "Use a smaller one.") -> None:
    """Refuse what is missing, empty, larger than `limit` bytes, or no real file."""
    try:
        status = path.stat()
        # Opening a pipe would wait for ever.
        if not stat.S_ISREG(status.st_mode):
            raise ExportproofError(f"{path} is not a regular file.")
        with path.open("rb") as file:
            start = file.read(len(LFS_POINTER))
    except OSError as error:
        raise unreadable(path, error) from error
    if start == LFS_POINTER:
        raise ExportproofError(f"{path} is a Git LFS pointer, not the file. Run `git lfs pull`.")
    if status.st_size == 0:
        raise ExportproofError(f"{path} is empty (0 bytes). Save or copy it again.")
    if status.st_size > limit:
        raise ExportproofError(
            f"{path} has {status.st_size:,} bytes, and the limit is {limit // MIB:,} MiB. " + advice
        )


def check_count(count: int, place: str) -> None:
    if count > MAX_CASES:
        raise ExportproofError(
            f"{place}: there are more cases than the limit of {MAX_CASES:,}. "
            "Set `sample` to check some of them, as in `sample: 200`."
        )


def unreadable(path: Path, error: OSError) -> ExportproofError:
    if isinstance(error, FileNotFoundError):
        return ExportproofError(f"{path} does not exist. Check the path.")
    return ExportproofError(f"{path} cannot be read: {error.strerror or error}.")
