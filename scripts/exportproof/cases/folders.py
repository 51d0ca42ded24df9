"""Files of audio, images and arrays as cases: alone, by the folder, or in a folder a class."""

import os
import re
import unicodedata
from collections.abc import Container, Iterable, Iterator
from dataclasses import replace
from pathlib import Path, PurePath

from exportproof.cases.entries import CaseEntry, quoted
from exportproof.errors import ExportproofError


def _by_suffix(**suffixes: str) -> dict[str, str]:
    return {f".{suffix}": kind for kind, listed in suffixes.items() for suffix in listed.split()}


KINDS = _by_suffix(
    audio="wav wave flac ogg oga opus mp3 aif aiff aifc au caf w64 rf64 sph",
    image="png jpg jpeg jpe jfif webp bmp gif tif tiff avif ppm pgm pbm",
    tensors="npz npy safetensors",
)
# Surely meant as cases, so passing over them as stray files would lose some.
UNSUPPORTED = _by_suffix(
    audio="m4a aac wma amr ac3 ape mka webm mp4 mov 3gp pcm raw",
    image="heic heif jxl jp2 svg psd dng cr2 nef arw exr tga dcm",
    tensors="pt pth pkl pickle h5 hdf5 mat pb",
)
CAUSES = {
    "audio": "as libsndfile does not decode them",
    "image": "as no decoder for them is included",
    "tensors": "as nothing is unpickled, and other containers do not say which arrays are inputs",
}
CONVERSIONS = {
    "audio": "Convert it to WAV or FLAC (ffmpeg -i FILE out.flac)",
    "image": "Convert it to PNG or JPEG",
    "tensors": "Save its arrays by name with numpy.savez",
}
MEDIA_SIGNATURE = re.compile(rb"RIFF|fLaC|OggS|ID3[\x02-\x04]|\x89PNG|\xff\xd8\xff")
SYSTEM_FOLDERS = {"__macosx", "__pycache__", "@eadir", "$recycle.bin"}
PAPERWORK = ("readme", "licen", "copying", "credit", "notice")


def read_folder(folder: Path, table_suffixes: Container[str] = ()) -> Iterator[CaseEntry]:
    """An entry for each media file. Texts and tables beside them only get a warning."""
    return _entries(folder, [folder], table_suffixes)


def read_classes(
    folder: Path, classes: list[Path], table_suffixes: Container[str]
) -> Iterator[CaseEntry]:
    """An entry for each file in the folders of the classes, labelled with its folder's name."""
    # A lone subfolder is more often "clips" or "images" than a class.
    lone = (
        f'The cases are all in the one subfolder "{_composed(classes[0].name)}", whose name was '
        "not taken for their label. Give `cases` that folder, or a table with labels."
    )
    for entry in _entries(folder, classes, table_suffixes):
        if len(classes) == 1:
            yield replace(entry, warnings=(*entry.warnings, lone))
        else:
            (path,) = entry.values.values()
            yield replace(entry, values={**entry.values, "label": _composed(path.parent.name)})


def _entries(root: Path, places: list[Path], table_suffixes: Container[str]) -> Iterator[CaseEntry]:
    files: list[Path] = []
    others: list[Path] = []
    for place in dict.fromkeys([root, *places]):
        for path in _listing(place):
            if not path.is_dir():
                (files if path.suffix.lower() in KINDS else others).append(path)
            elif path not in places:
                _refuse_nested_cases(path, root)
    for path in others:
        refuse_unsupported(path)
    if not files:
        raise ExportproofError(
            f"{root} has no cases: it holds no audio, images, arrays or Parquet files. For texts, "
            "give the path of one .csv, .tsv, .jsonl, .json, .txt or .xlsx file."
        )
    warnings = _passed_over(others, files, table_suffixes)
    for path in files:
        if _family(path) != _family(files[0]):
            raise ExportproofError(
                f"{root} mixes kinds of case, such as {files[0].name} and {path.name}. "
                "Keep one kind in the folder, or list the files in a table."
            )
        yield replace(file_entry(path, root), warnings=warnings)


