"""Make an artifact, or bring in a ready-made one, and inspect the file."""

import dataclasses

import msgspec

from exportproof import registry
from exportproof.cache.digests import digest_of, files_under, hash_file
from exportproof.errors import ExportproofError
from exportproof.exporting.ready_made import copy, copy_file, fetch
from exportproof.exporting.specs import ExportSpec
from exportproof.records import files
from exportproof.records.artifacts import Artifact
from exportproof.steps.job import Job


def run(spec: ExportSpec, job: Job) -> None:
    if spec.python:
        digest = hash_file(spec.python.file)
        artifact = Artifact(spec.format, spec.precision, None, foreign=True, sha256=digest)
    else:
        artifact = _described(_made(spec, job), job)
    if spec.conversion and spec.conversion.dynamic:
        artifact = _as_dynamic(artifact)
    for file in spec.tokenizer:
        copy_file(file, job.out / "tokenizer" / file.name)
    files.write(job.out / "artifact.json", artifact)

    # A fixture learns nothing from an artifact that is not in these.
    inputs = artifact.inspection.inputs if artifact.inspection else None
    classifier = artifact.inspection.classifier if artifact.inspection else None
    shapes = inputs and [dataclasses.replace(declared, dtype="") for declared in inputs]
    job.facets["signature"] = digest_of(msgspec.to_builtins((inputs, classifier)))
    job.facets["shapes"] = digest_of(msgspec.to_builtins((shapes, classifier)))


def _made(spec: ExportSpec, job: Job) -> Artifact:
    ready = spec.file and copy(spec, job.out)
    if spec.hub:
        ready = fetch(spec, spec.hub, job.out, job.results)
    if spec.conversion is None:
        assert ready is not None
        return Artifact(spec.format, spec.precision, ready.name, foreign=True)

    from exportproof.exporting import conversion, weights_only  # these need torch
    from exportproof.tasks.source import Source

    source = Source(spec.conversion.model, job.folder("checkpoint"))
    if registry.FORMATS[spec.format].graph:
        return weights_only.convert(spec, source, job.out, ready)
    return conversion.convert(spec, source, job.out)


def _as_dynamic(artifact: Artifact) -> Artifact:
    assert artifact.inspection is not None
    inputs = tuple(dataclasses.replace(i, dynamic=True) for i in artifact.inspection.inputs)
    return dataclasses.replace(
        artifact, inspection=dataclasses.replace(artifact.inspection, inputs=inputs)
    )


def _described(artifact: Artifact, job: Job) -> Artifact:
    assert artifact.file is not None
    path = job.out / artifact.file
    inspector = registry.FORMATS[artifact.format].part("inspection")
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
