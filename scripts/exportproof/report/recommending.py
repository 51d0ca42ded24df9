"""For each model and host: the fastest and the smallest port that passes."""

import itertools
from collections.abc import Sequence

from exportproof.records.study import PlannedRow
from exportproof.records.summary import Recommendation, Row
from exportproof.records.timings import Latency


def recommend(rows: Sequence[tuple[PlannedRow, Row]]) -> tuple[Recommendation, ...]:
    found = []
    for (model, host), group in itertools.groupby(rows, lambda at: (at[1].model, at[1].host)):
        pairs = list(group)
        # An emulation does not outweigh a native run, nor its pass any fault seen beside it.
        faulty = {row.artifact for _, row in pairs if row.verdict in ("fail", "error")}
        passing = [
            row
            for planned, row in pairs
            if row.verdict == "pass"
            and not planned.is_source
            and not (row.execution == "emulated" and row.artifact in faulty)
        ]
        sized = [row for row in passing if row.size_bytes is not None]
        smallest = min(sized, key=lambda r: (r.size_bytes, r.execution != "native"), default=None)
        ranked, others = _ranked(passing)
        # No difference inside the intervals is a win.
        level = [port for port, took in ranked if took.ci95[0] <= ranked[0][1].ci95[1]]
        found.append(
            Recommendation(
                model,
                host,
                fastest=level[0] if level else None,
                smallest=smallest.port if smallest else None,
                as_fast=tuple(level[1:]),
                other_input=tuple(others),
            )
        )
    return tuple(found)


def common_input(rows: Sequence[Row]) -> str | None:
    """The digest of the input that most rows were timed on first."""
    inputs = [row.timings[0].input_sha256 for row in rows if row.timings]
    return max(inputs, key=inputs.count, default=None)


def _ranked(rows: Sequence[Row]) -> tuple[list[tuple[str, Latency]], list[str]]:
    """The ports by speed, on the input that most were timed on; and those that had another."""
    firsts = {row.port: row.timings[0] for row in rows if row.timings}
    common = common_input(rows)
    alike = {port: t.latency_ms for port, t in firsts.items() if t.input_sha256 == common}
    others = [port for port in firsts if port not in alike]
    return sorted(alike.items(), key=lambda entry: entry[1].p50), others
