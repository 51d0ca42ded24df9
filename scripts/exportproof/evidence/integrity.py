"""Check the chain of digests: from the manifest to each step, its files and its inputs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from exportproof.cache.claims import is_inside, seal_of
from exportproof.cache.digests import hash_file
from exportproof.cache.origins import origin, result_digest
from exportproof.cache.store import Store
from exportproof.errors import ExportproofError
from exportproof.records import files
from exportproof.records.kinds import KINDS, holds_weights
from exportproof.records.manifest import FILE as MANIFEST
from exportproof.records.manifest import NO_WEIGHTS, Manifest, RowPlace
from exportproof.records.provenance import FILE, Provenance
from exportproof.records.summary import FORMAT


@dataclass(frozen=True)
class _Versioned:
    format: int


@dataclass
class Evidence:
    """A results folder, as far as its manifest vouches for it."""

    results: Path
    manifest: Manifest
    steps: dict[str, Provenance] = field(default_factory=dict)  # by folder
    checked: list[str] = field(default_factory=list)  # every file that matched its digest
    absent: list[str] = field(default_factory=list)  # the weights that were left out
    problems: list[str] = field(default_factory=list)  # each starts with the name of a file
    _by_inode: dict[tuple[int, int], str] = field(default_factory=dict)

    def files_that(self, test: Callable[[Provenance, str], bool]) -> set[str]:
        return {
            f"{folder}/{name}"
            for folder, step in self.steps.items()
            for name in step.files
            if test(step, name)
        }

    def check_file(self, name: str, digest: str, lister: str) -> bool:
        path = self.results / name
        if not is_inside(name):
            self.problems.append(f"{lister}: lists {name!r}, which lies outside its folder.")
        elif not path.is_file():
            self.problems.append(f"{name}: is missing.")
        elif self._digest(path) != digest:
            self.problems.append(f"{name}: has changed. Its SHA-256 is not the one in {lister}.")
        else:
            self.checked.append(name)
            return True
        return False

    def check_step(self, folder: str) -> None:
        record = f"{folder}/{FILE}"
        step = self.steps[folder] = files.read(self.results / record, Provenance)
        if step.digest != result_digest(step.files, step.error):
            self.problems.append(f"{record}: its digest is not that of its files.")
        for name, digest in step.files.items():
            optional = is_weights(step, name) and (self.results / NO_WEIGHTS).exists()
            if optional and not (self.results / folder / name).exists():
                self.absent.append(f"{folder}/{name}")
            else:
                self.check_file(f"{folder}/{name}", digest, record)

    def _digest(self, path: Path) -> str:
        status = path.stat()
        inode = (status.st_dev, status.st_ino)
        if inode not in self._by_inode or not status.st_ino:
            self._by_inode[inode] = hash_file(path)
        return self._by_inode[inode]


def is_weights(step: Provenance, name: str) -> bool:
    """Whether a file is a checkpoint's or an artifact's own. No verdict is derived from those."""
    return holds_weights(step.step) and name != KINDS[step.step].description


def check_format(path: Path) -> None:
    if (found := files.read(path, _Versioned).format) != FORMAT:
        raise ExportproofError(
            f"{path} has format {found}, and this version reads {FORMAT}. Upgrade exportproof."
        )


def check_digests(results: Path) -> Evidence:
    """Every byte is read: the memo that speeds up a run is no evidence."""
    if not (results / MANIFEST).exists():
        raise ExportproofError(
            f"{results / MANIFEST} is missing. Name the results folder of a run that has ended."
        )
    check_format(results / MANIFEST)
    manifest = files.read(results / MANIFEST, Manifest)
    evidence = Evidence(results, manifest)
    if manifest.seal != seal_of(files.read(results / MANIFEST, dict)):
        evidence.problems.append(f"{MANIFEST}: has changed. Its seal is not that of its contents.")
        return evidence
    for name, digest in manifest.files.items():
        evidence.check_file(name, digest, MANIFEST)
    for folder, digest in manifest.steps.items():
        if evidence.check_file(f"{folder}/{FILE}", digest, MANIFEST):
            evidence.check_step(folder)
    evidence.problems += dict.fromkeys(p for row in manifest.rows for p in _links(row, evidence))
    evidence.problems += _own_step(evidence)
    return evidence


def _links(row: RowPlace, evidence: Evidence) -> Iterator[str]:
    """Each of a row's steps must have been made from the very steps that lie beside it."""
    if not {"run", "fixture"} <= row.folders.keys() or any(
        folder not in evidence.manifest.steps for folder in row.folders.values()
    ):
        yield f"{MANIFEST}: the row {row.name} rests on folders that it has no digest of."
        return
    steps = {role: evidence.steps[f] for role, f in row.folders.items() if f in evidence.steps}
    port = f"{row.artifact}/{row.backend}"
    as_timed = {
        f"run/{port}": "run",
        f"artifact/{row.artifact}": "artifact",
        f"fixture/{row.artifact}": "fixture",
    }
    for role, step in steps.items():
        for name, used in step.inputs.items():
            of = as_timed.get(name, name)
            # A diagnosis outlives a change of gates, so it is not tied to the verdict.
            if of not in steps or of == "parity":
                continue
            if used not in (steps[of].digest, origin(steps[of]), *steps[of].facets.values()):
                yield (
                    f"{row.folders[role]}/{FILE}: was made from another {of} than the one in "
                    f"{row.folders[of]}."
                )


def _own_step(evidence: Evidence) -> Iterator[str]:
    """In a workflow's own folder, the summary step has recorded the manifest too."""
    results = evidence.results
    if not (results / FILE).exists():
        return
    step = files.read(results / FILE, Provenance)
    if step.files != {**evidence.manifest.files, MANIFEST: hash_file(results / MANIFEST)}:
        yield f"{MANIFEST}: it or {FILE} beside it has changed, as the two disagree."
    receipt = Store(results).receipt("summary/summary")
    whole = step.digest == result_digest(step.files, step.error)
    if not whole or (receipt and receipt.provenance != step):
        yield f"{FILE}: has changed since the summary was made."
