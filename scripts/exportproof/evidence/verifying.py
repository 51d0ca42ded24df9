"""Derive the verdicts, the summary and the tables again, and name what differs."""

import dataclasses
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from exportproof import registry
from exportproof.errors import ExportproofError, describe
from exportproof.evidence.integrity import Evidence, check_digests
from exportproof.judge.answers import AnswerCheck, Pair
from exportproof.judge.rows import judge_row
from exportproof.records import files
from exportproof.records.manifest import FILE as MANIFEST
from exportproof.records.study import Study
from exportproof.records.summary import Summary
from exportproof.records.verdicts import Answer, Parity
from exportproof.report import figures
from exportproof.report.collecting import Report, RowRecords, collect
from exportproof.report.differences import differences
from exportproof.report.manifest import build_manifest, code_digest
from exportproof.report.selection import Selection, row_folders
from exportproof.report.wording import counted, listed
from exportproof.report.writing import render
from exportproof.tasks.loading import make_task

# What must come out the same in every version, however its sentences and tables change.
LASTING = ("verdict", "execution", "max_abs_error")
LASTING_IN_ROWS = (*LASTING, "model", "artifact", "backend", "host", "required", "sha256")
OF_A_FAILURE = ("reasons", "warnings", "decided_by", "fidelity", "in_doubt")


@dataclass
class Verification:
    evidence: Evidence
    report: Report | None = None  # None when the digests already failed
    problems: list[str] = field(default_factory=list)
    limits: list[str] = field(default_factory=list)  # what was not checked


def verify(results: Path) -> Verification:
    evidence = check_digests(results)
    outcome = Verification(evidence, problems=list(evidence.problems))
    if evidence.absent:
        outcome.limits.append(
            f"The weights are not included ({counted(len(evidence.absent), 'file')}). Their "
            "digests are."
        )
    if not outcome.problems:
        try:
            _derive(outcome)
        except ExportproofError as error:
            outcome.problems.append(str(error).replace(f"{results}/", ""))
        except Exception as error:  # records that agree with their digests can still be nonsense
            outcome.problems.append(f"{MANIFEST}: its records do not fit: {describe(error)}")
    return outcome


def verified(results: Path, name: Path) -> tuple[Evidence, Report]:
    """Results to build on, or an error if they do not verify. `name` is the user's for them."""
    outcome = verify(results)
    if outcome.problems or outcome.report is None:
        raise ExportproofError(
            f"{name} does not verify. {outcome.problems[0]} Run the workflow again to restore it; "
            "`exportproof verify` lists all that differs."
        )
    return outcome.evidence, outcome.report


def has_own_task(stored: RowRecords) -> bool:
    return stored.fixture is not None and stored.fixture.task not in registry.TASKS


def derived_parity(results: Path, study: Study, stored: RowRecords) -> Parity:
    """A row's verdict from its stored outputs, by this build and with no code of the user's."""
    model = next(model for model in study.models if model.name == stored.place.model)
    folders, gates = row_folders(results, stored.place), stored.planned.gates
    if not has_own_task(stored):
        return judge_row(folders, gates, model.outputs, make_task)
    task = _replaying(stored.parity)
    return _with_summing_up(judge_row(folders, gates, model.outputs, lambda _: task), stored.parity)


def _replaying(stored: Parity) -> AnswerCheck:
    """What stands in for a user's own task: it gives the answers that are stored."""
    answers = {sample.name: sample.answer for sample in stored.samples}

    class Replay(AnswerCheck):
        metric = stored.quality.metric if stored.quality else AnswerCheck.metric
        lower_is_better = bool(stored.quality and stored.quality.lower_is_better)

        def compare(self, pair: Pair) -> Answer | None:
            return answers.get(pair.case)

        def summarise(self, answers: Sequence[Answer]) -> tuple[dict[str, float], list[str]]:
            return {}, []

    return Replay()


