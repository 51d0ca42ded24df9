"""A row's errors case by case, and how they changed on the cases that two runs share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from exportproof.cache.claims import is_inside
from exportproof.cache.digests import digest_of
from exportproof.errors import ExportproofError
from exportproof.records import files
from exportproof.records.fixtures import Fixture
from exportproof.records.manifest import FILE as MANIFEST
from exportproof.records.manifest import Manifest
from exportproof.records.provenance import FILE, Provenance
from exportproof.records.summary import Row
from exportproof.records.verdicts import OutputResult, Parity
from exportproof.report.wording import counted, number, some

T = TypeVar("T")
Found = Iterator[tuple[str, bool]]  # what changed, and whether that is a regression

NEGLIGIBLE = 0.01  # of atol: an error below this is rounding, however much it grew
NEEDS_MORE = "Give both as results folders or bundles"


@dataclass(frozen=True)
class Measured:
    """One case of one row. Two runs share it when its inputs are equal, whatever its name."""

    name: str
    sha256: str | None  # of its inputs
    outputs: tuple[OutputResult, ...]


def read_measured(results: Path) -> dict[tuple[str, str], list[Measured]]:
    """Each row's cases, by its name and host. Empty for a folder that holds only a summary."""

    def read(name: str, kind: type[T]) -> T:
        if not is_inside(name):
            raise ExportproofError(f"{results / MANIFEST} lists {name!r}, which lies outside it.")
        return files.read(results / name, kind)

    measured = {}
    for place in read(MANIFEST, Manifest).rows if (results / MANIFEST).exists() else ():
        folder = place.folders.get("fixture")
        if folder is None or not (digests := read(f"{folder}/{FILE}", Provenance).files):
            continue
        if not (results / place.record).exists():  # the step that judges it broke
            continue
        inputs = {s.name: s.file for s in read(f"{folder}/fixture.json", Fixture).samples}
        measured[place.name, place.host] = [
            Measured(case.name, digests.get(f"inputs/{inputs.get(case.name)}"), case.outputs)
            for case in read(place.record, Parity).samples
            if case.kind == "case"
        ]
    return measured


def error_changes(
    old: Row, new: Row, before: Sequence[Measured], after: Sequence[Measured], growth: float
) -> Found:
    """How a row's cases and errors changed. A side that is only a summary has no cases."""
    if not (before and after):
        yield from _from_summaries(old, new, after, growth)
        return
    earlier, later = ({case.sha256: case for case in side} for side in (before, after))
    if lost := [case.name for digest, case in earlier.items() if digest not in later]:
        text = f"lost {len(lost)} of its {counted(len(earlier), 'case')}"
        yield f"{text}, removed or given other inputs: {some(lost, 3)}", True
    if gained := len(later.keys() - earlier.keys()):
        yield f"gained {counted(gained, 'case')}", False
    shared = [digest for digest in earlier if digest in later]
    sides = [_largest([side[digest] for digest in shared]) for side in (earlier, later)]
    for name, error in sides[0].items():
        if name in sides[1]:
            where = f' in "{name}"' if len(sides[0]) > 1 else ""
            where += f" on {counted(len(shared), 'shared case')}"
            yield from _grown(old, error, sides[1][name], growth, where)
        elif new.verdict == "pass":
            yield f'no longer compares the output "{name}"', True


def _largest(cases: Sequence[Measured]) -> dict[str, float | None]:
    """For each output that was compared, its largest error, where it has one."""
    errors: dict[str, list[float | None]] = {}
    for output in (output for case in cases for output in case.outputs):
        errors.setdefault(output.name, []).append(output.max_abs_error)
    return {
        name: max((error for error in found if error is not None), default=None)
        for name, found in errors.items()
    }


def _from_summaries(old: Row, new: Row, after: Sequence[Measured], growth: float) -> Found:
    if old.max_abs_error is None or new.max_abs_error is None:
        return
    if old.cases_sha256 == new.cases_sha256:
        yield from _grown(old, old.max_abs_error, new.max_abs_error, growth, "")
    elif digest_of([case.sha256 for case in after[: old.cases]]) == old.cases_sha256:
        yield f"gained {counted(new.cases - old.cases, 'case')}", False
        errors = (error for error in _largest(after[: old.cases]).values() if error is not None)
        where = f" on {counted(old.cases, 'shared case')}"
        yield from _grown(old, old.max_abs_error, max(errors, default=None), growth, where)
    else:
        text = f"its cases changed ({old.cases} → {new.cases}), and a summary does not say which"
        yield f"{text} are shared or lost. {NEEDS_MORE}", new.cases < old.cases
        where = ", on cases that may differ"
        yield from _grown(old, old.max_abs_error, new.max_abs_error, growth, where)


def _grown(old: Row, before: float | None, after: float | None, growth: float, where: str) -> Found:
    if before is None or after is None or max(before, after) <= NEGLIGIBLE * (old.gates.atol or 0):
        return
    if (grew := after > growth * before) or before > growth * after:
        yield f"max error {number(before)} → {number(after)}{where}", grew
