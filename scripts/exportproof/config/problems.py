"""Messages about a config: the key, the cause and the likely fix."""

import difflib
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError

from exportproof.config.schema import Config
from exportproof.errors import ExportproofError

MOST_SHOWN = 30
EXPECTED = {
    "model_type": "a mapping of settings",
    "dict_type": "a mapping",
    "list_type": "a list",
    "string_type": "text",
    "bool_type": "true or false",
    "bool_parsing": "true or false",
    "int_type": "a whole number",
    "int_parsing": "a whole number",
    "int_from_float": "a whole number",
    "float_type": "a number",
    "float_parsing": "a number",
}


class ConfigError(ExportproofError):
    def __init__(self, key: str, problem: str):
        super().__init__(f"{key} {problem}")


def did_you_mean(word: str, known: Iterable[str]) -> str:
    known = list(known)
    close = difflib.get_close_matches(word.lower(), known, n=1)
    return f'Did you mean "{close[0]}"?' if close else f"Choose from: {', '.join(known)}."


def choose(key: str, value: str, known: Iterable[str], what: str) -> str:
    known = list(known)
    if value not in known:
        raise ConfigError(key, f'is "{value}", which is not {what}. {did_you_mean(value, known)}')
    return value


def explain(error: ValidationError, data: Mapping[str, Any]) -> list[str]:
    """One sentence for each place that is wrong."""
    places: dict[tuple[Any, ...], list[Any]] = {}
    for detail in error.errors():
        places.setdefault(_place(detail, data), []).append(detail)
    # Of a union's branches, the one that got furthest is the one that the user meant.
    outer = {place[:depth] for place in places for depth in range(len(place))}
    wrong = [place for place in places if place not in outer]
    shown = [f"{_dotted(place)} {_problem(place, places[place])}" for place in wrong[:MOST_SHOWN]]
    return shown + [f"and {len(wrong) - MOST_SHOWN:,} more problems."] * (len(wrong) > MOST_SHOWN)


def _place(detail: Any, data: Any) -> tuple[Any, ...]:
    """The path in the user's own data, without the branch names that pydantic adds."""
    place = []
    for part in detail["loc"]:
        in_list = isinstance(data, list) and isinstance(part, int)
        if in_list or (isinstance(data, Mapping) and part in data):
            place.append(part)
            data = data[part]
    return (*place, detail["loc"][-1]) if detail["type"] == "missing" else tuple(place)


def _dotted(place: tuple[Any, ...]) -> str:
    return "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in place).removeprefix(".")


def _problem(place: tuple[Any, ...], details: list[Any]) -> str:
    kinds = {detail["type"]: detail for detail in details}
    if "extra_forbidden" in kinds:
        return f"is not a setting. {did_you_mean(str(place[-1]), _keys_at(place[:-1]))}"
    if "missing" in kinds and len(place) > 1:
        return "is missing."
    if "missing" in kinds:
        return "is missing. The least that a config holds is `models: {NAME: {source: …}}`."
    if "too_short" in kinds or "string_too_short" in kinds:
        return "is empty. Fill it in, or leave it out."
    if "value_error" in kinds:
        return f"is not valid: {kinds['value_error']['ctx']['error']}."
    wanted = dict.fromkeys(
        EXPECTED.get(d["type"]) or d["msg"].removeprefix("Input should be ") for d in details
    )
    value = json.dumps(details[0]["input"], default=str, ensure_ascii=False)[:80]
    return f"is {value}, but must be {' or '.join(wanted)}."


def _keys_at(place: tuple[Any, ...]) -> list[str]:
    section: type[BaseModel] = Config
    parts = iter(place)
    for part in parts:
        section, has_entries = next(_sections(section.model_fields[part].annotation))
        if has_entries:
            next(parts, None)  # an entry's name or index
    return list(section.model_fields)


def _sections(annotation: Any, has_entries: bool = False) -> Iterator[tuple[type[BaseModel], bool]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation, has_entries
    for argument in get_args(annotation):
        yield from _sections(argument, has_entries or get_origin(annotation) in (dict, list))
