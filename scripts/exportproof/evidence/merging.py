"""Join the results of several hosts into one report."""

import dataclasses
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from exportproof.cache import placing
from exportproof.errors import ExportproofError
from exportproof.evidence.integrity import Evidence
from exportproof.evidence.verifying import derived_parity, has_own_task
from exportproof.records.manifest import NO_WEIGHTS, RowPlace
from exportproof.records.provenance import FILE
from exportproof.records.study import PlannedModel, Study
from exportproof.records.summary import Summary
from exportproof.report.collecting import Report, RowRecords, collect
from exportproof.report.differences import differences
from exportproof.report.selection import SHARED, Selection, judged_again, why_stale
from exportproof.report.writing import write_reports

ADVICE = "Copy one results folder to the other machine, and run the same config there."


@dataclass(frozen=True)
class Part:
    name: Path  # as the user gave it
    evidence: Evidence
    report: Report


def merge(parts: Sequence[Part], target: Path) -> Summary:
    """Write all or nothing. The first part gives the artifacts, the fixtures and the gates."""
    if target.exists() and not (target.is_dir() and not any(target.iterdir())):
        raise ExportproofError(
            f"{target} exists already. Remove it, or name another with --output."
        )
    study, rows = parts[0].report.study, _rows(parts)
    for _, stored in rows:
        study = _with_row(study, stored)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".merging-", dir=target.parent) as scratch:
            draft = Path(scratch, "results")
            summary = _build(parts, rows, study, draft)
            draft.rename(target)
    except OSError as error:
        raise ExportproofError(f"{target} cannot be written: {error.strerror}.") from None
    return summary


def _rows(parts: Sequence[Part]) -> list[tuple[Part, RowRecords]]:
    """Each row of each host once. A folder that was copied on holds the first host's rows too."""
    first = parts[0]
    shared = {(s.place.model, s.place.artifact): s for s in first.report.records}
    kinds: dict[str, tuple[Part, RowRecords]] = {}
    chosen: dict[tuple[str, str], tuple[Part, RowRecords]] = {}
    for part in parts:
        for stored in part.report.records:
            place = stored.place
            subject = f"{part.name}: {place.name} on {place.host}"
            if (ours := shared.get((place.model, place.artifact))) is None:
                raise ExportproofError(
                    f"{subject} is of an artifact that {first.name} lacks. {ADVICE}"
                )
            for role in SHARED:
                digests = {
                    s.steps[role].digest if role in s.steps else None for s in (ours, stored)
                }
                if len(digests) > 1:
                    raise ExportproofError(
                        f"{subject} was made from another {role} than {first.name} has. {ADVICE}"
                    )
            holder, alike = kinds.setdefault(place.name, (part, stored))
            if reason := _why_other(stored, alike):
                raise ExportproofError(f"{subject} was {reason} than in {holder.name}. {ADVICE}")
            holder, twin = chosen.setdefault((place.name, place.host), (part, stored))
            if _outputs(twin) != _outputs(stored):
                raise ExportproofError(
                    f"{subject} gave other outputs than in {holder.name}. If these are two "
                    "machines of one kind, run each with its own EXPORTPROOF_HOST_LABEL."
                )
    return list(chosen.values())


def _why_other(stored: RowRecords, alike: RowRecords) -> str | None:
    theirs, ours = stored.steps["run"], alike.steps["run"]
    for label, digest in theirs.watched.items():
        is_own_code = label.startswith(("port/", "source/", "task/", "project/"))
        if is_own_code and ours.watched.get(label, digest) != digest:
            return f"run with another {label.partition('/')[2]}"
    return why_stale(theirs, ours)


def _outputs(stored: RowRecords) -> object:
    """What a run gave, without the host record, which holds the project's commit."""
    run = stored.steps["run"]
    return run.error, {name: digest for name, digest in run.files.items() if name != "host.json"}


def _with_row(study: Study, stored: RowRecords) -> Study:
    """Another host may have had more backends, such as a Mac's compute units."""

    def extended(model: PlannedModel) -> PlannedModel:
        known = {(row.artifact, row.backend) for row in model.rows}
        place = stored.place
        if model.name != place.model or (place.artifact, place.backend) in known:
            return model
        return dataclasses.replace(model, rows=(*model.rows, stored.planned))

    return dataclasses.replace(study, models=tuple(map(extended, study.models)))


def _build(
    parts: Sequence[Part], rows: Sequence[tuple[Part, RowRecords]], study: Study, draft: Path
) -> Summary:
    notes = (note for part in parts for note in part.report.summary.notes)
    selection = Selection(notes=list(dict.fromkeys(notes)))
    models = {model.name: model for model in study.models}
    brought: dict[str, Part] = {}
    for part, stored in rows:
        place, model = stored.place, models[stored.place.model]
        for role, folder in place.folders.items():
            holder = brought.get(folder)
            if holder is None:
                brought[folder] = part
                _bring(part.evidence, folder, draft)
            elif (
                role not in SHARED and holder.evidence.steps[folder] != part.evidence.steps[folder]
            ):
                raise ExportproofError(
                    f"{part.name} and {holder.name} hold different {role} in {folder}. Merge the "
                    "newer of them only, or run each with its own EXPORTPROOF_HOST_LABEL."
                )
        if not has_own_task(stored):
            selection.places.append(judged_again(draft, place, model, lambda _: None, selection))
            continue
        theirs = next(m for m in part.report.study.models if m.name == model.name)
        gates = model.row(place.artifact, place.backend).gates
        if (stored.parity.gates, theirs.outputs) != (gates, model.outputs):
            raise ExportproofError(
                f"{part.name}: {place.name} has other gates than in {parts[0].name}, and its task "
                f"is the user's own, which merge does not run. {ADVICE}"
            )
        selection.places.append(_carried_over(draft, study, stored, selection))
    if parts[0].evidence.absent:
        (draft / NO_WEIGHTS).touch()
    report = collect(draft, study, selection)
    write_reports(report, draft, draft)
    shutil.rmtree(draft / ".store", ignore_errors=True)  # the figures' cache
    return report.summary


def _carried_over(draft: Path, study: Study, stored: RowRecords, selection: Selection) -> RowPlace:
    """The place of a row whose task is the user's own.

    `verify` holds merged results to this build's records, so an earlier build's is derived again.
    """
    if stored.parity.verdict != "error":
        derived = derived_parity(draft, study, stored)
        if differences(stored.parity, derived):
            return selection.replace_verdict(stored.place, derived)
    selection.verdicts[stored.place.record] = stored.parity
    return stored.place


def _bring(evidence: Evidence, folder: str, draft: Path) -> None:
    """A step's own files, and none of the user's that lie among them."""
    step = evidence.steps[folder]
    for name in (FILE, *step.files):
        if (path := f"{folder}/{name}") not in evidence.absent:
            alone = name != FILE and placing.stands_alone(step, name)
            placing.place(evidence.results / path, draft / path, alone)
