"""From the records in results/ to the summary, and to the detail that lies behind each row."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from exportproof.cache.digests import digest_of
from exportproof.judge.fidelity import with_diagnosis
from exportproof.records import files
from exportproof.records.artifacts import Artifact
from exportproof.records.fixtures import Checkpoint, Fixture
from exportproof.records.hosts import Host
from exportproof.records.manifest import RowPlace
from exportproof.records.provenance import FILE, Provenance
from exportproof.records.runs import Run
from exportproof.records.study import PlannedRow, Study
from exportproof.records.summary import FORMAT, Row, Summary
from exportproof.records.timings import RowTimings
from exportproof.records.verdicts import Diagnosis, Parity
from exportproof.report import units, unused
from exportproof.report.outcome import why_not_passed
from exportproof.report.recommending import recommend
from exportproof.report.selection import Selection
from exportproof.report.wording import MADE_UP
from exportproof.timing.figures import row_timings
from exportproof.timing.pipelines import roll_up

T = TypeVar("T")
SEEDED = f"Its cases are {MADE_UP}. Give the model `cases`."


@dataclass(frozen=True)
class RowRecords:
    """Everything stored about one row. A step that broke has left only its entry in `steps`."""

    place: RowPlace
    planned: PlannedRow
    steps: dict[str, Provenance]  # by role
    parity: Parity
    checkpoint: Checkpoint | None
    artifact: Artifact | None
    fixture: Fixture | None
    run: Run | None
    host: Host | None
    diagnosis: Diagnosis | None  # of a row that fails or is approximate
    settled: Parity  # with the fidelity that only the diagnosis could tell
    timed: RowTimings


@dataclass(frozen=True)
class Report:
    """All that the tables, figures and page are made from."""

    study: Study
    summary: Summary
    records: Sequence[RowRecords]  # in the order of the summary's rows

    def rows(self) -> list[tuple[Row, RowRecords]]:
        return list(zip(self.summary.rows, self.records, strict=True))

    @functools.cached_property
    def by_model(self) -> dict[str, "Report"]:
        """With only one model's rows. The rest of each summary is still the whole run's."""
        parts = {}
        for model, group in itertools.groupby(self.rows(), lambda pair: pair[0].model):
            rows, records = zip(*group, strict=True)
            parts[model] = Report(self.study, dataclasses.replace(self.summary, rows=rows), records)
        return parts


def collect(results: Path, study: Study, selection: Selection) -> Report:
    """The order is the config's, with hosts by name: it does not matter which of them asks."""
    reader = _Reader(results, study, selection)
    records = []
    for model in study.models:
        places = [place for place in selection.places if place.model == model.name]
        found = [reader.row(p, model.row(p.artifact, p.backend)) for p in places]
        records += sorted(found, key=lambda r: (r.place.host, model.rows.index(r.planned)))
    final = tuple(units.shared([_row(stored) for stored in records]))
    rows = [(stored.planned, row) for stored, row in zip(records, final, strict=True)]
    reasons = why_not_passed(rows)
    hosts = {stored.host.id: stored.host for stored in reversed(records) if stored.host}
    # The graphs of a pipeline are its parts, and no alternatives to choose from.
    in_parts = {
        model.name
        for model in study.models
        if any(len(pipeline.variants[0].stages) > 1 for pipeline in model.pipelines)
    }
    summary = Summary(
        format=FORMAT,
        passed=not reasons,
        rows=final,
        reasons=tuple(reasons),
        hosts=tuple(hosts[name] for name in sorted(hosts)),
        pipelines=tuple(up for model in study.models for up in roll_up(model, final)),
        recommendations=recommend([pair for pair in rows if pair[1].model not in in_parts]),
        notes=tuple(selection.notes),
    )
    return Report(study, summary, records)