def _derive(outcome: Verification) -> None:
    results, manifest = outcome.evidence.results, outcome.evidence.manifest
    vouched = set(outcome.evidence.checked)
    if unlisted := {"study.json", "summary.json"} - vouched:
        raise ExportproofError(f"{MANIFEST}: has no digest of {listed(sorted(unlisted))}.")
    for row in manifest.rows:
        step = outcome.evidence.steps.get(row.folders.get("parity", ""))
        if row.record not in vouched and not (step and step.error):
            raise ExportproofError(f"{MANIFEST}: has no digest of {row.record}.")
    study = files.read(results / "study.json", Study)
    report = collect(results, study, Selection(list(manifest.rows), notes=list(manifest.notes)))
    same_code = manifest.code == code_digest(report)
    outcome.problems += _missing_rows(report)
    for stored in report.records:
        found = _check_verdict(results, study, stored, same_code)
        # A later build may have learnt to excuse what an earlier one failed. No pass rests on that.
        if found and not same_code and stored.parity.verdict in ("fail", "error"):
            outcome.limits.append(
                f"This build judges a row that did not pass otherwise. {found[0]}"
            )
        else:
            outcome.problems += found
    if own := dict.fromkeys(s.place.model for s in report.records if has_own_task(s)):
        outcome.limits.append(
            f"The task of {listed(own)} is the user's own, and no code from results is ever run: "
            "the numeric gates were derived again, and the task's stored answers carried over."
        )

    summary = files.read(results / "summary.json", Summary)
    found = differences(*(s if same_code else _lasting(s) for s in (summary, report.summary)))
    outcome.problems += _told("summary.json", found, "the records give")
    if outcome.problems:
        return
    # From here on the stored figures are used, as their last digits may differ by processor.
    outcome.report = report = dataclasses.replace(report, summary=summary)
    if same_code:
        outcome.problems += _check_tables(outcome.evidence, report)
    else:
        outcome.limits.append(
            f"Another build of exportproof ({manifest.exportproof}) wrote these results, and its "
            "wording may differ. Verdicts and errors were derived again; the tables were checked "
            "against their digests only."
        )


def _missing_rows(report: Report) -> Iterator[str]:
    """Leaving out a failing row would be the easiest way to a pass."""
    present = {(row.model, row.artifact, row.backend) for row in report.summary.rows}
    for model in report.study.models:
        for row in model.rows:
            if (model.name, row.artifact, row.backend) not in present:
                yield f"{MANIFEST}: lacks the row {model.name} / {row.artifact} / {row.backend}."


def _check_verdict(results: Path, study: Study, stored: RowRecords, same_code: bool) -> list[str]:
    if "parity" in stored.steps and stored.steps["parity"].error:
        return []  # the judge itself broke, and the row is an error
    sides = [stored.parity, derived_parity(results, study, stored)]
    found = differences(*(p if same_code else _fields(p, LASTING) for p in sides))
    return _told(stored.place.record, found, "the stored outputs give")


def _with_summing_up(derived: Parity, stored: Parity) -> Parity:
    """Add what only a user's own task can say. That can fail a row, and never pass one."""
    if stored.verdict == "error" or not derived.samples:
        return stored if stored.verdict == "error" else derived
    if stored.verdict == "fail":
        carried: dict = _fields(stored, OF_A_FAILURE)
        derived = dataclasses.replace(derived, verdict="fail", **carried)
    return dataclasses.replace(derived, metrics=stored.metrics | derived.metrics)


def _check_tables(evidence: Evidence, report: Report) -> Iterator[str]:
    results, manifest = evidence.results, evidence.manifest
    names = (n + suffix for n, _ in figures.planned_figures(report) for suffix in figures.SUFFIXES)
    written = render(report, {name: (results / name).read_bytes() for name in names})
    wrong = [
        name
        for name in sorted({*written, *manifest.files})
        if name not in written
        or hashlib.sha256(written[name]).hexdigest() != manifest.files.get(name)
    ]
    yield from (f"{name}: is not what the records give." for name in wrong)
    derived = build_manifest(report, results, written)
    derived = dataclasses.replace(
        derived, exportproof=manifest.exportproof, files=manifest.files, seal=manifest.seal
    )
    yield from _told(MANIFEST, differences(manifest, derived), "the records give")


def _lasting(summary: Summary) -> dict[str, object]:
    return {"passed": summary.passed, "rows": [_fields(r, LASTING_IN_ROWS) for r in summary.rows]}


def _fields(record: object, names: tuple[str, ...]) -> dict[str, object]:
    return {name: getattr(record, name) for name in names}


def _told(name: str, found: list[str], source: str) -> list[str]:
    more = f" {counted(len(found) - 1, 'more value')} too." if len(found) > 1 else ""
    return [f"{name}: {found[0]} as {source}.{more}"] if found else []
