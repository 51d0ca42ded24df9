"""Make an artifact, or bring in a ready-made one, and inspect the file."""

import dataclasses
import functools
from pathlib import Path, PurePosixPath

import msgspec

from exportproof import registry
from exportproof.cache.digests import digest_of, hash_file
from exportproof.exporting.describing import described
from exportproof.exporting.ready_made import copy, copy_file, fetch, with_siblings
from exportproof.exporting.specs import ExportSpec
from exportproof.parts import MAIN
from exportproof.records import files
from exportproof.records.artifacts import Artifact, Inspection
from exportproof.signature import Signature
from exportproof.steps.job import FORECAST_FACETS, Job


def run(spec: ExportSpec, job: Job) -> None:
    if spec.python:
        digest = hash_file(spec.python.file)
        artifact = Artifact(spec.format, spec.precision, None, foreign=True, sha256=digest)
    else:
        artifact = described(_made(spec, job.out, job), job.out, job.digest)
    artifact = _with_dynamic_marked(artifact, spec)
    for file in spec.tokenizer:
        copy_file(file, job.out / "tokenizer" / file.name)
    files.write(job.out / "artifact.json", artifact)

    # A fixture learns nothing from an artifact that is not in these.
    job.facets |= _facets_of_inputs(artifact)
    each = {name: g.inspection for name, g in (artifact.graphs or {MAIN: artifact}).items()}
    layout = {n: i and (i.inputs, i.outputs, i.states, i.left_padding) for n, i in each.items()}
    job.facets["layout"] = digest_of(msgspec.to_builtins(layout))


def _facets_of_inputs(artifact: Artifact) -> dict[str, str]:
    inputs = artifact.inspection.inputs if artifact.inspection else None
    classifier = artifact.inspection.classifier if artifact.inspection else None
    shapes = inputs and [dataclasses.replace(declared, dtype="") for declared in inputs]
    return {
        "signature": digest_of(msgspec.to_builtins((inputs, classifier))),
        "shapes": digest_of(msgspec.to_builtins((shapes, classifier))),
    }


def _forecast(spec: ExportSpec, job: Job, inputs: Signature) -> None:
    # Only once: if the export runs again, a fixture may be reading the first forecast already.
    if job.forecast and not (job.forecast / FORECAST_FACETS).exists():
        expected = Artifact(spec.format, spec.precision, None, inspection=Inspection(inputs, ()))
        expected = _with_dynamic_marked(expected, spec)
        files.write(job.forecast / "artifact.json", expected)
        files.replace(job.forecast / FORECAST_FACETS, files.encode(_facets_of_inputs(expected)))


def _made(spec: ExportSpec, folder: Path, job: Job) -> Artifact:
    if spec.hub and spec.generates:
        spec = with_siblings(spec, spec.hub, job.results)
    if spec.graphs:
        graphs = {name: _made(graph, folder, job) for name, graph in spec.graphs.items()}
        names = ", ".join(str(graph.file) for graph in graphs.values())
        notes = (f"Its graphs are {names}.",) if spec.generates else ()
        return Artifact(spec.format, spec.precision, None, foreign=True, notes=notes, graphs=graphs)
    ready = spec.file and copy(spec, folder)
    if spec.hub:
        ready = fetch(spec, spec.hub, folder, job.results)
    if spec.conversion is None:
        name = PurePosixPath(spec.file or spec.hub_file or "").name
        notes = (f"Its graph is {name}.",) if spec.generates and registry.format_of(name) else ()
        return Artifact(spec.format, spec.precision, spec.file_name, foreign=True, notes=notes)

    from exportproof.exporting import conversion, weights_only  # these need torch
    from exportproof.tasks.source import Source

    source = Source(spec.conversion.model, job.folder("checkpoint"))
    if registry.FORMATS[spec.format].graph:
        return weights_only.convert(spec, source, folder, ready)
    return conversion.convert(spec, source, folder, functools.partial(_forecast, spec, job))


def _with_dynamic_marked(artifact: Artifact, spec: ExportSpec) -> Artifact:
    if not (spec.conversion and spec.conversion.dynamic):
        return artifact
    assert artifact.inspection is not None
    inputs = tuple(dataclasses.replace(i, dynamic=True) for i in artifact.inspection.inputs)
    return dataclasses.replace(
        artifact, inspection=dataclasses.replace(artifact.inspection, inputs=inputs)
    )
