"""From a resolved config to its steps. What each step's key covers is decided here."""

import functools
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from exportproof.config.artifacts import ResolvedArtifact, holds_only_weights
from exportproof.config.backends import Backend
from exportproof.config.models import Model
from exportproof.config.resolving import Resolved
from exportproof.config.unused import of_backend
from exportproof.exporting.specs import Conversion, ExportSpec, RepairGoal
from exportproof.fixtures.specs import FixtureSpec, Inputs
from exportproof.hosts.identity import identity
from exportproof.judge.gates import gates_for
from exportproof.locations import SAMPLES
from exportproof.parts import ANY_TASK, HANDWRITTEN, Entry, FormatEntry
from exportproof.plan.specs import BenchmarkSpec, DiagnoseSpec, ParitySpec, QualifySpec, SummarySpec
from exportproof.plan.steps import Need, Plan, Step
from exportproof.records.hazards import GPU, MODELLED, UNITS
from exportproof.records.study import PlannedModel, PlannedRow, Study
from exportproof.records.timings import BenchmarkOptions
from exportproof.records.verdicts import Gates
from exportproof.registry import FORMATS, RUNTIMES, TASKS, format_of
from exportproof.report.other_hosts import OtherHosts
from exportproof.sources.specs import CheckpointSpec
from exportproof.workers.environment import preloads
from exportproof.workers.specs import BackendSpec

SOURCE_PACKAGES = ("numpy", "torch", "transformers", "tokenizers")
CASE_PACKAGES = ("pillow", "sentencepiece")
TRANSFORMERS = (
    "transformers.modeling_utils",
    "transformers.modeling_layers",
    "transformers.models.auto.modeling_auto",
    "transformers.models.auto.tokenization_auto",
)


def expand(config: Resolved, results: Path) -> Plan:
    models = [ModelSteps(model, config.backends, results) for model in config.models]
    steps = [step for model in models for step in model.steps(config.benchmark)]
    anchors = tuple(
        (step.name, name, folder)
        for step in steps
        for name, folder in {**step.anchors, "project": config.project}.items()
        if step.kind == "qualify" and name != "results"
    )
    summary = Step(
        name="summary",
        spec=SummarySpec(
            Study(tuple(model.planned for model in models), config.benchmark),
            OtherHosts(results, anchors),
            {model.name: model.own_task for model in config.models if model.own_task},
        ),
        inputs={step.id: Need(step.id, "origin") for step in steps},
        packages=("numpy", "jinja2", "matplotlib"),
        code=("report", "judge", "records"),
    )
    for model in models:  # it judges other hosts' rows again
        summary = model.with_task(summary, f"task/{model.model.name}")
    return Plan(config.project, results, config.timeout, (*steps, summary), identity().id)


