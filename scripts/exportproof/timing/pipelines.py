"""A pipeline's time for one window, or for a sampler's steps: measured, or else added up."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from exportproof.records.pipelines import Pipeline, RollUp, Stage, StageTiming, Variant
from exportproof.records.study import PlannedModel
from exportproof.records.summary import Row
from exportproof.records.timings import Latency, Speedup, Timing
from exportproof.timing.statistics import speedup, weighted_sum


def roll_up(model: PlannedModel, rows: Sequence[Row]) -> list[RollUp]:
    """One for each pipeline, host, backend and variant. Other models' rows are ignored.

    The rows are the summary's, with their final verdicts and timings.
    """
    places: dict[tuple[str, str], dict[str, Row]] = {}
    for row in rows:
        if row.model == model.name:
            places.setdefault((row.host, row.backend), {})[row.artifact] = row
    return [
        result
        for pipeline in model.pipelines
        for (host, backend), by_artifact in places.items()
        for result in _Place(model.name, pipeline, host, backend, by_artifact).roll_ups()
    ]


@dataclass(frozen=True)
class _Place:
    """A pipeline on one backend of one host."""

    model: str
    pipeline: Pipeline
    host: str
    backend: str
    rows: Mapping[str, Row]  # by artifact

    def roll_ups(self) -> Iterator[RollUp]:
        for variant in self.pipeline.variants:
            names = [variant.chained or "", *(stage.artifact for stage in variant.stages)]
            rows = [self.rows[name] for name in names if name in self.rows]
            if any(row.execution != "emulated" for row in rows):
                yield self._roll_up(variant)

    def _roll_up(self, variant: Variant) -> RollUp:
        window, steps = self.pipeline.window_seconds, self.pipeline.steps
        bases = self.pipeline.variants[0].stages
        result = RollUp(
            model=self.model,
            pipeline=self.pipeline.name,
            variant=variant.name,
            backend=self.backend,
            host=self.host,
            stages=tuple(map(self._stage, variant.stages, bases)),
            label=f"compute per {window:g} s window" if window else f"estimate for {steps} steps",
            estimate=steps is not None,
            window_seconds=window,
            steps=steps,
        )
        if variant.chained:
            return self._measured(variant, result)
        timings = (self._timing(stage.artifact) for stage in variant.stages)
        if reasons := [found for found in timings if isinstance(found, str)]:
            return dataclasses.replace(result, unavailable=" ".join(dict.fromkeys(reasons)))
        total = weighted_sum(self._terms(variant))
        once = [stage.calls * self._latency(stage).p50 for stage in variant.stages if stage.once]
        return dataclasses.replace(
            result,
            total_ms=total.p50,
            ci95=total.ci95,
            once_ms=sum(once) if once else None,
            real_time_factor=total.p50 / 1000 / window if window else None,
            speedup=self._speedup(variant),
        )

    def _measured(self, variant: Variant, result: RollUp) -> RollUp:
        """From the time of the whole stream, over its number of windows."""
        window, base = self.pipeline.window_seconds or 0, self.pipeline.variants[0].chained or ""
        own = (s for s in result.stages if s.artifact != variant.chained)
        result = dataclasses.replace(
            result, stages=tuple(own), label=f"measured per {window:g} s window", measured=True
        )
        timing, first = self._timing(variant.chained or ""), self._timing(base)
        if isinstance(timing, str):
            return dataclasses.replace(result, unavailable=timing)
        latency, factor = timing.latency_ms, timing.real_time_factor or 0
        share = factor * window * 1000 / latency.p50
        once = [stage.p50_ms for stage in result.stages if stage.once]
        ratio = None
        if base != variant.chained and self._same_input(base, variant.chained or ""):
            assert isinstance(first, Timing)
            ratio = speedup(first.latency_ms, latency)
        return dataclasses.replace(
            result,
            total_ms=latency.p50 * share,
            ci95=(latency.ci95[0] * share, latency.ci95[1] * share),
            once_ms=sum(filter(None, once)) if once and all(once) else None,
            real_time_factor=factor,
            speedup=ratio,
        )

    def _stage(self, stage: Stage, base: Stage) -> StageTiming:
        row, timing = self.rows.get(stage.artifact), self._timing(stage.artifact)
        compared = stage.artifact != base.artifact and self._same_input(
            stage.artifact, base.artifact
        )
        return StageTiming(
            **dataclasses.asdict(stage),
            p50_ms=timing.latency_ms.p50 if isinstance(timing, Timing) else None,
            speedup=speedup(self._latency(base), self._latency(stage)) if compared else None,
            max_abs_error=row.max_abs_error if row else None,
            snr_db=row.snr_db if row else None,
        )

    def _speedup(self, variant: Variant) -> Speedup | None:
        first = self.pipeline.variants[0]
        pairs = zip(variant.stages, first.stages, strict=True)
        if variant == first or not all(self._same_input(a.artifact, b.artifact) for a, b in pairs):
            return None
        return speedup(weighted_sum(self._terms(first)), weighted_sum(self._terms(variant)))

    def _terms(self, variant: Variant) -> list[tuple[int, Latency]]:
        """How often each artifact runs in the total. A window leaves out what runs once."""
        steps = self.pipeline.steps
        return [
            (stage.calls * (steps if steps and not stage.once else 1), self._latency(stage))
            for stage in variant.stages
            if steps or not stage.once
        ]

    def _same_input(self, artifact: str, base: str) -> bool:
        one, other = self._timing(artifact), self._timing(base)
        if isinstance(one, str) or isinstance(other, str):
            return False
        return one.input_sha256 == other.input_sha256

    def _latency(self, stage: Stage) -> Latency:
        timing = self._timing(stage.artifact)
        assert isinstance(timing, Timing)
        return timing.latency_ms

    def _timing(self, artifact: str) -> Timing | str:
        """A row's timing, or why it has none. The time of a wrong answer is no time."""
        row, workload = self.rows.get(artifact), self.pipeline.workload
        if row is None:
            return f"{artifact} does not run on {self.backend}."
        if row.verdict not in ("pass", "unchecked"):
            return f'{artifact} has the verdict "{row.verdict}".'
        for timing in row.timings:
            if workload in (None, timing.workload):
                return timing
        return f"{artifact} was not timed{f' on {workload}' if workload else ''}."
