"""From one row of a table, or one JSON object, to a case."""

import json
import os
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from exportproof.cases.case import Case
from exportproof.errors import ExportproofError

INPUT_KEYS = ("text", "audio", "image")
KNOWN_KEYS = (*INPUT_KEYS, "label", "name")
FILE_KEYS = ("audio", "image", "tensors")
ATTRIBUTES = {*KNOWN_KEYS, *FILE_KEYS}  # of a case. Other roles are in its fields
# These name, number or label a case, as pandas and public data sets do, and are no model's input.
BOOKKEEPING = re.compile(
    r"((case|sample|example|row)[ _-]?)?(_?id|idx|index|uu?id|guid|name)"
    r"|#|unnamed: \d+|__index_level_\d+__|label[ _-]?(text|name)"
)


@dataclass(frozen=True)
class CaseEntry:
    """What a file says about one case, by column or key."""

    values: Mapping[str, Any]
    origin: str
    warnings: tuple[str, ...] = ()
    roles: Mapping[str, str] = field(default_factory=dict)  # the columns that its format marks
    folder: Path = Path()  # where its paths start. A value that is a `Path` is complete


def plain_key(key: str) -> str:
    return key.strip().lower()


def is_bookkeeping(key: str) -> bool:
    return BOOKKEEPING.fullmatch(plain_key(key)) is not None


def to_case(entry: CaseEntry, roles: Mapping[str, str]) -> Case:
    """The entry's case, given the key that fills each role. Its name is "" if none was given."""
    known = {role: entry.values[key] for role, key in roles.items()}
    own = {key for role, key in roles.items() if plain_key(key) == role and role in ATTRIBUTES}
    fields = {
        key: str(value) if isinstance(value, Path) else value
        for key, value in entry.values.items()
        if key not in own
    }
    for role in known:
        if role not in ATTRIBUTES:  # it takes the place of a column of that name
            fields[next((key for key in fields if plain_key(key) == role), role)] = known[role]
    audio, image, tensors = (_media_file(known.get(key), key, entry) for key in FILE_KEYS)
    label, name = (_scalar(known.get(key), key, entry.origin) for key in ("label", "name"))
    case = Case(
        name=name or "",
        text=_string(known.get("text"), "text", entry.origin),
        audio=audio,
        image=image,
        tensors=tensors,
        label=label,
        fields=fields,
        origin=entry.origin,
        warnings=entry.warnings,
        columns={role: key for role, key in roles.items() if role != plain_key(key)},
    )
    inputs = [key for key in INPUT_KEYS if key in known]
    if case.text is None and not case.files and (inputs or not fields):
        wanted = " or ".join(inputs or INPUT_KEYS)
        raise ExportproofError(f"{entry.origin}: the case has no {wanted}. Add it, or remove it.")
    return case


def _string(value: object, key: str, origin: str) -> str | None:
    if value is None or isinstance(value, str):
        return value
    raise ExportproofError(
        f'{origin}: "{key}" is {excerpt(json.dumps(value, default=str))}. It must be one string, '
        f"in quotes. If this column is no {key}, set `columns: {{{key}: null}}`."
    )


def _scalar(value: object, key: str, origin: str) -> str | None:
    if isinstance(value, float) and value.is_integer():
        value = int(value)  # pandas writes class 1 as 1.0 once any label is missing
    if isinstance(value, int | float):
        return json.dumps(value)
    return (_string(value, key, origin) or "").strip() or None


def _media_file(value: object, key: str, entry: CaseEntry) -> Path | None:
    if value is None or isinstance(value, Path):
        return value
    folder, origin = entry.folder, entry.origin
    if isinstance(value, dict) and "array" in value:
        raise ExportproofError(
            f'{origin}: "{key}" holds decoded samples, and not a file. In `datasets`, call '
            "cast_column with Audio() or Image(), and save the data set as Parquet."
        )
    if isinstance(value, dict) and "path" in value and value.get("bytes") is None:
        value = value["path"]  # as `datasets` writes a file to JSON
    written = _string(value, key, origin)
    if not written or not (written := written.strip()):
        return None
    portable = written.replace("\\", "/")
    # macOS finds "é" whether it is one code point or two; Linux does not.
    spellings = (
        written,
        portable,
        unicodedata.normalize("NFC", portable),
        unicodedata.normalize("NFD", portable),
    )
    for spelling in spellings:
        # Path.is_file raises on a name that is too long, which a misplaced text can be.
        if os.path.isfile(folder / spelling):  # noqa: PTH113
            return folder / spelling
    raise ExportproofError(
        f'{origin}: there is no file "{excerpt(written, 200)}". {_advice(portable, folder)}'
    )


def _advice(written: str, folder: Path) -> str:
    if "://" in written:
        return "Download it, and give its path."
    path = folder / written
    try:
        for other in sorted(path.parent.iterdir()):
            spellings = (other.name.lower(), other.stem.lower())
            if other.name != path.name and path.name.lower() in spellings:
                return f'Did you mean "{other.name}"?'
    except (OSError, ValueError):
        pass  # the folder is missing as well
    return f"Paths are relative to {folder}."


def quoted(names: Sequence[str], limit: int = 20) -> str:
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(f'"{excerpt(name)}"' for name in names[:limit]) + more


def excerpt(text: str, length: int = 60) -> str:
    return text if len(text) <= length else text[:length] + "…"
