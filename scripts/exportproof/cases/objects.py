"""JSON and JSON Lines files. Either suffix takes either layout, as people mix them up."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from exportproof.cases.entries import (
    INPUT_KEYS,
    CaseEntry,
    excerpt,
    is_bookkeeping,
    plain_key,
    quoted,
)
from exportproof.cases.limits import MAX_NESTING, check_count
from exportproof.cases.selection import Selection
from exportproof.errors import ExportproofError

NOT_SPACE = re.compile(r"\S")
SURROGATE = re.compile(r"[\ud800-\udfff]")
TOO_DEEP = f"values are nested deeper than the limit of {MAX_NESTING} levels"


def read_objects(text: str, name: str, selection: Selection) -> Iterator[CaseEntry]:
    """The cases of a list, of a sequence of values, or of one object's list called "cases"."""
    cursor = _Cursor(text, name, is_sampled=selection.count is not None)
    if cursor.take("["):
        yield from _read_list(cursor)
        return
    while cursor.peek():
        origin = cursor.place
        value = cursor.value()
        if (listed := _wrapped_cases(value)) is None:
            yield _entry(value, origin)
        else:
            warnings = _beside_the_cases(value)
            for number, item in enumerate(listed, 1):
                yield replace(_entry(item, f"{origin}, item {number}"), warnings=warnings)
        cursor.take(",")


class _Cursor:
    """Reads one value at a time, as json.loads does not say on which line each began."""

    def __init__(self, text: str, name: str, is_sampled: bool) -> None:
        self._text, self._name, self._is_sampled = text, name, is_sampled
        self._position, self._line = 0, 1
        self._decoder = json.JSONDecoder(object_pairs_hook=without_repeats)

    @property
    def place(self) -> str:
        return f"{self._name}, line {self._line}"

    def peek(self) -> str:
        """Move to the next character that is no space, and return it; "" at the end."""
        found = NOT_SPACE.search(self._text, self._position)
        if found is None:
            return ""
        self._move(found.start())
        return found[0]

    def take(self, character: str) -> bool:
        found = self.peek() == character
        self._position += found
        return found

    def value(self) -> Any:
        try:
            value, end = self._decoder.raw_decode(self._text, self._position)
            if not self._is_sampled:
                check_count(len(_wrapped_cases(value) or ()), self.place)
            _check_contents(value)
        except json.JSONDecodeError as error:
            raise self._invalid(error) from error
        except RecursionError as error:
            raise ExportproofError(f"{self.place}: {TOO_DEEP}.") from error
        except ValueError as error:
            raise ExportproofError(f"{self.place}: {error}.") from error
        self._move(end)
        return value

    def _move(self, position: int) -> None:
        self._line += self._text.count("\n", self._position, position)
        self._position = position

    def _invalid(self, error: json.JSONDecodeError) -> ExportproofError:
        # A line that lacks its closing brace is only noticed on the next one.
        where = "" if error.lineno == self._line else f"line {error.lineno}, "
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        return ExportproofError(
            f"{self.place}: this is not valid JSON ({cause} at {where}column {error.colno}). "
            "JSON has straight double quotes, and no comments or trailing commas."
        )


def _read_list(cursor: _Cursor) -> Iterator[CaseEntry]:
    while not cursor.take("]"):
        if not cursor.peek():
            raise ExportproofError(f'{cursor.place}: the list has no "]". Was the file cut short?')
        origin = cursor.place
        yield _entry(cursor.value(), origin)
        if not cursor.take(",") and cursor.peek() not in ("]", ""):
            raise ExportproofError(f"{cursor.place}: a comma is missing before this case.")
    if cursor.peek():
        raise ExportproofError(
            f"{cursor.place}: more follows the list of cases. Write one list, or an object a line."
        )


def _wrapped_cases(value: object) -> list[Any] | None:
    if not isinstance(value, dict):
        return None
    by_key = {plain_key(key): item for key, item in value.items()}
    listed = by_key.get("cases")
    return listed if isinstance(listed, list) and not by_key.keys() & INPUT_KEYS else None


def _beside_the_cases(wrapper: dict[str, Any]) -> tuple[str, ...]:
    others = [key for key in wrapper if plain_key(key) != "cases" and not is_bookkeeping(key)]
    warning = (
        f'The cases file has {quoted(others)} beside its list "cases", where no task reads it. '
        "Put it into each case, or remove it."
    )
    return (warning,) if others else ()


def _entry(value: object, origin: str) -> CaseEntry:
    if isinstance(value, str):
        return CaseEntry({"text": value}, origin)
    if isinstance(value, dict):
        return CaseEntry(value, origin)
    raise ExportproofError(
        f"{origin}: {excerpt(json.dumps(value))} is no case. Write a string, or an object such as "
        '{"text": "…"}.'
    )


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in pairs:
        if key in values:
            raise ValueError(f'the key "{excerpt(key)}" is given twice in one object. Keep one')
        values[key] = value
    return values


def _check_contents(value: object, depth: int = 1) -> None:
    """Refuse here what Python's parser lets through, and a tokenizer or a record would not."""
    if isinstance(value, dict | list):
        if depth > MAX_NESTING:
            raise ValueError(TOO_DEEP)
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            _check_contents(item, depth + 1)
    elif isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{json.dumps(value)} is no JSON number. Write null for a missing value")
    elif isinstance(value, str) and (half := SURROGATE.search(value)):
        raise ValueError(f"\\u{ord(half[0]):04x} is half of a character. Complete or remove it")
