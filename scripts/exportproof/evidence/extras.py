"""What lies among results without being part of their evidence."""

from collections.abc import Iterator
from pathlib import PurePosixPath

from exportproof.cache.claims import contents, is_placeholder, record_in
from exportproof.evidence.integrity import Evidence
from exportproof.records.kinds import KINDS, place
from exportproof.records.manifest import FILE as MANIFEST
from exportproof.records.manifest import NO_WEIGHTS
from exportproof.records.provenance import FILE
from exportproof.report import history

# What a run writes for its own use.
WORKING_FILES = [
    *("steps.jsonl", "logs/gate.log", "*/revisions/*.json", "*/revisions/*.files"),
    *(place(name, "*/*/*") for kind in KINDS.values() for name in (kind.log, kind.index) if name),
    f"{history.FOLDER}/{history.ENTRY}",
]


def extras(evidence: Evidence) -> list[str]:
    """A sentence for each: first what could be taken for a part of the report."""
    results, manifest = evidence.results, evidence.manifest
    known = {MANIFEST, FILE, NO_WEIGHTS, *manifest.files}
    for folder in manifest.steps:
        step = evidence.steps.get(folder) or record_in(results / folder)
        known.update(f"{folder}/{name}" for name in (FILE, *(step.files if step else ())))
    names = [
        name
        for name in _contents(evidence, "", known)
        if name not in known
        and not (name.endswith(f"/{FILE}") and is_placeholder(results / name))
        and not any(PurePosixPath("/", name).match(f"/{pattern}") for pattern in WORKING_FILES)
    ]
    earlier = []
    for folder, _, file in (name.rpartition("/") for name in names):
        if file == FILE and (step := record_in(results / folder)):
            earlier.append(f"{folder}: holds a result that is not current, and no evidence.")
            known.update(f"{folder}/{name}" for name in (FILE, *step.files))
    rest = [name for name in names if name not in known]
    rest.sort(key=lambda name: not name.startswith(("tables/", "figures/")))
    return [*(f"{n}: is not in the manifest, and no part of the evidence." for n in rest), *earlier]


def _contents(evidence: Evidence, prefix: str, known: set[str]) -> Iterator[str]:
    """A link is followed only where it leads to evidence."""
    for name in (prefix + name for name in contents(evidence.results / prefix)):
        is_link = (evidence.results / name).is_symlink()
        if is_link and any(other.startswith(f"{name}/") for other in known):
            yield from _contents(evidence, f"{name}/", known)
        else:
            yield name
