"""Keys that are accepted where they have no effect. The rows warn, so that old configs still run.

A task warns of the rest itself, as only it knows what it reads.
"""

from collections.abc import Iterator, Mapping, Sequence

from exportproof.config.artifacts import ResolvedArtifact, holds_only_weights
from exportproof.config.backends import Backend
from exportproof.config.generation import generates
from exportproof.config.paths import is_code
from exportproof.config.schema import ArtifactConfig, GatesConfig, ModelConfig
from exportproof.parts import HANDWRITTEN
from exportproof.records.study import UnusedKey
from exportproof.registry import FORMATS

NOT_SEEDED = "it is for seeded inputs, and this row has real ones"
ONLY_STATE = "a model that generates has one only for the cache of a Core ML export"


def of_artifacts(
    config: ModelConfig, artifacts: Sequence[ResolvedArtifact]
) -> dict[str, tuple[UnusedKey, ...]]:
    """By artifact: those of the model's keys, and of its own."""
    entries = config.artifacts if isinstance(config.artifacts, dict) else {}
    shared = (*_of_model(config, artifacts, entries), *_of_gates(config.gates, config, artifacts))
    found = {artifact.name: shared for artifact in artifacts}
    for artifact in artifacts:
        if entry := entries.get(artifact.name):
            own = (*_of_entry(entry, config, artifact), *_of_gates(entry.gates, config, [artifact]))
            found[artifact.name] = tuple(dict.fromkeys((*shared, *own)))
    return found


def of_backend(backend: Backend) -> Iterator[UnusedKey]:
    if backend.options.get("min_placement") and backend.options.get("provider") == "cpu":
        yield UnusedKey("min_placement", "the provider `cpu` takes every node")


def _of_model(
    config: ModelConfig,
    artifacts: Sequence[ResolvedArtifact],
    entries: Mapping[str, ArtifactConfig],
) -> Iterator[UnusedKey]:
    chains = [pipeline.chain for pipeline in config.pipelines.values() if pipeline.chain]
    if any(chain.given("windows") for chain in chains):
        yield UnusedKey("windows", NOT_SEEDED, unless="seeded")
    if config.reference and entries and all(entry.reference for entry in entries.values()):
        yield UnusedKey("reference", "every artifact has one of its own")
    if all(artifact.stored for artifact in artifacts):
        keys = ("cases", "length", "probes", *(() if chains else ("axes", "workloads")))
        for key in config.given(*keys):
            yield UnusedKey(key, "only the inputs of the stored `reference` are run")
        return
    if config.given("probes") and not (config.source or any(a.sibling for a in artifacts)):
        yield UnusedKey("probes", "probes need a `source`, or another artifact as the `reference`")
    if config.axes and not chains:  # which also take the lengths of their windows from it
        yield UnusedKey("axes", NOT_SEEDED, unless="seeded")
    for name, workload in config.workloads.items():
        if workload.axes:
            yield UnusedKey(f"workloads.{name}.axes", NOT_SEEDED, unless="seeded")
        if workload.case and not chains:
            yield UnusedKey(f"workloads.{name}.case", "the inputs are seeded", unless="cases")
    if config.given("slots") and not any(map(_is_sized_here, artifacts)):
        yield UnusedKey("slots", "no artifact is a static export or a static hand-written port")
    if config.length and generates(config.task):
        if not any(_has_state(artifact) and not artifact.length for artifact in artifacts):
            yield UnusedKey("length", ONLY_STATE)
    elif config.length and config.workloads and not any(a.options for a in artifacts):
        reason = "nothing is exported, and `workloads` says what to time"
        yield UnusedKey("length", reason, unless="seeded")


def _of_entry(
    entry: ArtifactConfig, config: ModelConfig, artifact: ResolvedArtifact
) -> Iterator[UnusedKey]:
    if entry.tokenizer:
        yield UnusedKey("tokenizer", "the source gives no token ids to compare", unless="tokens")
    if generates(config.task):
        if entry.dynamic:
            yield UnusedKey("dynamic", "a model that generates takes any length without it")
        if entry.length and not _has_state(artifact):
            yield UnusedKey("length", ONLY_STATE)
    elif entry.length and artifact.stored:
        yield UnusedKey("length", "only the inputs of the stored `reference` are run")


def _of_gates(
    gates: GatesConfig, config: ModelConfig, artifacts: Sequence[ResolvedArtifact]
) -> Iterator[UnusedKey]:
    # A ready-made file may be quantised whatever its `precision` says.
    weights = (a.export for a in artifacts if a.export and holds_only_weights(a.format))
    if not any(spec.file or spec.hub or spec.precision != "fp16" for spec in weights):
        for key in gates.given("min_quantisation_snr_db", "max_quantisation_error"):
            yield UnusedKey(key, "it is a gate for quantised GGUF files")
    if gates.given("max_probability_error") and not is_code(config.task or ""):
        reason = "the task compares no probabilities"
        yield UnusedKey("max_probability_error", reason, unless="probabilities")
    if gates.given("min_agreement"):
        reason = "no argmaxes or whole numbers are compared"
        yield UnusedKey("min_agreement", reason, unless="agreement")


def _is_sized_here(artifact: ResolvedArtifact) -> bool:
    return (bool(artifact.options) or artifact.format == HANDWRITTEN) and not artifact.dynamic


def _has_state(artifact: ResolvedArtifact) -> bool:
    return bool(artifact.options) and FORMATS[artifact.format].cache == "state"
