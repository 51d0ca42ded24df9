"""Make the tensors that an artifact gets, and the reference's outputs on exactly those."""

from exportproof.fixtures.adapting import adapted, add_reading
from exportproof.fixtures.baselines import rebase
from exportproof.fixtures.building import build_fixture
from exportproof.fixtures.generation import build_generation
from exportproof.fixtures.references import (
    ArtifactReference,
    LoneReference,
    Reference,
    SourceReference,
)
from exportproof.fixtures.specs import FixtureSpec
from exportproof.fixtures.streams import build_stream
from exportproof.records import files
from exportproof.records.artifacts import Artifact, Classifier
from exportproof.steps.job import Job
from exportproof.tasks.protocol import Generator
from exportproof.tasks.source import Source


def run(spec: FixtureSpec, job: Job) -> None:
    source, sibling = Source(spec.model, job.optional("checkpoint")), job.optional("reference")
    signature, episode, folder = None, None, job.optional("artifact")
    artifact = files.read(folder / "artifact.json", Artifact) if folder else None
    if isinstance(source.task, Generator):
        return build_generation(spec, source, artifact, job.out)
    if folder and artifact:
        if spec.stream:
            return build_stream(spec, source, artifact, sibling, job.out)
        episode = source.task.driver.record()  # its driver feeds each graph, and so fits none
        signature = artifact.inspection.inputs if artifact.inspection and not episode else None
        if artifact.file and artifact.baseline != "source":
            source.weights = folder / artifact.file
    reference: Reference | None = None
    if source.checkpoint:
        reference = SourceReference(source, job.threads)
    elif sibling:
        reference = (LoneReference if spec.is_lone else ArtifactReference)(sibling, source.task)
    signature = signature and adapted(signature, spec, source.task, reference)
    build_fixture(spec, source, signature, reference, job.out, episode)
    if signature and artifact:
        other = files.read(sibling / "artifact.json", Artifact) if sibling else None
        add_reading(job.out, signature, _classifier(artifact), _classifier(other))
    if artifact and artifact.baseline != "source":
        del source, reference  # so that one model is in memory at a time
        rebase(job.out, artifact.baseline, Source(spec.model, job.folder("checkpoint")))


def _classifier(artifact: Artifact | None) -> Classifier | None:
    return artifact.inspection.classifier if artifact and artifact.inspection else None