def _family(path: Path) -> str:
    """Arrays go by their format: a .safetensors file among others is more likely a model."""
    suffix = path.suffix.lower()
    return suffix if KINDS[suffix] == "tensors" else KINDS[suffix]


def unlisted(table: Path, listed: Iterable[str]) -> tuple[str, ...]:
    """A warning of the media under a table's folder that are not among the paths that it lists."""
    folder = table.parent
    known = {_composed(os.path.normpath(folder / n.strip().replace("\\", "/"))) for n in listed}
    names = [
        _composed(path.relative_to(folder).as_posix())
        for path in files_under(folder)
        if kind_of(path.name) and _composed(os.path.normpath(path)) not in known
    ]
    warning = (
        f"The cases folder also holds {quoted(names)}, which {table.name} does not list, and "
        "which was not checked. Add a row for each file, or move it."
    )
    return (warning,) if names else ()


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


def file_entry(path: Path, folder: Path) -> CaseEntry:
    """The entry of a file whose suffix is in KINDS."""
    if not path.is_file():
        raise ExportproofError(
            f"{path} is a broken link, or no regular file. Restore or remove it."
        )
    kind = KINDS[path.suffix.lower()]
    origin = path.name if path.parent == folder else f"{path.parent.name}/{path.name}"
    return CaseEntry({kind: path}, _composed(origin), roles={kind: kind})


def kind_of(name: str) -> str | None:
    """What a file holds by its suffix, whether or not it can be read."""
    suffix = PurePath(name).suffix.lower()
    return KINDS.get(suffix) or UNSUPPORTED.get(suffix)


def holds_files(folder: Path) -> bool:
    """Whether there are cases in the folder itself."""
    return any(path.suffix.lower() in KINDS and _is_visible(path.name) for path in folder.iterdir())


def subfolders(folder: Path) -> list[Path]:
    return [path for path in _listing(folder) if path.is_dir()]


def class_folders(folder: Path) -> list[Path]:
    """The subfolders with cases somewhere in them."""
    return [sub for sub in subfolders(folder) if any(kind_of(f.name) for f in files_under(sub))]


def files_under(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(filter(_is_visible, folders))
        yield from (Path(parent, name) for name in sorted(filter(_is_visible, names)))


def stem(path: Path) -> str:
    return _composed(path.stem)


def refuse_format(path: Path) -> None:
    """Raise if the suffix is that of a format that is known, and is not read."""
    if kind := UNSUPPORTED.get(path.suffix.lower()):
        raise ExportproofError(
            f"{path}: {path.suffix} files cannot be read as cases, {CAUSES[kind]}. "
            f"{CONVERSIONS[kind]}, or move it."
        )


def refuse_unsupported(path: Path) -> None:
    """Raise if a file whose suffix is not in KINDS looks like a case all the same."""
    refuse_format(path)
    if path.is_file():
        with path.open("rb") as file:
            if MEDIA_SIGNATURE.match(file.read(4)):
                raise ExportproofError(
                    f"{path} holds audio or an image, but its suffix does not say so. "
                    "Rename or move it."
                )


def _refuse_nested_cases(subfolder: Path, folder: Path) -> None:
    if path := next((path for path in files_under(subfolder) if kind_of(path.name)), None):
        raise ExportproofError(
            f"{folder}: {path.relative_to(folder)} is in a subfolder that is not read. Keep the "
            "files all in the folder itself or all in one subfolder for each class, or list them "
            "in a metadata.csv with a column file_name."
        )


def _listing(folder: Path) -> list[Path]:
    visible = (path for path in folder.iterdir() if _is_visible(path.name))
    return sorted(visible, key=lambda path: (_composed(path.name), path.name))


def _is_visible(name: str) -> bool:
    return not name.startswith((".", "~$")) and name.lower() not in SYSTEM_FOLDERS


def _composed(name: str) -> str:
    """The same text on every system, though macOS decomposes accents and Linux takes any bytes."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode("utf-8", "replace"))
