"""A pipeline's `chain`: the artifacts that run as a stream, window after window."""

import dataclasses
import re
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from exportproof.config.artifacts import ResolvedArtifact, holds_only_weights
from exportproof.config.axes import Axes, from_meta
from exportproof.config.probes import AXIS
from exportproof.config.problems import ConfigError
from exportproof.config.schema import ChainConfig, ModelConfig
from exportproof.exporting.specs import ExportSpec
from exportproof.fixtures.specs import StreamSpec, Wire
from exportproof.parts import HANDWRITTEN, MAIN
from exportproof.quantities import whole
from exportproof.records.pipelines import Pipeline, Variant


def with_chains(
    key: str,
    model: ModelConfig,
    artifacts: Sequence[ResolvedArtifact],
    pipelines: Sequence[Pipeline],
    axes: Axes,
) -> tuple[list[ResolvedArtifact], tuple[Pipeline, ...]]:
    """A model's artifacts with those that stream, and its pipelines with the names of those."""
    by_name = {artifact.name: artifact for artifact in artifacts}
    streams: list[ResolvedArtifact] = []
    parts: set[str] = set()
    resolved = []
    for pipeline in pipelines:
        entry = model.pipelines[pipeline.name]
        if entry.chain:
            chain = _Chain(f"{key}.pipelines.{pipeline.name}.chain", entry.chain, pipeline, axes)
            chain.check(model, by_name)
            variants = [v for v in pipeline.variants if by_name[v.stages[0].artifact].export]
            made = [
                chain.joined(v, by_name, model) if entry.graphs else chain.alone(v, by_name)
                for v in variants
            ]
            streams += made
            # A source, cases and stored answers are of the whole stream, and fit no graph alone.
            if not entry.graphs or model.source or model.cases or made[0].stored:
                chain.check_parts(model, by_name)
                parts |= {stage.artifact for variant in variants for stage in variant.stages}
            pairs = zip(variants, made, strict=True)
            named = tuple(dataclasses.replace(v, chained=artifact.name) for v, artifact in pairs)
            pipeline = dataclasses.replace(pipeline, variants=named)
        resolved.append(pipeline)
    kept = [artifact for artifact in artifacts if artifact.name not in parts] + streams
    for artifact in kept:
        reference = next((other for other in kept if other.name == artifact.sibling), None)
        if artifact.sibling and not (reference and bool(reference.stream) == bool(artifact.stream)):
            raise ConfigError(
                f"{key}.artifacts.{artifact.name}",
                f'has "{artifact.sibling}" as its reference, which runs only in a chain.',
            )
    return kept, tuple(resolved)


