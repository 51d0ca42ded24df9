"""Which records belong in the summary: this run's own, and other hosts' while they still hold."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from exportproof.cache.claims import is_placeholder, record_in
from exportproof.cache.digests import Digests
from exportproof.cache.origins import origin
from exportproof.errors import describe
from exportproof.judge.rows import RowFolders, judge_row
from exportproof.privacy import without_secrets
from exportproof.records import files, kinds
from exportproof.records.kinds import KINDS
from exportproof.records.manifest import RowPlace
from exportproof.records.provenance import FILE, Provenance
from exportproof.records.study import PlannedModel, PlannedRow, Study
from exportproof.records.verdicts import Parity
from exportproof.report.differences import differences
from exportproof.report.other_hosts import OtherHosts
from exportproof.report.wording import listed
from exportproof.tasks.loading import make_task
from exportproof.tasks.protocol import Task

SHARED = ("checkpoint", "artifact", "fixture")  # the roles that are the same on every host
JUDGED_AGAIN = "tables/judged-again"
OwnTask = Callable[[str], Task | None]  # by model; None where its task is a built-in one


@dataclass
class Selection:
    places: list[RowPlace] = field(default_factory=list)
    verdicts: dict[str, Parity] = field(default_factory=dict)  # those judged again, by record
    notes: list[str] = field(default_factory=list)

    def replace_verdict(self, place: RowPlace, parity: Parity) -> RowPlace:
        """The place of a row whose verdict is this one, and not its stored one."""
        record = f"{JUDGED_AGAIN}/{place.model}/{place.host}/{place.artifact}/{place.backend}.json"
        self.verdicts[record] = parity
        kept = {role: folder for role, folder in place.folders.items() if role != "parity"}
        return dataclasses.replace(place, record=record, folders=kept)


def own_place(results: Path, model: str, row: PlannedRow, done: Mapping[str, str]) -> RowPlace:
    """`done` holds the folder of each of this run's steps, by its id."""
    names = (model, f"{model}/{row.artifact}", f"{model}/{row.artifact}/{row.backend}")
    steps = ((kind.role, f"{rule}/{name}") for rule, kind in KINDS.items() for name in names)
    folders = {role: done[step] for role, step in steps if step in done and role != "summary"}
    host = files.read(results / folders["run"] / FILE, Provenance).host or ""
    record = f"{folders['parity']}/parity.json"
    return RowPlace(model, row.artifact, row.backend, host, record, folders)


def why_stale(theirs: Provenance, ours: Provenance) -> str | None:
    """Two runs of one row are of the same thing when all but their hosts is equal."""
    roles = sorted({*theirs.inputs, *ours.inputs})
    if other := [role for role in roles if theirs.inputs.get(role) != ours.inputs.get(role)]:
        return f"made from another {listed(other)}"
    if theirs.settings != ours.settings:
        return "run with other backend options"
    return None


def row_folders(results: Path, place: RowPlace) -> RowFolders:
    artifact = place.folders.get("artifact")
    return RowFolders(
        results / place.folders["run"],
        results / place.folders["fixture"],
        results / artifact if artifact else None,
    )


def select(
    study: Study,
    done: Mapping[str, str],
    others: OtherHosts,
    own_task: OwnTask,
) -> Selection:
    results, selection = others.results, Selection()
    digests = Digests(results / ".store" / "digests.tsv")
    left_out: dict[tuple[str, str, str], list[str]] = {}
    for model in study.models:
        hosts = sorted(path.name for path in (results / model.name).glob("runs/[!.]*"))
        for row in model.rows:
            ours = own_place(results, model.name, row, done)
            selection.places.append(ours)
            for host in hosts:
                run = f"{model.name}/runs/{host}/{row.artifact}/{row.backend}"
                is_there = any(not is_placeholder(path) for path in (results / run).glob("*"))
                if host == ours.host or not is_there:
                    continue
                if reason := _why_unfit(run, host, ours, others, digests):
                    rows = left_out.setdefault((model.name, host, reason), [])
                    rows.append(f"{row.artifact}/{row.backend}")
                    continue
                theirs = _their_place(results, run, host, ours, digests)
                selection.places.append(judged_again(results, theirs, model, own_task, selection))
    selection.notes += [
        f"Left out, as {reason}: {listed(rows)} of {model} on {host}. Run the workflow there again."
        for (model, host, reason), rows in left_out.items()
    ]
    return selection


def judged_again(
    results: Path, place: RowPlace, model: PlannedModel, own_task: OwnTask, selection: Selection
) -> RowPlace:
    """Another host's verdict is never taken on trust: the gates or the judge may have changed."""
    gates = model.row(place.artifact, place.backend).gates
    try:
        folders, task = row_folders(results, place), own_task(model.name)
        parity = judge_row(folders, gates, model.outputs, lambda name: task or make_task(name))
    except Exception as error:  # a user's task can raise anything, and the other rows must show
        cause = without_secrets(describe(error), results, results.parent)
        parity = Parity("error", gates, reasons=(f"It could not be judged again. {cause}",))
    stored = results / place.record
    current = "parity" in place.folders and stored.exists()
    if current and not differences(files.read(stored, Parity), parity):
        return place
    return selection.replace_verdict(place, parity)


def _why_unfit(
    run: str, host: str, ours: RowPlace, others: OtherHosts, digests: Digests
) -> str | None:
    theirs = _intact(others.results / run, digests)
    if theirs is None or theirs.host != host:
        return "damaged or incomplete"
    if edited := others.edited(f"{ours.model}/{ours.artifact}/{ours.backend}", theirs, digests):
        return f"run before an edit to {listed(edited)}"
    return why_stale(theirs, files.read(others.results / ours.folders["run"] / FILE, Provenance))


def _their_place(results: Path, run: str, host: str, ours: RowPlace, digests: Digests) -> RowPlace:
    """The run, with those of the host's other records that were made from this very run."""
    row = f"{ours.artifact}/{ours.backend}"
    made_from = origin(files.read(results / run / FILE, Provenance))
    folders = {role: ours.folders[role] for role in SHARED if role in ours.folders} | {"run": run}
    for rule, link in (("parity", "run"), ("diagnose", "run"), ("benchmark", f"run/{row}")):
        role, folder = (
            KINDS[rule].role,
            kinds.place(KINDS[rule].folder, f"{ours.model}/{row}", host),
        )
        step = _intact(results / folder, digests)
        if role in ours.folders and step and step.inputs.get(link) == made_from:
            folders[role] = folder
    record = f"{ours.model}/rows/{host}/{row}/parity.json"
    return dataclasses.replace(ours, host=host, record=record, folders=folders)


def _intact(folder: Path, digests: Digests) -> Provenance | None:
    step = record_in(folder)
    return step if step and digests.files(folder, step.files) == step.files else None
