"""Warnings about what the user's cases hold and the model never gets.

No task declares its columns. Each is watched while it encodes a case, a user's own task too.
"""

import json
from collections import UserDict
from collections.abc import Mapping, Sequence
from typing import Any

from exportproof.cases.case import Case
from exportproof.cases.entries import is_bookkeeping, quoted
from exportproof.tasks.protocol import Task
from exportproof.tasks.seeded import Sizes

INPUTS = ("text", "audio", "image", "tensors")


def warnings_about(cases: Sequence[Case], task: Task) -> list[str]:
    """The cases' own warnings, and one for unread columns. Some cases are encoded again for it."""
    warnings = list(dict.fromkeys(warning for case in cases for warning in case.warnings))
    alike: dict[tuple[str, ...], list[Case]] = {}
    for case in cases:
        alike.setdefault(_filled(case), []).append(case)
    unread: list[str] = []
    missed: set[str] = set()
    for columns, group in alike.items():
        if (asked := _asked_of(group, columns, task)) is not None:
            sources = group[0].columns
            unread += [sources.get(column, column) for column in columns if column not in asked]
            missed |= asked.difference(INPUTS, *(case.fields for case in group))
    if unread:
        warnings.append(_warning(list(dict.fromkeys(unread)), sorted(missed), cases))
    return warnings


def _filled(case: Case) -> tuple[str, ...]:
    """The columns that hold something, and might be meant for the model."""
    values = {**case.fields, **{name: value for name in INPUTS if (value := getattr(case, name))}}
    # One that was taken for a part of the case counts as that part.
    taken = {column for column in case.columns.values() if column not in case.columns}
    taken |= {"label", *(["duration"] if case.audio else [])}
    return tuple(
        name
        for name, value in values.items()
        if value not in (None, "") and not is_bookkeeping(name) and name not in taken
    )


def _asked_of(group: Sequence[Case], columns: Sequence[str], task: Task) -> set[str] | None:
    """What the task asks of cases that have the same columns. None if it takes none of them."""
    asked: set[str] = set()
    encoded_any = False
    for case in group:
        watched, length = _watched(case, asked), task.default_length
        try:
            for encoded in task.calls(watched, length, Sizes()):
                json.dumps(encoded.notes, default=repr)  # it may hand all the fields to `compare`
        except Exception:  # the fixture has already said what is wrong with such a case
            continue
        encoded_any = True
        asked.update(role for role, column in case.columns.items() if column in asked)
        if asked.issuperset(columns):
            break
    return asked if encoded_any else None


def _warning(unread: Sequence[str], missed: Sequence[str], cases: Sequence[Case]) -> str:
    ways = []
    if missed:
        names = " or ".join(f"`{name}`" for name in missed)
        ways.append(f"If it is an input, say so in `columns`: the task also looks for {names}.")
    if all(case.label is None for case in cases):
        ways.append("If it is the right answer, call it `label`, or say so in `columns`.")
    ways.append("If the model is not meant to get it, remove it.")
    noun = "column" if len(unread) == 1 else "columns"
    return (
        f"The task does not use the {noun} {quoted(unread)} of the cases, so the verdict does not "
        f"cover that. {' '.join(ways)}"
    )


def _watched(case: Case, asked: set[str]) -> Case:
    """A copy that adds to `asked` the name of each input and field that is looked up in it."""

    class Fields(UserDict[str, Any]):
        def __getitem__(self, name: str) -> Any:
            asked.add(name)
            return self.data[name]

        # UserDict's own would go to its data, past the watch.
        __contains__ = Mapping.__contains__

        def __repr__(self) -> str:
            return repr(dict(self))

    class Watched(Case):
        def __getattribute__(self, name: str) -> Any:
            if name in INPUTS:
                asked.add(name)
            return super().__getattribute__(name)

    return Watched(**{**vars(case), "fields": Fields(case.fields)})
