"""From one row of a table, or one JSON object, to a case."""

import json
import os
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from exportproof.cases.case import Case
from exportproof.errors import ExportproofError

INPUT_KEYS = ("text", "audio", "image")
KNOWN_KEYS = (*INPUT_KEYS, "label", "name")
# These name, number or label a case, as pandas and public data sets do, and are no model's input.
BOOKKEEPING = re.compile(
    r"((case|sample|example|row)[ _-]?)?(_?id|idx|index|uu?id|guid|name)"
    r"|#|unnamed: \d+|label[ _-]?(text|name)"
)


@dataclass(frozen=True)
class CaseEntry:
    """What a file says about one case, by column or key."""

    values: Mapping[str, Any]
    origin: str
    warnings: tuple[str, ...] = ()


def plain_key(key: str) -> str:
    return key.strip().lower()


def is_bookkeeping(key: str) -> bool:
    return BOOKKEEPING.fullmatch(plain_key(key)) is not None


def to_case(entry: CaseEntry, folder: Path, warnings: Sequence[str]) -> Case:
    """The entry's case, with its paths taken from `folder`. Its name is "" if none was given."""
    known: dict[str, Any] = {}
    fields: dict[str, Any] = {}
    for key, value in entry.values.items():
        if (plain := plain_key(key)) not in KNOWN_KEYS:
            fields[key] = value
        elif plain in known:
            raise ExportproofError(f'{entry.origin}: "{plain}" is given twice. Keep one.')
        else:
            known[plain] = value

    text, audio, image = (_string(known.get(key), key, entry.origin) for key in INPUT_KEYS)
    label, name = (_scalar(known.get(key), key, entry.origin) for key in ("label", "name"))
    case = Case(
        name=name or "",
        text=text,
        audio=_media_file(audio, folder, entry.origin),
        image=_media_file(image, folder, entry.origin),
        label=label,
        fields=fields,
        origin=entry.origin,
        warnings=(*warnings, *entry.warnings),
    )
    inputs = [key for key in INPUT_KEYS if key in known]
    if text is None and not case.files and (inputs or not fields):
        wanted = " or ".join(inputs or INPUT_KEYS)
        raise ExportproofError(f"{entry.origin}: the case has no {wanted}. Add it, or remove it.")
    return case


def _string(value: object, key: str, origin: str) -> str | None:
    if value is None or isinstance(value, str):
        return value
    raise ExportproofError(
        f'{origin}: "{key}" is {excerpt(json.dumps(value))}. It must be one string, in quotes.'
    )


def _scalar(value: object, key: str, origin: str) -> str | None:
    if isinstance(value, float) and value.is_integer():
        value = int(value)  # pandas writes class 1 as 1.0 once any label is missing
    if isinstance(value, int | float):
        return json.dumps(value)
    return (_string(value, key, origin) or "").strip() or None


def _media_file(written: str | None, folder: Path, origin: str) -> Path | None:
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
