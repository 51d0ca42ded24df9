"""Make an artifact, or bring in a ready-made one, and inspect the file."""

import dataclasses
import shutil
from pathlib import Path, PurePosixPath

import msgspec

from exportproof import registry
from exportproof.cache import watch
from exportproof.cache.digests import digest_of, files_under, hash_file
from exportproof.config.folders import TOKENIZER_FILES, TOKENIZER_SETTINGS
from exportproof.config.specs import ExportSpec, HubRepo
from exportproof.errors import ExportproofError
from exportproof.records import files
from exportproof.records.artifacts import Artifact
from exportproof.steps.job import Job


def run(spec: ExportSpec, job: Job) -> None:
    if spec.python:
        code = spec.python.file
        artifact = Artifact("python", spec.precision, None, foreign=True, sha256=hash_file(code))
    elif registry.is_graphless(spec.format):
        ready = _fetch(spec, spec.hub, job) if spec.hub else spec.file and _copy(spec, job.out)
        artifact = _described(registry.module("steps.graphless").convert(spec, job, ready), job)
    elif spec.conversion:
        artifact = _described(registry.module("steps.conversion").convert(spec, job), job)
    else:
        path = _fetch(spec, spec.hub, job) if spec.hub else _copy(spec, job.out)
        artifact = _described(Artifact(spec.format, spec.precision, path.name, foreign=True), job)
    if spec.conversion and spec.conversion.dynamic:
        artifact = _as_dynamic(artifact)
    for file in spec.tokenizer:
        _copy_file(file, job.out / "tokenizer" / file.name)
    files.write(job.out / "artifact.json", artifact)

    # A fixture learns nothing from an artifact that is not in these.
    inputs = artifact.inspection.inputs if artifact.inspection else None
    classifier = artifact.inspection.classifier if artifact.inspection else None
    shapes = inputs and [dataclasses.replace(declared, dtype="") for declared in inputs]
    job.facets["signature"] = digest_of(msgspec.to_builtins((inputs, classifier)))
    job.facets["shapes"] = digest_of(msgspec.to_builtins((shapes, classifier)))


def _as_dynamic(artifact: Artifact) -> Artifact:
    assert artifact.inspection is not None
    inputs = tuple(dataclasses.replace(i, dynamic=True) for i in artifact.inspection.inputs)
    return dataclasses.replace(
        artifact, inspection=dataclasses.replace(artifact.inspection, inputs=inputs)
    )


def _described(artifact: Artifact, job: Job) -> Artifact:
    assert artifact.file is not None
    path = job.out / artifact.file
    inspector = registry.module(f"formats.{artifact.format}.inspection")
    inspection = artifact.inspection or inspector.inspect(path)
    if broken := [f.message for f in inspection.findings if f.severity == "error"]:
        raise ExportproofError(" ".join(broken))
    parts = [path / name for name in files_under(path)] if path.is_dir() else [path]
    parts += [job.out / name for name in inspector.companions(path)]
    digests = {part.relative_to(job.out).as_posix(): job.digest(part) for part in parts}
    return dataclasses.replace(
        artifact,
        inspection=inspection,
        notes=(*artifact.notes, *inspection.notes),
        sha256=digests[artifact.file] if list(digests) == [artifact.file] else digest_of(digests),
        size_bytes=sum(part.stat().st_size for part in parts),
    )


def _copy(spec: ExportSpec, folder: Path) -> Path:
    assert spec.file is not None
    target = folder / f"model{spec.file.suffix.lower()}"
    if spec.file.is_dir():
        for name in files_under(spec.file):
            _copy_file(spec.file / name, target / name)
        target.mkdir(exist_ok=True)
    else:
        _copy_file(spec.file, target)
    for name in registry.module(f"formats.{spec.format}.inspection").companions(spec.file):
        companion = spec.file.parent / name
        watch.files.add(companion)
        if companion.is_file():
            _copy_file(companion, folder / name)
    return target


def _fetch(spec: ExportSpec, repo: HubRepo, job: Job) -> Path:
    from exportproof.sources.hub import Snapshot, fetch_all

    snapshot = Snapshot(repo, job.results)
    path = PurePosixPath(spec.hub_file or "")
    target = job.out / f"model{path.suffix.lower()}"
    if str(path) in snapshot.names:
        snapshot.fetch(str(path), target)
    elif not fetch_all(snapshot, list, str(path), target):
        graphs = [name for name in snapshot.names if registry.format_of(name)]
        raise ExportproofError(
            f'{repo.repo} has no "{path}". It has: {", ".join(graphs) or "no graph"}.'
        )
    for name in registry.module(f"formats.{spec.format}.inspection").companions(target):
        if str(path.parent / name) in snapshot.names:
            snapshot.fetch(str(path.parent / name), job.out / name)
    if spec.hub_tokenizer and set(TOKENIZER_FILES) & set(snapshot.names):
        for name in {*TOKENIZER_FILES, *TOKENIZER_SETTINGS} & set(snapshot.names):
            snapshot.fetch(name, job.out / "tokenizer" / name)
    return target


def _copy_file(source: Path, target: Path) -> None:
    """A link would let a later edit of the user's file change the results."""
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)
