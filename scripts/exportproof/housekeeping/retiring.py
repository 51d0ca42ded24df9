"""Results that the config no longer lists wait in the store, and come back when it does again.

Only places that an earlier run used are touched. A folder that the user has copied from ours has
a sound step.json too, so that alone proves nothing.
"""

import os
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

from exportproof.cache.claims import claims, is_inside, manifest_in, record_in
from exportproof.cache.store import Store
from exportproof.cache.visible import remove_empty_parents
from exportproof.hosts.identity import identity
from exportproof.housekeeping import layout
from exportproof.plan.steps import Plan
from exportproof.records import files
from exportproof.records.provenance import FILE
from exportproof.report.wording import some

RETIRED = ".store/retired"
PLACES = ".store/places.txt"  # those that the last run used, a line each


def places_used(plan: Plan, store: Store) -> set[str]:
    """The folders and loose files that are ours from earlier runs."""
    results = plan.results
    if (results / PLACES).exists():
        places = set((results / PLACES).read_text(errors="replace").splitlines())
    else:  # the results were copied without the store, or written before it had this list
        manifest = manifest_in(results)
        places = set(map(layout.on_any_host, manifest.steps if manifest else ()))
        if claims(results) or store.receipts.is_dir():
            places |= layout.loose_files(plan)
    for step_id in _dropped_steps(plan, store):
        if receipt := store.receipt(step_id):
            places |= {*layout.loose_files_of(step_id), layout.on_any_host(receipt.folder)}
    # A verdict may have lost its receipt, as the first release had Snakemake delete those.
    runs = [place for place in places if "/runs/*/" in place]
    places |= {
        run.replace("/runs/*/", f"/{kind}/*/") for run in runs for kind in ("rows", "diagnoses")
    }
    return set(filter(is_inside, places))


def retire(plan: Plan, store: Store, used: set[str]) -> None:
    """Put away the places in `used` that the plan lacks, and note those that it has."""
    results, wanted = plan.results, layout.folders(plan) | layout.loose_files(plan)
    dropped_steps = _dropped_steps(plan, store)
    for step_id in dropped_steps:
        store.mend(step_id)
    dropped = _matches(results, used - wanted)
    inputs = layout.named_by_config(plan) if dropped else set()
    folders = []
    for name in dropped:
        path = results / name
        if any(file.is_relative_to(i) for i in inputs for file in _own_files(path)):
            wanted.add(layout.on_any_host(name))
            continue
        folders += [name] if record_in(path) else []
        _move(store, name, results, results / RETIRED)
    for step_id in dropped_steps:
        store.receipt_file(step_id).unlink()
    if wanted != used or not (results / PLACES).exists():
        files.replace(results / PLACES, "".join(f"{name}\n" for name in sorted(wanted)).encode())
    if folders:
        print(
            f"Put away, as the config no longer lists them: {some(folders, 3)}. They come back "
            "when it does, until `exportproof clean` frees them.",
            file=sys.stderr,
        )


def bring_back(plan: Plan, store: Store) -> None:
    """What the plan has again, unless newer results have taken its place."""
    results, retired = plan.results, plan.results / RETIRED
    if retired.is_dir():
        for name in _matches(retired, layout.folders(plan) | layout.loose_files(plan)):
            if record_in(results / name) not in (None, record_in(retired / name)):
                store.visible.withdraw(retired / name)
            elif not (results / name).is_file():
                _move(store, name, retired, results)


def retired_folders(results: Path) -> tuple[list[Path], list[Path]]:
    """Those that this host can make again, and other hosts' rows, which it cannot."""
    retired = results / RETIRED
    own: list[Path] = []
    others: list[Path] = []
    for folder in sorted(file.parent for file in retired.rglob(FILE) if record_in(file.parent)):
        name = folder.relative_to(retired).as_posix()
        is_own = layout.on_any_host(name).replace("*", identity().id) == name
        (own if is_own else others).append(folder)
    return own, others


def _move(store: Store, name: str, source: Path, target: Path) -> None:
    if (source / name).is_dir():
        store.visible.move(source / name, target / name)
    else:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(source / name, target / name)
    remove_empty_parents(source, f"{name}/{FILE}")


def _own_files(path: Path) -> list[Path]:
    return [path / name for name in claims(path)] if path.is_dir() else [path]


def _matches(root: Path, places: Iterable[str]) -> list[str]:
    """A link is the user's, and so is a file where we had a folder."""
    found = (
        path
        for place in places
        for path in root.glob(place)
        if not path.is_symlink() and (path.is_dir() or place.endswith(layout.LOOSE_SUFFIXES))
    )
    return sorted(path.relative_to(root).as_posix() for path in found)


def _dropped_steps(plan: Plan, store: Store) -> set[str]:
    found = (
        Path(parent, name).relative_to(store.receipts).as_posix().removesuffix(".json")
        for parent, _, names in os.walk(store.receipts)
        for name in names
        if name.endswith(".json")
    )
    return set(found) - {step.id for step in plan.steps}
