"""An audio file as the samples that a model takes."""

import re
from pathlib import Path
from typing import BinaryIO

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from exportproof.cases.folders import refuse_format
from exportproof.cases.limits import (
    MAX_AUDIO_SAMPLES,
    MAX_AUDIO_SECONDS,
    MAX_MEDIA_BYTES,
    check_file,
    unreadable,
)
from exportproof.errors import ExportproofError

# libsndfile reads what is left of a truncated file, and only its log tells.
SHORT_CHUNK = re.compile(r"^\s*(?:data|SSND|Data Size)\s*: (\d+) \(should be (\d+)\)", re.MULTILINE)
UNFINISHED_OGG = re.compile(r"lacks an end-of-stream bit|Junk after the last page", re.IGNORECASE)
# A program that writes to a pipe cannot go back to fill in the size, and leaves one above this.
PLACEHOLDER_SIZE = 0x7F000000
UNKNOWN_FRAMES = 2**63 - 1
MP3_START = re.compile(rb"(?:TAG.{125})?(?:\xff[\xe0-\xff]|ID3)", re.DOTALL)
MP3_SLACK_BYTES = 1_600  # the largest frame and a closing tag


def read_audio(path: Path, rate: int) -> NDArray[np.float32]:
    """The mean of the file's channels, at `rate` samples a second, with full scale at 1."""
    check_file(path, MAX_MEDIA_BYTES)
    try:
        # Given a file and no name, libsndfile goes by the contents and never by the suffix.
        with (
            path.open("rb", buffering=0) as raw,
            soundfile.SoundFile(raw.fileno(), closefd=False) as file,
        ):
            channels, recorded_rate = _read_whole(file, raw, path), file.samplerate
    except soundfile.LibsndfileError as error:
        refuse_format(path)
        raise ExportproofError(
            f"{path} is damaged, or is not WAV, FLAC, OGG or MP3 audio "
            f"({error.error_string.rstrip('.')}). Copy it again, or convert it to WAV."
        ) from error
    except OSError as error:
        raise unreadable(path, error) from error

    if not np.isfinite(channels).all():
        raise ExportproofError(f"{path} has samples that are NaN or infinite. Export it again.")
    samples = channels.mean(axis=1, dtype=np.float64).astype(np.float32)
    # Every port agrees about silence, so such a case would pass and show nothing.
    if np.abs(samples).max() < 1e-3 * np.abs(channels).max():
        raise ExportproofError(
            f"{path}: its channels cancel to silence when mixed. Save one of them as a mono file."
        )
    if recorded_rate != rate:
        samples = soxr.resample(samples, recorded_rate, rate)
    if not samples.size:
        raise ExportproofError(f"{path} is shorter than one sample at {rate:,} Hz. Remove it.")
    return samples


def _read_whole(file: soundfile.SoundFile, raw: BinaryIO, path: Path) -> NDArray[np.float32]:
    _check_declared_length(file, path)
    channels: NDArray[np.float32] = file.read(dtype="float32", always_2d=True)
    length_is_exact = True
    if file.format == "MP3":
        # libsndfile stops at the length in the first frame, or at its own guess if none is there.
        unread = raw.read(MP3_SLACK_BYTES)
        if len(unread) == MP3_SLACK_BYTES and MP3_START.match(unread):
            raise _unstated_length(path)
        length_is_exact = _has_length_tag(raw)
    if length_is_exact and len(channels) < file.frames:
        raise _truncated(path)
    if not channels.size:
        raise ExportproofError(f"{path} holds no samples. Replace or remove it.")
    return channels


def _check_declared_length(file: soundfile.SoundFile, path: Path) -> None:
    sizes = SHORT_CHUNK.findall(file.extra_info)
    if any(int(present) < int(declared) < PLACEHOLDER_SIZE for declared, present in sizes):
        raise _truncated(path)
    if UNFINISHED_OGG.search(file.extra_info):
        raise ExportproofError(
            f"{path} is truncated, or is several streams joined. Copy it again, or convert it."
        )
    if file.frames == UNKNOWN_FRAMES:
        raise _unstated_length(path)
    if file.frames > min(MAX_AUDIO_SECONDS * file.samplerate, MAX_AUDIO_SAMPLES // file.channels):
        raise ExportproofError(
            f"{path} declares {file.frames / file.samplerate:,.0f} s of audio; the limit is "
            f"{MAX_AUDIO_SECONDS:,} s and {MAX_AUDIO_SAMPLES:,} samples. Cut it into clips."
        )


def _has_length_tag(mp3: BinaryIO) -> bool:
    mp3.seek(0)
    id3 = mp3.read(10)
    skipped = sum(byte << 7 * place for place, byte in enumerate(reversed(id3[6:])))
    mp3.seek(len(id3) + skipped if id3.startswith(b"ID3") else 0)
    return bool(re.search(rb"Xing|Info", mp3.read(64)))


def _truncated(path: Path) -> ExportproofError:
    return ExportproofError(f"{path} is truncated: it ends before its audio. Copy it again.")


def _unstated_length(path: Path) -> ExportproofError:
    return ExportproofError(
        f"{path} does not state its length, or states too little, so it cannot be read whole. "
        "It may have been streamed or joined. Convert it to WAV."
    )
