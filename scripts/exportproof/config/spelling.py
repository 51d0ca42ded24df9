"""Which of a document's scalars are text, and so stay as they were typed. The schema decides."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel

from exportproof.config.documents import Scalar, read_document
from exportproof.config.schema import Config

NO_TEXT = (Any, int, float, bool)


def read_config(file: Path) -> dict[str, Any]:
    return as_typed(read_document(file))


def as_typed(value: Any, annotation: Any = Config) -> Any:
    """Names and texts as typed. Numbers, flags and a task's `options` as YAML means them."""
    kinds = list(_alternatives(annotation))
    if Any in kinds:
        return as_parsed(value)
    if isinstance(value, Scalar):
        is_off = value.value is False and Literal[False] in kinds
        no_text = value.value is None or is_off or any(kind in NO_TEXT for kind in kinds)
        return value.value if no_text else value.text
    if isinstance(value, dict):
        named = {key.text if isinstance(key, Scalar) else key: item for key, item in value.items()}
        return {key: as_typed(item, _under(key, kinds)) for key, item in named.items()}
    if isinstance(value, list):
        # A list that stands for a mapping holds its keys.
        items = (get_args(kind)[0] for kind in kinds if get_origin(kind) in (list, dict))
        annotation = next(items, Any)
        return [as_typed(item, annotation) for item in value]
    return as_parsed(value)


def as_parsed(value: Any) -> Any:
    """As Snakemake reads it."""
    if isinstance(value, dict):
        return {as_parsed(key): as_parsed(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set):
        return type(value)(map(as_parsed, value))
    return value.value if isinstance(value, Scalar) else value


def respelled(
    settings: Mapping[str, Any], documents: Sequence[dict[Any, Any]]
) -> Mapping[str, Any]:
    """Snakemake's `config`, with all that it took from these documents as it was typed.

    Its own reading cannot be mended, as it has made one artifact of `1.1` and `1.10`. So the
    documents are merged again, under whatever `--config` or an outer workflow has changed.
    """
    parsed, whole = _merged(*map(as_parsed, documents)), _merged(*documents)
    sections = [(ours, typed) for ours, typed in _sections(parsed, whole) if _has(settings, ours)]
    if not sections:  # they were made by code
        return settings
    ours, typed = max(sections, key=lambda section: section[0] == settings)
    return _merged(as_typed(typed), _changes(settings, ours))


def _alternatives(annotation: Any) -> Iterator[Any]:
    if get_origin(annotation) is Annotated:
        yield from _alternatives(get_args(annotation)[0])
    elif get_origin(annotation) in (Union, UnionType):
        for argument in get_args(annotation):
            yield from _alternatives(argument)
    else:
        yield annotation


def _under(key: object, kinds: Sequence[Any]) -> Any:
    for kind in kinds:
        if get_origin(kind) is dict:
            return get_args(kind)[1]
        if isinstance(kind, type) and issubclass(kind, BaseModel) and key in kind.model_fields:
            return kind.model_fields[str(key)].annotation
    return Any


def _sections(parsed: Any, typed: Any) -> Iterator[tuple[dict[Any, Any], dict[Any, Any]]]:
    """Every mapping with `models`, in both forms: a module gets only a part of the config."""
    if isinstance(parsed, dict) and isinstance(typed, dict):
        if "models" in parsed:
            yield parsed, typed
        for key, item in typed.items():
            yield from _sections(parsed.get(as_parsed(key)), item)


def _has(settings: Any, parsed: Any) -> bool:
    if not (isinstance(settings, Mapping) and isinstance(parsed, Mapping)):
        return True
    return all(key in settings and _has(settings[key], item) for key, item in parsed.items())


def _changes(settings: Any, parsed: Any) -> Any:
    if not (isinstance(settings, Mapping) and isinstance(parsed, Mapping)):
        return settings
    return {
        key: _changes(item, parsed.get(key))
        for key, item in settings.items()
        if key not in parsed or item != parsed[key]
    }


def _merged(*layers: Mapping[Any, Any]) -> dict[Any, Any]:
    """As Snakemake merges configs: mappings key by key, and anything else by the later one."""
    merged: dict[Any, Any] = {}
    for layer in layers:
        for key, item in layer.items():
            both = isinstance(item, Mapping) and isinstance(merged.get(key), Mapping)
            merged[key] = _merged(merged[key], item) if both else item
    return merged
