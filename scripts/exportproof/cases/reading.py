"""A user's file or folder as a list of cases.

An outline is read whenever the Snakefile is parsed, so this decodes no media, and imports a
format's library only for a file of that format.
"""

import copy
import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

from exportproof.cases import arrow, datasets, folders, sheets
from exportproof.cases.case import Case
from exportproof.cases.columns import (
    LISTED_FILE,
    METADATA,
    Columns,
    find_roles,
    no_such_column,
    refuse_segment,
)
from exportproof.cases.decoding import read_text
from exportproof.cases.embedded import Media
from exportproof.cases.entries import CaseEntry, excerpt, plain_key, to_case
from exportproof.cases.limits import (
    MAX_CASES,
    MAX_SAMPLED_BYTES,
    MAX_TEXT_BYTES,
    check_count,
    unreadable,
)
from exportproof.cases.objects import read_objects
from exportproof.cases.selection import EVERYTHING, Selection
from exportproof.cases.tables import is_table, read_table
from exportproof.errors import ExportproofError

Entries = Iterable[tuple[int, CaseEntry]]  # each with its number in the whole set, from 1
TextReader = Callable[[str, str, Selection], Iterator[CaseEntry]]

TABS_IN_LINES = (
    "Every line of the cases file has a tab, and each was read whole, as one text. If it is a "
    "table, give it a header such as text<TAB>label, or name its columns in `columns`."
)


def read_cases(path: Path, selection: Selection = EVERYTHING) -> list[Case]:
    """The cases at `path`, in order and each under a name of its own. There is at least one."""
    return list(iter_cases(path, selection, Media(unpacks=True)))


def iter_cases(path: Path, selection: Selection, media: Media) -> Iterator[Case]:
    try:
        path.stat()  # that it is missing matters more than its suffix
        entries = (_in_folder if path.is_dir() else _in_file)(path, selection, media)
        yield from _named(_cases(entries, dict(selection.columns), path))
    except OSError as error:
        raise unreadable(Path(error.filename or path), error) from error


def _read_lines(text: str, name: str, selection: Selection) -> Iterator[CaseEntry]:
    # Excel gives the suffix .txt to the tab-separated tables that it saves.
    if is_table(text, dict(selection.columns)):
        yield from read_table(text, name, selection)
        return
    has_plain_line = re.search(r"^[^\S\n]*+[^\t\n]++[^\S\n]*+$", text, re.MULTILINE)
    warnings = () if has_plain_line else (TABS_IN_LINES,)
    number, position = 1, 0
    for line in re.finditer(r"\S.*", text):
        number += text.count("\n", position, line.start())
        position = line.start()
        yield CaseEntry({"text": line[0].rstrip()}, f"{name}, line {number}", warnings)


READERS: dict[str, TextReader] = {
    ".csv": read_table,
    ".tsv": read_table,
    ".tab": read_table,
    ".jsonl": read_objects,
    ".ndjson": read_objects,
    ".json": read_objects,
    ".txt": _read_lines,
    ".text": _read_lines,
}
TABLES = (*READERS, *arrow.SUFFIXES, *sheets.SUFFIXES)


def _in_file(path: Path, selection: Selection, media: Media) -> Entries:
    suffix = path.suffix.lower()
    if suffix in sheets.SUFFIXES:
        return _drawn(sheets.read_sheet(path, selection), selection, path.parent)
    selection.refuse_split(path)
    if suffix in folders.KINDS:
        return [(1, folders.file_entry(path, path.parent))]
    if suffix in arrow.SUFFIXES:
        return arrow.read_shards([path], selection, media)
    if reader := READERS.get(Path(path.name.lower().removesuffix(".gz")).suffix):
        return _in_text(path, reader, selection)
    folders.refuse_unsupported(path)
    raise ExportproofError(
        f"{path} is no kind of file that cases are read from. Give a .csv, .tsv, .jsonl, .json, "
        ".txt, .xlsx or .parquet file, or audio, images or arrays. Unpack an archive, and save "
        "another spreadsheet as .xlsx or CSV."
    )


# The last sample of a text file, by all that decides it. To draw one takes a pass over every row.
_samples: dict[object, list[tuple[int, CaseEntry]]] = {}


