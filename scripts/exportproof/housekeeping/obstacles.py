"""The user's files that a run would have to move or overwrite, and for which it is refused."""

from collections.abc import Iterator
from pathlib import Path

from exportproof.cache.claims import claims, contents, intruders, occupant, record_in
from exportproof.cache.store import Store
from exportproof.errors import ExportproofError
from exportproof.hosts.identity import identity
from exportproof.housekeeping import layout
from exportproof.plan.steps import Plan, Step
from exportproof.records.provenance import FILE
from exportproof.report import history

MOST_NAMED = 20
TAKEN = "exportproof did not write it, and needs its name"


def refuse_obstacles(plan: Plan, store: Store, used: set[str]) -> None:
    """`used` holds the places that are ours from earlier runs."""
    found = dict(_obstacles(plan, store, used))
    if not found:
        return
    lines = [f"{path}: {reason}." for path, reason in sorted(found.items())]
    if lines[MOST_NAMED:]:
        lines[MOST_NAMED:] = [f"And {len(lines) - MOST_NAMED} more."]
    advice = (
        f"Nothing was run. Move {'that' if len(found) == 1 else 'those'} elsewhere, or give the "
        "run a folder of its own with --directory."
    )
    raise ExportproofError("\n".join([*lines, advice]))


def _obstacles(plan: Plan, store: Store, used: set[str]) -> Iterator[tuple[Path, str]]:
    results, loose = plan.results, layout.loose_files(plan)
    folders = {folder.replace("*", plan.host) for folder in layout.folders(plan)}
    folders |= {history.FOLDER, *(name.rpartition("/")[0] for name in loose)}
    for path in _no_folders(results, folders):
        yield path, "is no folder, and exportproof needs its name for one"
    for name in loose:  # Snakemake deletes a job's log and outputs before it starts
        path = results / name
        if (
            path.is_symlink()
            or path.is_dir()
            or (path.exists() and not _is_ours(path, name in used))
        ):
            yield path, TAKEN
    inputs = layout.named_by_config(plan)
    for step in plan.steps:
        if "{host}" not in step.traits.folder:
            yield from _in_folder(results / step.folder(""), step, store, inputs)


def _is_ours(loose: Path, was_used: bool) -> bool:
    """A revision is told by what it holds, and a log by an earlier run's use of its name."""
    if loose.parent.name == "revisions" and loose.suffix != ".log":
        return loose.suffix == ".files" or layout.is_pin(loose) or not loose.stat().st_size
    return was_used


def _no_folders(results: Path, folders: set[str]) -> Iterator[Path]:
    """A link to a folder will do: that is how results are put on another disk."""
    for name in {parent for folder in folders for parent in (Path(folder), *Path(folder).parents)}:
        if not (path := results / name).is_dir() and (path.exists() or path.is_symlink()):
            yield path


def _in_folder(
    folder: Path, step: Step, store: Store, inputs: set[Path]
) -> Iterator[tuple[Path, str]]:
    claimed = claims(folder)
    for name in layout.foreseen(step, identity().id):
        found = occupant(folder, name)
        if found and _is_the_users(folder, found, claimed):
            yield folder / found, TAKEN
    if record := record_in(folder):
        for name in intruders(folder, record):
            whole = name.partition("/")[0]
            yield (
                folder / name,
                f"exportproof did not write it, and it would be loaded with {whole}",
            )
    for name, digest in claimed.items() if inputs else ():
        is_input = any(map((folder / name).is_relative_to, inputs))
        if is_input and occupant(folder, name) and not store.visible.is_ours(folder, name, digest):
            yield folder / name, "the config names it, but a run would put its own file back there"


def _is_the_users(folder: Path, name: str, claimed: dict[str, str]) -> bool:
    path = folder / name
    if any(f"{ours}/".startswith(f"{name}/") for ours in claimed):
        return False
    if name == FILE:  # beside files of ours, or with nothing in it, it is ours and damaged
        return not claimed and path.lstat().st_size > 0
    return path.is_symlink() or not path.is_dir() or any(contents(path))