class _Reader:
    def __init__(self, results: Path, study: Study, selection: Selection):
        models = {model.name: model for model in study.models}
        self._timings = functools.cache(lambda folder, model: row_timings(folder, models[model]))
        self._results, self._verdicts = results, selection.verdicts
        self._read: Any = functools.cache(files.read)  # rows share most of their records

    def row(self, place: RowPlace, planned: PlannedRow) -> RowRecords:
        steps = {
            role: self._read(self._results / folder / FILE, Provenance)
            for role, folder in place.folders.items()
        }

        def record(role: str, name: str, kind: type[T]) -> T | None:
            if role not in steps or name not in steps[role].files:
                return None
            return self._read(self._results / place.folders[role] / name, kind)

        if place.record in self._verdicts:
            parity = self._verdicts[place.record]
        elif "parity" in steps and (error := steps["parity"].error):
            parity = Parity("error", planned.gates, reasons=(error,))
        else:
            parity = files.read(self._results / place.record, Parity)
        run = record("run", "run.json", Run)
        diagnosis = record("diagnosis", "diagnosis.json", Diagnosis)
        settled = with_diagnosis(parity, diagnosis)
        return RowRecords(
            place=place,
            planned=planned,
            steps=steps,
            parity=parity,
            checkpoint=record("checkpoint", "checkpoint.json", Checkpoint),
            artifact=record("artifact", "artifact.json", Artifact),
            fixture=record("fixture", "fixture.json", Fixture),
            run=run,
            host=record("run", "host.json", Host),
            diagnosis=diagnosis if _differs(settled) else None,
            settled=settled,
            timed=self._timed(place, steps.get("timings"), run),
        )

    def _timed(self, place: RowPlace, step: Provenance | None, run: Run | None) -> RowTimings:
        if step is None or run is None or run.execution != "native":
            return RowTimings()
        if step.error:
            return RowTimings(error=step.error)
        if step.host != place.host:
            return RowTimings(warnings=(f"It was timed on {step.host}, so no time is shown here.",))
        by_row = self._timings(self._results / place.folders["timings"], place.model)
        return by_row.get(f"{place.artifact}/{place.backend}", RowTimings())


def _row(stored: RowRecords) -> Row:
    place, parity, artifact, timed = stored.place, stored.settled, stored.artifact, stored.timed
    cases = [sample for sample in parity.samples if sample.kind == "case"]
    seeded = bool(cases and stored.fixture and stored.fixture.seeded)
    remarks = (*(stored.fixture.remarks if stored.fixture else ()), *[SEEDED] * seeded)
    screening = stored.run.screening if stored.run else None
    idle = unused.warnings_of(stored.planned.unused, stored.fixture, stored.run, parity)
    row = Row(
        model=place.model,
        artifact=place.artifact,
        backend=place.backend,
        host=place.host,
        required=stored.planned.required,
        verdict=parity.verdict,
        execution=parity.execution,
        reasons=parity.reasons,
        warnings=parity.warnings + idle + timed.warnings + _undiagnosed(stored),
        max_abs_error=parity.max_abs_error,
        sha256=artifact.sha256 if artifact else None,
        size_bytes=artifact.size_bytes if artifact else None,
        culprit=stored.diagnosis.culprit if stored.diagnosis else None,
        latency_ms=timed.timings[0].latency_ms if timed.timings else None,
        format=stored.planned.format,
        precision=stored.planned.precision,
        runtime=stored.planned.options.runtime,
        record=place.record,
        gates=parity.gates,
        task=stored.fixture.task if stored.fixture else None,
        mean_abs_error=parity.mean_abs_error,
        snr_db=parity.snr_db,
        cosine=parity.cosine,
        tolerance_needed=parity.tolerance_needed,
        metrics=parity.metrics,
        cuts={case.name: case.cut for case in cases if case.cut},
        skipped=parity.skipped,
        notes=(*(artifact.notes if artifact else ()), *remarks, *parity.notes),
        placement=stored.run.placement if stored.run else None,
        diagnosis=stored.diagnosis.explanation if stored.diagnosis else None,
        repair=artifact.repair if artifact else None,
        timings=timed.timings,
        cases=len(cases),
        cases_sha256=_cases_digest(stored),
        seeded=seeded,
        max_probe_error=parity.max_probe_error,
        decided_by=parity.decided_by,
        fidelity=parity.fidelity,
        quality=parity.quality,
        compute_units=stored.planned.options.get("compute_units"),
        hazards=screening.hazards if screening else None,
        off_neural_engine=screening.blockers if screening else None,
    )
    if not timed.error:
        return row
    # A row that is known to be wrong stays a `fail`: that says more.
    verdict = row.verdict if row.verdict == "fail" else "error"
    reasons = (*row.reasons, timed.error)
    return dataclasses.replace(row, verdict=verdict, reasons=reasons, latency_ms=None, timings=())


def _differs(parity: Parity) -> bool:
    return parity.verdict == "fail" or parity.fidelity == "approximate"


def _undiagnosed(stored: RowRecords) -> tuple[str, ...]:
    step = stored.steps.get("diagnosis")
    if step and step.error and _differs(stored.settled):
        return (f"The fault could not be located. {step.error}",)
    if step and step.error and stored.parity.in_doubt:
        return (f"Its fidelity could not be told. {step.error}",)
    return ()


def _cases_digest(stored: RowRecords) -> str | None:
    if stored.fixture is None:
        return None
    digests = stored.steps["fixture"].files
    cases = (sample for sample in stored.fixture.samples if sample.kind == "case")
    return digest_of([digests.get(f"inputs/{case.file}") for case in cases])
