"""What the config asks of a data set: which columns, which split, and how many of its rows."""

import heapq
import itertools
import random
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from exportproof.cases.entries import quoted
from exportproof.errors import ExportproofError

T = TypeVar("T")
A_SAMPLE = "The cases are a sample"


@dataclass(frozen=True)
class Selection:
    columns: tuple[tuple[str, str | None], ...] = ()  # a role, and its column; None for none
    split: str | None = None
    count: int | None = None  # of a sample; None for every row
    seed: int = 0

    def draw(self, rows: Iterable[T]) -> tuple[Iterable[tuple[int, T]], tuple[str, ...]]:
        """The rows to use, in order and with their numbers from 1; and a warning if some are not.

        Each row draws a lot, and the lowest win. So a sample is the same for every form of a data
        set, and is part of every larger one. Python keeps `random()` the same in all versions.
        """
        numbers = itertools.count(1)
        numbered = ((next(numbers), row) for row in rows)
        if self.count is None:
            return numbered, ()
        lot = random.Random(self.seed).random
        drawn = heapq.nsmallest(self.count, numbered, key=lambda _: lot())
        total = next(numbers) - 1
        warning = (
            f"{A_SAMPLE} of {len(drawn):,} out of {total:,} (seed {self.seed}). "
            "The others were not checked."
        )
        return sorted(drawn, key=lambda pair: pair[0]), (warning,) if total > len(drawn) else ()

    def split_among(self, names: Collection[str], place: Path, noun: str = "split") -> str:
        """The one that was asked for, or the only one."""
        if self.split is None and len(names) == 1:
            return next(iter(names))
        if self.split in names:
            return str(self.split)
        if len(ending := [name for name in names if name.endswith(f"/{self.split}")]) == 1:
            return ending[0]
        problem = f'no one {noun} called "{self.split}"' if self.split else f"several {noun}s"
        raise ExportproofError(
            f"{place} has {problem}. Set `split` to one of {quoted(list(names))}."
        )

    def refuse_split(self, place: Path) -> None:
        if self.split is not None:
            raise ExportproofError(f"{place} has no splits or sheets. Remove `split`.")


EVERYTHING = Selection()
