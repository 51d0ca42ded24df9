"""A user's file or folder as a list of cases.

This runs whenever the Snakefile is parsed, so it imports no array library and decodes no media.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from exportproof.cases import folders
from exportproof.cases.case import Case
from exportproof.cases.decoding import read_text
from exportproof.cases.entries import CaseEntry, excerpt, to_case
from exportproof.cases.limits import check_count, unreadable
from exportproof.cases.objects import read_objects
from exportproof.cases.tables import find_header, read_table
from exportproof.errors import ExportproofError


def read_cases(path: Path) -> list[Case]:
    """Every case at `path`, in order and under a name of its own. There is at least one."""
    try:
        cases = list(_named(_unnamed_cases(path)))
    except OSError as error:
        raise unreadable(Path(error.filename or path), error) from error
    if not cases:
        raise ExportproofError(f"{path} has no cases. Add at least one.")
    return cases


def _read_lines(text: str, name: str) -> Iterator[CaseEntry]:
    # Excel gives the suffix .txt to the tab-separated tables that it saves.
    header = find_header(text)
    if header and header.known > 1 and (header.delimiter == "\t" or header.line == 1):
        yield from read_table(text, name)
        return
    number, position = 1, 0
    for line in re.finditer(r"\S.*", text):
        number += text.count("\n", position, line.start())
        position = line.start()
        yield CaseEntry({"text": line[0].rstrip()}, f"{name}, line {number}")


READERS: dict[str, Callable[[str, str], Iterator[CaseEntry]]] = {
    ".csv": read_table,
    ".tsv": read_table,
    ".tab": read_table,
    ".jsonl": read_objects,
    ".ndjson": read_objects,
    ".json": read_objects,
    ".txt": _read_lines,
    ".text": _read_lines,
}


def _unnamed_cases(path: Path) -> Iterable[Case]:
    path.stat()  # that it is missing matters more than its suffix
    suffix = path.suffix.lower()
    if path.is_dir():
        return folders.read_folder(path, READERS)
    if suffix in folders.KINDS:
        return [folders.file_case(path)]
    if suffix in READERS:
        text, warnings = read_text(path)
        return (to_case(entry, path.parent, warnings) for entry in READERS[suffix](text, path.name))
    folders.refuse_unsupported(path)
    raise ExportproofError(
        f"{path} is no kind of file that cases are read from. Give a .csv, .tsv, .jsonl, .json or "
        ".txt file, or audio, image or .npz files. Save a spreadsheet as CSV."
    )


def _named(cases: Iterable[Case]) -> Iterator[Case]:
    """The cases, each named. Only earlier ones affect a name, so adding a case renames none."""
    origins: dict[str, str] = {}
    uses: Counter[str] = Counter()
    for number, case in enumerate(cases, 1):
        check_count(number, case.origin)
        if case.name in origins:
            raise ExportproofError(
                f'{case.origin}: the name "{excerpt(case.name)}" is given twice; the first is at '
                f"{origins[case.name]}. Give each case its own name."
            )
        default = folders.stem(case.files[0]) if case.files else f"case-{number}"
        name = case.name or default
        while name in origins:
            uses[default] += 1
            name = f"{default}-{uses[default] + 1}"
        origins[name] = case.origin
        yield replace(case, name=name)
