"""The manifest: each row's record, and the digests, versions and host that it rests on."""

import dataclasses
import hashlib
import importlib.metadata
from collections.abc import Mapping
from pathlib import Path

import msgspec

from exportproof.cache.claims import seal_of
from exportproof.cache.code import REGISTRY, CodeDigests
from exportproof.cache.digests import Digests, digest_of, hash_file
from exportproof.locations import PACKAGE
from exportproof.records.manifest import Manifest, ManifestRow
from exportproof.records.provenance import FILE
from exportproof.records.summary import FORMAT
from exportproof.registry import TASKS
from exportproof.report.collecting import Report, RowRecords


def build_manifest(report: Report, results: Path, written: Mapping[str, bytes]) -> Manifest:
    folders = sorted({f for stored in report.records for f in stored.place.folders.values()})
    manifest = Manifest(
        format=FORMAT,
        exportproof=_version(),
        code=code_digest(report),
        rows=tuple(map(manifest_row, report.records)),
        steps={folder: hash_file(results / folder / FILE) for folder in folders},
        files={name: hashlib.sha256(written[name]).hexdigest() for name in sorted(written)},
        notes=report.summary.notes,
    )
    return dataclasses.replace(manifest, seal=seal_of(msgspec.to_builtins(manifest)))


def manifest_row(stored: RowRecords) -> ManifestRow:
    place, steps = stored.place, stored.steps
    roles = [role for role in ("checkpoint", "artifact", "fixture", "run") if role in steps]
    settings = [steps[role].settings for role in roles]
    return ManifestRow(
        place.model,
        place.artifact,
        place.backend,
        place.host,
        place.record,
        dict(sorted(place.folders.items())),
        artifact_sha256=stored.artifact.sha256 if stored.artifact else None,
        fixture_sha256=steps["fixture"].digest,
        checkpoint_sha256=stored.checkpoint.sha256 if stored.checkpoint else None,
        config_sha256=digest_of(settings),
        packages={role: steps[role].packages for role in roles},
    )


def code_digest(report: Report) -> str:
    """A digest of the code that turned these rows' stored outputs into verdicts and tables."""
    tasks = sorted({TASKS[row.task].module for row in report.summary.rows if row.task in TASKS})
    code = CodeDigests(Digests()).of(("judge", "records", "report", *tasks))
    return digest_of([code, hash_file(PACKAGE / REGISTRY)])


def _version() -> str:
    try:
        return importlib.metadata.version("exportproof")
    except importlib.metadata.PackageNotFoundError:
        return "not installed"
