"""A model's pipelines: which graphs run how often, and at which precisions."""

from collections.abc import Mapping, Sequence

from exportproof.config.artifacts import ResolvedArtifact
from exportproof.config.axes import from_meta, graphs_of
from exportproof.config.problems import ConfigError, choose
from exportproof.config.schema import ModelConfig, PipelineConfig
from exportproof.quantities import quantity
from exportproof.records.pipelines import Pipeline, Stage, Variant


def resolve_pipelines(
    model_name: str,
    model: ModelConfig,
    artifacts: Sequence[ResolvedArtifact],
    meta: Mapping[str, float],
) -> tuple[Pipeline, ...]:
    pipelines = []
    for name, entry in model.pipelines.items():
        key = f"models.{model_name}.pipelines.{name}"
        if (entry.window is None) == (entry.steps is None):
            raise ConfigError(
                key,
                "needs either `window`, the seconds of a stream that one pass of its graphs "
                "covers, or `steps`, the number of sampler steps to estimate.",
            )
        if entry.once and not entry.graphs:
            raise ConfigError(f"{key}.once", "needs `graphs` too: those that run again and again.")
        if entry.workload and model.workloads:
            choose(f"{key}.workload", entry.workload, model.workloads, "a workload of this model")
        if entry.graphs:
            variants = _by_precision(key, entry, artifacts)
        else:
            variants = tuple(Variant(a.name, (Stage(model_name, a.name, 1),)) for a in artifacts)
        window = entry.window and float(from_meta(f"{key}.window", entry.window, meta, quantity))
        workload = entry.workload or next(iter(model.workloads), None)
        pipelines.append(Pipeline(name, variants, window or None, entry.steps, workload))
    return tuple(pipelines)


def _by_precision(
    key: str, entry: PipelineConfig, artifacts: Sequence[ResolvedArtifact]
) -> tuple[Variant, ...]:
    """The graphs as listed, and then with each kind of sibling in their place, where it exists."""
    precisions = {artifact.name: artifact.precision for artifact in artifacts}
    listed = [
        (choose(f"{key}.{part}", graph, precisions, "an artifact of this model"), calls, part)
        for part, graphs in (("graphs", entry.graphs), ("once", entry.once))
        for graph, calls in graphs.items()
    ]
    own = {precisions[graph] for graph, _, _ in listed}
    first = own.pop() if len(own) == 1 else "as listed"
    swaps: dict[str, dict[str, str]] = {first: {}}
    for artifact, graph in graphs_of(artifacts).items():
        if artifact != graph and (graph in entry.graphs or graph in entry.once):
            by_name = artifact.startswith(f"{graph}_")
            kind = artifact.removeprefix(f"{graph}_") if by_name else precisions[artifact]
            taken = kind == first or graph in swaps.get(kind, {})
            swaps.setdefault(f"with {artifact}" if taken else kind, {})[graph] = artifact
    return tuple(
        Variant(name, tuple(Stage(g, swap.get(g, g), n, part == "once") for g, n, part in listed))
        for name, swap in swaps.items()
    )
