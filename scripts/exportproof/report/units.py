"""Apple's compute units in the report: hazards, blockers, and emulated rows beside native ones."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

from exportproof.records.hazards import GPU, IN_FP32, MODELLED, Hazard
from exportproof.records.summary import Row
from exportproof.report.wording import counted, listed

CAUTIOUS = (
    "A cautious model is the emulator with every fault that others have reported of that compute "
    "unit. It is no prediction, and no measurement."
)
MOVED_OFF = "FP32 ops cannot run there, so keep_fp32 moves what it keeps off it."


def shared(rows: Sequence[Row]) -> list[Row]:
    """All of an artifact's rows get the hazards of one, with the plain arithmetic if any has it.

    So a row that this host cannot run has them too.
    """
    screened = sorted((row for row in rows if row.hazards is not None), key=lambda r: r.is_modelled)
    first = {(row.model, row.artifact, row.sha256): row for row in reversed(screened)}
    return [
        dataclasses.replace(row, hazards=own.hazards, off_neural_engine=own.off_neural_engine)
        if (own := first.get((row.model, row.artifact, row.sha256)))
        else row
        for row in rows
    ]


def by_rule(row: Row) -> list[list[Hazard]]:
    """For each unit and rule, its hazards with the worst first."""
    groups: dict[tuple[str, str], list[Hazard]] = {}
    for hazard in row.hazards or ():
        groups.setdefault((hazard.compute_units, hazard.rule), []).append(hazard)
    return [groups[key] for key in sorted(groups, key=lambda key: key[0])]


def in_one_line(row: Row) -> str:
    units = itertools.groupby(by_rule(row), lambda alike: alike[0].compute_units)
    parts = (f"on {name}, {', '.join(map(_counted_rule, rules))}" for name, rules in units)
    return f"Hazards: {'; '.join(parts)}."


def _counted_rule(alike: Sequence[Hazard]) -> str:
    times = f" ×{len(alike)}" if alike[1:] else ""
    return f"{alike[0].rule}{times}{' (one source)' * alike[0].one_source}"


def sentences(row: Row) -> Iterator[str]:
    for worst, *others in by_rule(row):
        module = f" in {worst.module}" if worst.module else ""
        more = f" and {counted(len(others), 'other')}" if others else ""
        yield f"Hazard on {worst.compute_units}, at node {worst.node}{module}{more}: {worst.text}"
    if row.off_neural_engine:
        yield kept_off(row)


def has_fp32_ops(row: Row) -> bool:
    """Of a package that is otherwise below FP32."""
    reasons = (blocker.reason for blocker in row.off_neural_engine or ())
    return row.precision != "fp32" and IN_FP32 in reasons


def kept_off(row: Row) -> str:
    blockers = row.off_neural_engine or ()
    share = sum(blocker.share for blocker in blockers)
    reasons = listed(f"{b.reason} ({counted(b.ops, 'op')}, {b.share:.0%})" for b in blockers)
    text = f"{share:.0%} of the multiply-adds cannot run on the Neural Engine: {reasons}."
    return f"{text} {MOVED_OFF}" if has_fp32_ops(row) else text


def native_and_emulated(rows: Sequence[Row]) -> list[tuple[Row, Row]]:
    """Each native Core ML row, with the emulation of its compute units or else the plain one."""
    ran = [row for row in rows if row.compute_units and row.execution]
    pairs = []
    for native in (row for row in ran if row.execution == "native"):
        own = native.compute_units if native.compute_units in MODELLED else GPU
        twins = [
            row
            for row in ran
            if row.execution == "emulated"
            and (row.model, row.artifact, row.sha256)
            == (native.model, native.artifact, native.sha256)
            and row.compute_units in (own, GPU)
        ]
        twins.sort(key=lambda row: (row.compute_units != own, row.host != native.host))
        pairs += [(native, twin) for twin in twins[:1]]
    return pairs
