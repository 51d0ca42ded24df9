"""Whether a run has passed."""

from collections.abc import Sequence

from exportproof.records.study import PlannedRow
from exportproof.records.summary import Row

RAN = ("pass", "fail", "unchecked")


def why_not_passed(rows: Sequence[tuple[PlannedRow, Row]]) -> list[str]:
    """The reasons, if any. `unchecked` will do, as a row is so only where it has no reference."""
    reasons = [
        f"{row.name} {'fails' if row.verdict == 'fail' else 'has an error'}."
        for _, row in rows
        if row.required and row.verdict in ("fail", "error")
    ]
    # With several hosts, it is enough that one of them has the backend.
    available = {row.name for _, row in rows if row.verdict != "unavailable"}
    reasons += [
        f"{row.name} is unavailable, and its backend is required."
        for planned, row in rows
        if planned.backend_required and row.name not in available
    ]
    settled = {
        (row.model, row.artifact)
        for _, row in rows
        if row.verdict in ("pass", "unchecked") or (row.required and row.verdict != "unavailable")
    }
    reasons += [
        f"{row.model} / {row.artifact} is required, and has passed on no backend."
        for planned, row in rows
        if planned.artifact_required and (row.model, row.artifact) not in settled
    ]
    if not any(row.verdict in RAN and not planned.is_source for planned, row in rows):
        reasons.append("No port ran, so nothing was shown.")
    return list(dict.fromkeys(reasons))