class ModelSteps:
    def __init__(self, model: Model, backends: list[Backend], results: Path):
        self.model = model
        self.rows = [(a, b) for a in model.artifacts for b in backends if b.takes(a.format)]
        self.source = {"checkpoint": Need(f"checkpoint/{model.name}")} if model.checkpoint else {}
        self.libraries: tuple[str, ...] = ()
        if model.checkpoint:
            self.libraries = ("torch",) if model.spec.builder else TRANSFORMERS
        own_code = {"source": model.spec.builder, "task": model.own_task}
        self.anchors = {"results": results} | {n: c.file.parent for n, c in own_code.items() if c}

    def steps(self, benchmark: BenchmarkOptions | None) -> Iterator[Step]:
        if self.model.checkpoint:
            yield self.checkpoint(self.model.checkpoint)
        yield from (self.export(a, a.export) for a in self.model.artifacts if a.export)
        yield from map(self.fixture, self.model.artifacts)
        for make in (self.qualify, self.parity, self.diagnose):
            yield from (make(artifact, backend) for artifact, backend in self.rows)
        if benchmark:
            yield self.benchmark(benchmark)

    @functools.cached_property
    def planned(self) -> PlannedModel:
        rows = (
            PlannedRow(
                artifact=artifact.name,
                backend=backend.name,
                format=artifact.format,
                precision=artifact.precision,
                options=backend.options,
                gates=self._gates(artifact, backend.options.dtype),
                artifact_required=self._is_required(artifact, backend),
                backend_required=backend.required,
                unused=(*self.model.unused[artifact.name], *of_backend(backend)),
            )
            for artifact, backend in self.rows
        )
        return PlannedModel(self.model.name, tuple(rows), self.model.outputs, self.model.pipelines)

    def with_task(self, step: Step, role: str = "task") -> Step:
        """The step, keyed by the model's task too. A user's own is in its spec already."""
        task = self.model.spec.task
        if task is None:  # the checkpoint will tell
            need = Need(f"checkpoint/{self.model.name}", "task")
            return replace(step, inputs={**step.inputs, role: need})
        return step.using(TASKS[task]) if isinstance(task, str) else step

    def checkpoint(self, spec: CheckpointSpec) -> Step:
        torch = ("torch",) if spec.builder else ()
        step = Step(self.model.name, spec, packages=torch, preload=torch, anchors=self.anchors)
        return step.using(FORMATS[format_of(spec.packed)]) if spec.packed else step

    def export(self, artifact: ResolvedArtifact, spec: ExportSpec) -> Step:
        step = Step(self._name(artifact), spec, anchors=self._anchors(artifact))
        step = step.using(*_formats(artifact))
        if artifact.options is None:
            return step
        format, goal = FORMATS[artifact.format], None
        if artifact.search:
            gates, axes = self._gates(artifact, "float32"), self.model.axes
            workloads = axes.workloads_of(artifact.name, self.model.workloads)
            listed = {b.options.get("compute_units") for a, b in self.rows if a is artifact}
            units = sorted({own if own in MODELLED else GPU for own in listed}, key=UNITS.index)
            sizes = axes.of(artifact.name)
            goal = RepairGoal(gates, self.model.outputs, workloads, sizes, tuple(units or [GPU]))
        cuts = artifact.stream.cuts if artifact.stream else {}
        inputs = self._inputs(artifact, first_only=not artifact.search)
        model = self.model.spec if goal else self.model.exported
        conversion = Conversion(model, inputs, artifact.options, artifact.dynamic, goal, cuts)
        step = replace(
            step,
            spec=replace(spec, conversion=conversion),
            inputs=self.source,
            packages=step.packages + SOURCE_PACKAGES + CASE_PACKAGES,
            code=(*step.code, format.repair) if goal else step.code,
            preload=self.libraries + format.imports,
        )
        return self.with_task(step)

    def fixture(self, artifact: ResolvedArtifact) -> Step:
        model, inputs, entries = self.model, dict(self.source), _weights(artifact)
        # Seeded inputs are drawn in the declared types. Others are cast when they are fed.
        may_be_seeded = model.cases is None and (model.spec.builder or model.spec.task == ANY_TASK)
        facet = "signature" if may_be_seeded or not model.checkpoint else "shapes"
        facet = "layout" if model.generates else facet
        if artifact.export:
            # A file's weights can be the reference's, and a stream is wired by its outputs too.
            inputs["artifact"] = Need(
                f"export/{self._name(artifact)}", None if entries or artifact.stream else facet
            )
        elif model.cases is None and model.spec.builder and model.spec.task == ANY_TASK:
            inputs["artifact"] = Need(f"export/{self._name(model.artifacts[1])}", facet)
        is_lone = artifact.is_lone and not artifact.stream
        if name := artifact.name if is_lone else artifact.sibling:
            sibling = next(other for other in model.artifacts if other.name == name)
            inputs["reference"] = Need(f"export/{self._name(sibling)}")
            entries += [FORMATS[sibling.format], RUNTIMES[FORMATS[sibling.format].runtime]]
        declared = "dynamic" if artifact.dynamic else "static" if artifact.length else None
        spec = FixtureSpec(
            model=model.spec,
            inputs=self._inputs(artifact),
            workloads=model.axes.workloads_of(artifact.name, model.workloads),
            axes=model.axes.of(artifact.name),
            stored=artifact.stored,
            probes=any(not r.is_source for r in self.planned.rows if r.artifact == artifact.name),
            declared=declared if artifact.format == HANDWRITTEN else None,
            stream=artifact.stream,
            is_lone=is_lone,
        )
        step = Step(
            self._name(artifact),
            spec,
            inputs,
            SOURCE_PACKAGES + CASE_PACKAGES,
            anchors=self.anchors,
            preload=self.libraries,
        )
        return self.with_task(step.using(*entries))

    def qualify(self, artifact: ResolvedArtifact, backend: Backend) -> Step:
        spec, inputs = QualifySpec(self._backend(artifact, backend)), self._port(artifact, backend)
        name, anchors = self._name(artifact, backend), self._anchors(artifact)
        step = Step(name, spec, inputs, ("numpy",), anchors=anchors)
        screening = [RUNTIMES[other]] if (other := backend.runtime.screened_by) else []
        step = step.using(backend.runtime, *screening, *_weights(artifact))
        step = self.with_task(step) if spec.backend.model else step
        return replace(step, packages=()) if backend.interpreter else step

    def parity(self, artifact: ResolvedArtifact, backend: Backend) -> Step:
        gates = self._gates(artifact, backend.options.dtype)
        row, inputs = self._name(artifact, backend), self._port(artifact, backend)
        inputs.pop("checkpoint", None)
        inputs["run"] = Need(f"qualify/{row}", "origin")
        spec = ParitySpec(gates, self.model.outputs, self.model.own_task)
        return self.with_task(Step(row, spec, inputs, ("numpy",), anchors=self.anchors))

    def diagnose(self, artifact: ResolvedArtifact, backend: Backend) -> Step:
        """Keyed by whether the row is in doubt, and not by the gates that it fails."""
        row, inputs = self._name(artifact, backend), self.source | self._port(artifact, backend)
        inputs |= {
            "run": Need(f"qualify/{row}", "origin"),
            "parity": Need(f"parity/{row}", "doubt"),
        }
        by_name = self._gates(artifact, backend.options.dtype).output_names
        spec = DiagnoseSpec(
            self.model.spec, self._backend(artifact, backend), self.model.outputs, by_name
        )
        formats, tracer = _formats(artifact), backend.runtime.tracer
        # A tracer runs parts of the graph again, on the runtime that any host has.
        others = (name for f in formats if f.runtime for name in RUNTIMES[f.runtime].packages)
        code = ("workers.qualify", tracer) if tracer else ()
        step = Step(row, spec, inputs, (*SOURCE_PACKAGES, *others), code, anchors=self.anchors)
        step = replace(step, preload=self.libraries)
        return self.with_task(step.using(backend.runtime, *formats))

    def benchmark(self, options: BenchmarkOptions) -> Step:
        rows, inputs, entries = {}, dict(self.source), []
        for artifact, backend in self.rows:
            row = f"{artifact.name}/{backend.name}"
            rows[row] = self._backend(artifact, backend)
            entries += [backend.runtime, *_weights(artifact)]
            inputs[f"run/{row}"] = Need(f"qualify/{self._name(artifact, backend)}", "origin")
            for role, need in self._port(artifact, backend).items():
                inputs[role if role == "checkpoint" else f"{role}/{artifact.name}"] = need
        spec = BenchmarkSpec(options, rows, self.model.spec, self.model.cases)
        return self.with_task(
            Step(self.model.name, spec, inputs, anchors=self.anchors).using(*entries)
        )

    def _is_required(self, artifact: ResolvedArtifact, backend: Backend) -> bool:
        """If the backends that it is required on are not listed, the others stand in for them."""
        if isinstance(names := artifact.required, bool):
            return names
        chosen = [
            b for a, b in self.rows if a is artifact and {b.name, b.options.runtime} & {*names}
        ]
        return backend in chosen or not chosen

    def _gates(self, artifact: ResolvedArtifact, dtype: str) -> Gates:
        return gates_for(artifact.precision, dtype, artifact.gates, self.model.generates)

    def _inputs(self, artifact: ResolvedArtifact, first_only: bool = False) -> Inputs:
        length = artifact.length or self.model.length
        if self.model.cases is None:
            return Inputs(None, SAMPLES, length, self.model.probes)
        cases = replace(self.model.cases, first_only=first_only)
        return Inputs(cases, None, length, self.model.probes)

    def _backend(self, artifact: ResolvedArtifact, backend: Backend) -> BackendSpec:
        return BackendSpec(
            options=backend.options,
            interpreter=backend.interpreter,
            model=self.model.spec if backend.runtime.needs == "source" else None,
            python=artifact.export.python if artifact.export else None,
            preloads=preloads(backend.options.runtime),
        )

    def _port(self, artifact: ResolvedArtifact, backend: Backend) -> dict[str, Need]:
        """What it takes to run a row."""
        inputs = dict(self.source) if backend.runtime.needs else {}
        if artifact.export:
            inputs["artifact"] = Need(f"export/{self._name(artifact)}")
        return inputs | {"fixture": Need(f"fixture/{self._name(artifact)}")}

    def _anchors(self, artifact: ResolvedArtifact) -> dict[str, Path]:
        export = artifact.export
        file = export and (export.python.file if export.python else export.file)
        return self.anchors | ({"port": file.parent} if file else {})

    def _name(self, *parts: ResolvedArtifact | Backend) -> str:
        return "/".join(part.name for part in (self.model, *parts))


def _formats(artifact: ResolvedArtifact) -> list[FormatEntry]:
    """Its own and, for a file of weights, that of the graph that is made with them."""
    own = FORMATS.get(artifact.format)
    return [] if own is None else [own, FORMATS[own.graph]] if own.graph else [own]


def _weights(artifact: ResolvedArtifact) -> list[Entry]:
    """The format whose code puts an artifact's weights into the source, if it takes that."""
    return [FORMATS[artifact.format]] if holds_only_weights(artifact.format) else []
