"""The structured parts of a case, which a table can only hold as JSON in a cell."""

import json
from typing import Any

from exportproof.cases.case import Case
from exportproof.cases.entries import plain_key
from exportproof.errors import ExportproofError


def place(case: Case) -> str:
    return f"{case.origin} (case {case.name})" if case.origin else f"case {case.name}"


def field(case: Case, key: str) -> Any:
    """A case's field, under a header in any letter case. None where the case lacks it."""
    return case.fields.get(next((name for name in case.fields if plain_key(name) == key), key))


def structured_field(case: Case, key: str) -> Any:
    value = field(case, key)
    if not (isinstance(value, str) and value.lstrip().startswith(("[", "{"))):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError) as error:
        raise ExportproofError(f"{place(case)}: `{key}` is not valid JSON: {error}.") from None
