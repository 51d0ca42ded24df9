"""Audio, image and .npz files as cases, alone or by the folder."""

import os
import re
import unicodedata
from collections.abc import Container, Iterator
from dataclasses import replace
from pathlib import Path

from exportproof.cases.case import Case
from exportproof.cases.entries import quoted
from exportproof.cases.limits import check_count
from exportproof.errors import ExportproofError


def _by_suffix(**suffixes: str) -> dict[str, str]:
    return {f".{suffix}": kind for kind, listed in suffixes.items() for suffix in listed.split()}


KINDS = _by_suffix(
    audio="wav wave flac ogg oga opus mp3 aif aiff aifc au caf w64 rf64 sph",
    image="png jpg jpeg jpe jfif webp bmp gif tif tiff avif ppm pgm pbm",
    tensors="npz",
)
# Surely meant as cases, so passing over them as stray files would lose some.
UNSUPPORTED = _by_suffix(
    audio="m4a aac wma amr ac3 ape mka webm mp4 mov 3gp pcm raw",
    image="heic heif jxl jp2 svg psd dng cr2 nef arw exr tga dcm",
    tensors="npy pt pth pkl pickle safetensors h5 hdf5 mat pb",
)
CONVERSIONS = {
    "audio": "Convert it to WAV or FLAC",
    "image": "Convert it to PNG or JPEG",
    "tensors": "Save its arrays by name with numpy.savez",
}
MEDIA_SIGNATURE = re.compile(rb"RIFF|fLaC|OggS|ID3[\x02-\x04]|\x89PNG|\xff\xd8\xff")
SYSTEM_FOLDERS = {"__macosx", "__pycache__", "@eadir", "$recycle.bin"}
PAPERWORK = ("readme", "licen", "copying", "credit", "notice")


def read_folder(folder: Path, table_suffixes: Container[str]) -> Iterator[Case]:
    """A case for each media file. Texts and tables beside them are not read, and get a warning."""
    files: list[Path] = []
    others: list[Path] = []
    for path in folder.iterdir():
        if not _is_visible(path.name):
            continue
        if path.is_dir():
            _refuse_nested_cases(path, folder)
        elif path.suffix.lower() in KINDS:
            files.append(path)
            check_count(len(files), str(folder))
        else:
            refuse_unsupported(path)
            others.append(path)
    if not files:
        raise ExportproofError(
            f"{folder} has no cases: it holds no audio, image or .npz files. For texts, give the "
            "path of one .csv, .tsv, .jsonl, .json or .txt file."
        )
    files.sort(key=lambda path: (_composed(path.name), path.name))
    warnings = _passed_over(others, files, table_suffixes)
    for path in files:
        if KINDS[path.suffix.lower()] != KINDS[files[0].suffix.lower()]:
            raise ExportproofError(
                f"{folder} mixes kinds of case, such as {files[0].name} and {path.name}. "
                "Keep one kind in the folder, or list the files in a table."
            )
        yield replace(file_case(path), warnings=warnings)


def _passed_over(
    others: list[Path], files: list[Path], table_suffixes: Container[str]
) -> tuple[str, ...]:
    stems = {path.stem for path in files}
    names = sorted(
        _composed(path.name)
        for path in others
        if path.stem in stems
        or (path.suffix.lower() in table_suffixes and not path.name.lower().startswith(PAPERWORK))
    )
    warning = (
        f"The cases folder also holds {quoted(names)}, which was not read. To use its texts or "
        "labels, give `cases` a table with a row for each file. If not, move it."
    )
    return (warning,) if names else ()


def file_case(path: Path) -> Case:
    """The unnamed case of a file whose suffix is in KINDS."""
    if not path.is_file():
        raise ExportproofError(
            f"{path} is a broken link, or no regular file. Restore or remove it."
        )
    kind = KINDS[path.suffix.lower()]
    return Case(
        name="",
        audio=path if kind == "audio" else None,
        image=path if kind == "image" else None,
        tensors=path if kind == "tensors" else None,
        origin=_composed(path.name),
    )


def stem(path: Path) -> str:
    return _composed(path.stem)


def refuse_unsupported(path: Path) -> None:
    """Raise if a file whose suffix is not in KINDS looks like a case all the same."""
    if kind := UNSUPPORTED.get(path.suffix.lower()):
        raise ExportproofError(
            f"{path}: {path.suffix} files cannot be read as cases. {CONVERSIONS[kind]}, or move it."
        )
    if path.is_file():
        with path.open("rb") as file:
            if MEDIA_SIGNATURE.match(file.read(4)):
                raise ExportproofError(
                    f"{path} holds audio or an image, but its suffix does not say so. "
                    "Rename or move it."
                )


def _refuse_nested_cases(subfolder: Path, folder: Path) -> None:
    for parent, folders, names in os.walk(subfolder):
        folders[:] = sorted(filter(_is_visible, folders))
        for path in (Path(parent, name) for name in sorted(filter(_is_visible, names))):
            if path.suffix.lower() in KINDS or path.suffix.lower() in UNSUPPORTED:
                raise ExportproofError(
                    f"{folder}: {path.relative_to(folder)} is in a subfolder, and those are not "
                    "read. Move the files up or away, or list them in a table."
                )


def _is_visible(name: str) -> bool:
    return not name.startswith((".", "~$")) and name.lower() not in SYSTEM_FOLDERS


def _composed(name: str) -> str:
    """The same text on every system, though macOS decomposes accents and Linux takes any bytes."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode("utf-8", "replace"))
