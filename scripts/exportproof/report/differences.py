"""Where two records differ, beyond the last digits that differ from one processor to the next."""

import json
import math
from collections.abc import Iterator

import msgspec


def differences(stored: object, derived: object) -> list[str]:
    """A phrase for each value that differs, like `rows[2].verdict is "pass", not "fail"`."""
    one, other = (msgspec.json.decode(msgspec.json.encode(record)) for record in (stored, derived))
    return list(_walk(one, other))


def _walk(stored: object, derived: object, at: str = "") -> Iterator[str]:
    if isinstance(stored, dict) and isinstance(derived, dict):
        for key in {**stored, **derived}:
            yield from _walk(stored.get(key), derived.get(key), f"{at}.{key}".lstrip("."))
    elif isinstance(stored, list) and isinstance(derived, list) and len(stored) == len(derived):
        for i, (one, other) in enumerate(zip(stored, derived, strict=True)):
            yield from _walk(one, other, f"{at}[{i}]")
    elif isinstance(stored, float) and isinstance(derived, float):
        if not math.isclose(stored, derived, rel_tol=1e-9, abs_tol=1e-13):
            yield f"{at} is {stored!r}, not {derived!r}"
    elif stored != derived:
        yield f"{at} is {_brief(stored)}, not {_brief(derived)}"


def _brief(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 80 else f"{text[:79]}…"