def _in_text(path: Path, reader: TextReader, selection: Selection) -> Entries:
    text, warnings = read_text(path, MAX_SAMPLED_BYTES if selection.count else MAX_TEXT_BYTES)
    entries = reader(text, path.name, selection)
    if path.name in METADATA:
        entries = map(_with_listed_file, entries)
    if selection.count is None:
        return _drawn(entries, selection, path.parent, *warnings)
    key = (hashlib.sha256(text.encode()).digest(), path, selection, *warnings)
    if key not in _samples:
        _samples.clear()
        _samples[key] = list(_drawn(entries, selection, path.parent, *warnings))
    return copy.deepcopy(_samples[key])


def _with_listed_file(entry: CaseEntry) -> CaseEntry:
    key = next((key for key in entry.values if plain_key(key) == LISTED_FILE), None)
    if key is None or not isinstance(name := entry.values[key], str):
        return entry
    kind = folders.kind_of(name.strip())
    return replace(entry, roles={kind: key}) if kind else entry


def _in_folder(folder: Path, selection: Selection, media: Media) -> Entries:
    if (table := datasets.metadata_table(folder)) and (rows := _listed(table, selection, media)):
        return rows
    if not folders.holds_files(folder):
        if saved := datasets.saved_shards(folder):
            selection.refuse_split(folder)
            return arrow.read_shards(saved[0], selection, media, saved[1])
        if names := datasets.split_folders(folder):
            split = folder / selection.split_among(names, folder)
            return _in_folder(split, replace(selection, split=None), media)
        classes, splits = folders.class_folders(folder), datasets.shards_by_split(folder)
        if classes and splits:
            raise ExportproofError(
                f"{folder} holds both media, in {classes[0].name}, and Parquet or Arrow files. "
                "Give `cases` the folder or the file that you mean."
            )
        if classes:
            selection.refuse_split(folder)
            return _drawn(folders.read_classes(folder, classes, TABLES), selection, folder)
        if splits:
            shards = splits[selection.split_among(splits, folder)]
            return arrow.read_shards(datasets.whole(shards), selection, media)
    selection.refuse_split(folder)
    return _drawn(folders.read_folder(folder, TABLES), selection, folder)


def _listed(table: Path, selection: Selection, media: Media) -> Entries:
    """A folder's cases, if its table lists any, with a warning of the files that it does not."""
    entries = list(islice(_in_file(table, selection, media), MAX_CASES + 1))
    names = [entry.values[key] for _, entry in entries for key in entry.roles.values()]
    if not names:
        return []
    is_sample = len(entries) == selection.count  # which has its own warning
    warnings = () if is_sample else folders.unlisted(table, names)
    return [(n, replace(entry, warnings=entry.warnings + warnings)) for n, entry in entries]


def _drawn(
    entries: Iterable[CaseEntry], selection: Selection, folder: Path, *warnings: str
) -> Entries:
    drawn, left_out = selection.draw(entries)
    for number, entry in drawn:
        said = warnings + entry.warnings + left_out
        yield number, CaseEntry(entry.values, entry.origin, said, entry.roles, folder)


def _cases(entries: Entries, columns: Columns, path: Path) -> Iterator[tuple[int, Case]]:
    entry, layout = None, None
    filled: set[str] = set()
    for number, entry in entries:
        # Roles follow from the keys and the types of their values, which most rows share.
        if (own := [*entry.values, *map(type, entry.values.values()), entry.roles]) != layout:
            layout, roles = own, find_roles(entry, columns)
            filled.update(roles)
        refuse_segment(entry, roles, columns)
        yield number, to_case(entry, roles)
    if entry is None:
        raise ExportproofError(f"{path} has no cases. Add at least one.")
    for role, column in columns.items():
        if column and role not in filled:
            raise no_such_column(path.name, role, column, list(entry.values))


def _named(cases: Iterable[tuple[int, Case]]) -> Iterator[Case]:
    """The cases, each named. Only earlier ones affect a name, so adding a case renames none."""
    origins: dict[str, str] = {}
    uses: Counter[str] = Counter()
    for number, case in cases:
        check_count(len(origins) + 1, case.origin)
        if case.name in origins:
            raise ExportproofError(
                f'{case.origin}: the name "{excerpt(case.name)}" is given twice; the first is at '
                f"{origins[case.name]}. Give each case its own name, or set "
                "`columns: {name: null}`."
            )
        default = folders.stem(case.files[0]) if case.files else f"case-{number}"
        name = case.name or default
        while name in origins:
            uses[default] += 1
            name = f"{default}-{uses[default] + 1}"
        origins[name] = case.origin
        yield replace(case, name=name)