@dataclasses.dataclass(frozen=True)
class _Chain:
    key: str
    written: ChainConfig
    pipeline: Pipeline
    axes: Axes

    def check(self, model: ModelConfig, artifacts: Mapping[str, ResolvedArtifact]) -> None:
        stages = [stage for variant in self.pipeline.variants for stage in variant.stages]
        used = [artifacts[stage.artifact] for stage in stages]
        is_several = bool(model.pipelines[self.pipeline.name].graphs)
        faults = {
            "needs `window`, and not `steps`": self.pipeline.steps,
            "calls each graph once a window, so it takes no counts": any(
                s.calls > 1 for s in stages
            ),
            "needs `cases`, each a whole stream, to ask the source about": (
                model.source and not model.cases
            ),
            "needs `cases` for a hand-written port, which does not say what it takes": any(
                a.format == HANDWRITTEN and not (model.cases or a.stored) for a in used
            ),
            "has a `buffer`, which only a port made elsewhere takes: we export one hop": (
                self.written.buffer and any(artifact.options for artifact in used)
            ),
            "times whole cases, so a workload can have no `length` or `axes`": any(
                workload.length or workload.axes for workload in model.workloads.values()
            ),
            "takes no `keep_fp32: auto`, and no file that holds only weights": any(
                artifact.search or holds_only_weights(artifact.format) for artifact in used
            ),
            "of `graphs` takes ready-made files of one format. To stream each artifact on its own, "
            "leave `graphs` out": is_several
            and (len({a.format for a in used}) > 1 or not all(map(_is_ready_made, used))),
        }
        for problem in (problem for problem, is_so in faults.items() if is_so):
            raise ConfigError(self.key, f"{problem}.")

    def check_parts(self, model: ModelConfig, artifacts: Mapping[str, ResolvedArtifact]) -> None:
        """Graphs that get no rows of their own must not lose a check in silence."""
        if not model.pipelines[self.pipeline.name].graphs:
            return
        plain = {stage.artifact for stage in self.pipeline.variants[0].stages}
        for name in (
            stage.artifact for variant in self.pipeline.variants for stage in variant.stages
        ):
            part, written = (
                artifacts[name],
                model.artifacts[name] if isinstance(model.artifacts, dict) else None,
            )
            is_covered = part.sibling in plain and name not in plain  # as its chain is compared
            has_reference = part.sibling or (written and written.reference)
            if (has_reference and not is_covered) or (written and written.given("gates")):
                raise ConfigError(
                    self.key,
                    f"leaves {name} no row, so its own `reference` or `gates` would not apply. "
                    "Give those to the model, or list the graph again in a model of its own.",
                )

    def alone(
        self, variant: Variant, artifacts: Mapping[str, ResolvedArtifact]
    ) -> ResolvedArtifact:
        """An artifact that is the stream's only graph."""
        stream = self._stream({MAIN: self.axes.of(variant.name)}, ())
        return dataclasses.replace(artifacts[variant.name], stream=stream)

    def joined(
        self, variant: Variant, artifacts: Mapping[str, ResolvedArtifact], model: ModelConfig
    ) -> ResolvedArtifact:
        """A variant's files as one artifact, named for the pipeline."""
        parts = {stage.graph: artifacts[stage.artifact] for stage in variant.stages}
        first, is_plain = next(iter(parts.values())), variant == self.pipeline.variants[0]
        precisions = {part.precision for part in parts.values()}
        lowest = max(sorted(precisions), key=lambda name: {"fp32": 0, "fp16": 1}.get(name, 2))
        graphs = {n: replace(p.export, stem=f"{n}/model") for n, p in parts.items() if p.export}
        has_siblings = any(part.sibling for part in parts.values())
        return ResolvedArtifact(
            name=self.pipeline.name + ("" if is_plain else "_" + re.sub(r"\s", "_", variant.name)),
            export=ExportSpec(first.format, lowest, graphs=graphs),
            gates=model.gates.model_dump(exclude_none=True),
            required=_required([part.required for part in parts.values()]),
            stored=first.stored if model.reference else None,
            sibling=self.pipeline.name if has_siblings and not is_plain else None,
            stream=self._stream(
                {stage.graph: self.axes.of(stage.artifact) for stage in variant.stages},
                tuple(stage.graph for stage in variant.stages if stage.once),
            ),
        )

    def _stream(self, axes: dict[str, dict[str, int]], once: tuple[str, ...]) -> StreamSpec:
        def end(name: str) -> tuple[str, str]:
            graph, _, rest = name.partition("/")
            return (graph, rest) if rest and graph in axes else ("", name)

        def wires(written: Mapping[str, str]) -> tuple[Wire, ...]:
            return tuple((end(name), end(output)) for name, output in written.items())

        feed, state = wires(self.written.feed), wires(self.written.state)
        buffers = tuple((end(name), span) for name, span in self._spans("buffer").items())
        windows, seconds = self.written.windows, self.pipeline.window_seconds or 0
        return StreamSpec(self._spans("cut"), axes, once, feed, state, buffers, windows, seconds)

    def _spans(self, setting: str) -> dict[str, tuple[int, int]]:
        """By input: an axis, and a size along it."""
        key, spans = f"{self.key}.{setting}", {}
        for place, size in getattr(self.written, setting).items():
            if not (axis := AXIS.fullmatch(place)) or axis[1] in spans:
                raise ConfigError(
                    key,
                    f'has "{place}". Name each input once, with the position of its time axis, as '
                    "in `audio.1: 6400`.",
                )
            spans[axis[1]] = int(axis[2]), from_meta(f"{key}.{place}", size, self.axes.meta, whole)
        return spans


def _is_ready_made(artifact: ResolvedArtifact) -> bool:
    return bool(artifact.export and (artifact.export.file or artifact.export.hub))


def _required(parts: list[bool | tuple[str, ...]]) -> bool | tuple[str, ...]:
    """Wherever any of its graphs is."""
    names = tuple(name for part in parts if isinstance(part, tuple) for name in part)
    return True in parts or names or False
