"""From a resolved config to its steps. What each step's key covers is decided here."""

import functools
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from exportproof.backends.environment import preloads
from exportproof.config import specs
from exportproof.config.artifacts import Artifact
from exportproof.config.backends import Backend
from exportproof.config.models import Model
from exportproof.config.plan import Need, Plan, Step
from exportproof.config.resolving import Resolved
from exportproof.judge.gates import gates_for
from exportproof.locations import SAMPLES
from exportproof.records.study import PlannedModel, PlannedRow, Study
from exportproof.records.timings import BenchmarkOptions
from exportproof.registry import FORMATS, PORTABLE_RUNTIME, RUNTIMES, SOURCE_PACKAGES

CASE_PACKAGES = ("pillow", "sentencepiece", "soundfile", "soxr")

TRACING_PACKAGES = {"onnx": ("onnx", "onnxruntime"), "coreml": ("coremltools",)}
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
        spec=specs.SummarySpec(
            Study(tuple(model.planned for model in models), config.benchmark),
            specs.OtherHosts(results, anchors),
            {model.name: model.own_task for model in config.models if model.own_task},
        ),
        folder=".",
        code=("steps.summary", "report", "judge", "records", "tasks", "timing"),
        inputs={step.id: Need(step.id, "origin") for step in steps},
        packages=("numpy", "jinja2", "matplotlib"),
    )
    return Plan(config.project, results, config.timeout, (*steps, summary))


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
                gates=gates_for(artifact.precision, backend.options.dtype, artifact.gates),
                artifact_required=artifact.required,
                backend_required=backend.required,
            )
            for artifact, backend in self.rows
        )
        return PlannedModel(self.model.name, tuple(rows), self.model.outputs, self.model.pipelines)

    def checkpoint(self, spec: specs.CheckpointSpec) -> Step:
        return Step(
            name=self.model.name,
            spec=spec,
            folder=f"{self.model.name}/checkpoint",
            code=("steps.checkpoint", *(["formats.gguf"] if spec.gguf else [])),
            packages=("torch",) if spec.builder else (),
            preload=("torch",) if spec.builder else (),
            anchors=self.anchors,
        )

    def export(self, artifact: Artifact, spec: specs.ExportSpec) -> Step:
        code = ["steps.export"]
        packages: list[str] = []
        if artifact.format in FORMATS:
            code += [f"formats.{artifact.format}"]
            packages += FORMATS[artifact.format].packages
        if artifact.options:
            search = None
            code += ["steps.graphless" if artifact.graphless else "steps.conversion", "tasks"]
            packages += SOURCE_PACKAGES + CASE_PACKAGES
            if artifact.search:
                gates = gates_for(artifact.precision, "float32", artifact.gates)
                axes = self.model.axes
                workloads = axes.workloads_of(artifact.name, self.model.workloads)
                search = specs.Search(gates, self.model.outputs, workloads, axes.of(artifact.name))
                packages += ["jiwer"]
                code += ["diagnose.repair", "executors.mil"]
            inputs = self._inputs(artifact, first_only=not artifact.search)
            conversion = specs.Conversion(
                self.model.spec, inputs, artifact.options, artifact.dynamic, search
            )
            spec = replace(spec, conversion=conversion)
        return Step(
            name=f"{self.model.name}/{artifact.name}",
            spec=spec,
            folder=f"{self.model.name}/artifacts/{artifact.name}",
            code=tuple(code),
            inputs=self.source if artifact.options else {},
            packages=tuple(packages),
            preload=self.libraries + FORMATS[artifact.format].imports if artifact.options else (),
            anchors=self._anchors(artifact),
        )

    def fixture(self, artifact: Artifact) -> Step:
        model = self.model
        inputs = dict(self.source)
        code, packages = ["steps.fixture", "tasks"], [*SOURCE_PACKAGES, *CASE_PACKAGES]
        # Seeded inputs are drawn in the declared types. Others are cast when they are fed.
        may_be_seeded = model.cases is None and (model.spec.builder or model.spec.task == "tensors")
        facet = "signature" if may_be_seeded or not model.checkpoint else "shapes"
        if artifact.graphless:  # its weights can be the reference's
            inputs["artifact"] = Need(f"export/{model.name}/{artifact.name}")
            code += artifact.weight_loaders
        elif artifact.export:
            inputs["artifact"] = Need(f"export/{model.name}/{artifact.name}", facet)
        elif model.cases is None and model.spec.builder and model.spec.task == "tensors":
            inputs["artifact"] = Need(f"export/{model.name}/{model.artifacts[1].name}", facet)
        if artifact.sibling:
            inputs["reference"] = Need(f"export/{model.name}/{artifact.sibling}")
            sibling = next(other for other in model.artifacts if other.name == artifact.sibling)
            runtime = RUNTIMES[PORTABLE_RUNTIME[sibling.format]]
            code += runtime.modules
            packages += runtime.packages
        declared = "dynamic" if artifact.dynamic else "static" if artifact.length else None
        return Step(
            name=f"{model.name}/{artifact.name}",
            spec=specs.FixtureSpec(
                model=model.spec,
                inputs=self._inputs(artifact),
                workloads=model.axes.workloads_of(artifact.name, model.workloads),
                axes=model.axes.of(artifact.name),
                stored=artifact.stored,
                probes=any(
                    not r.is_source for r in self.planned.rows if r.artifact == artifact.name
                ),
                declared=declared if artifact.format == "python" else None,
            ),
            folder=f"{model.name}/fixtures/{artifact.name}",
            code=tuple(code),
            inputs=inputs,
            packages=tuple(packages),
            preload=self.libraries,
            anchors=self.anchors,
        )

    def qualify(self, artifact: Artifact, backend: Backend) -> Step:
        return Step(
            name=self._row(artifact, backend),
            spec=specs.QualifySpec(self._runner(artifact, backend)),
            folder=self._folder("runs", artifact, backend),
            code=(
                "steps.qualify",
                "backends.worker",
                *backend.runtime.modules,
                *artifact.weight_loaders,
            ),
            inputs=self._port(artifact, backend),
            packages=() if backend.interpreter else ("numpy", *backend.runtime.packages),
            anchors=self._anchors(artifact),
            per_host=True,
            system=backend.runtime.system,
        )

    def parity(self, artifact: Artifact, backend: Backend) -> Step:
        gates = gates_for(artifact.precision, backend.options.dtype, artifact.gates)
        inputs = self._port(artifact, backend)
        inputs.pop("checkpoint", None)
        return Step(
            name=self._row(artifact, backend),
            spec=specs.ParitySpec(gates, self.model.outputs, self.model.own_task),
            folder=self._folder("rows", artifact, backend),
            code=("steps.parity", "tasks"),
            inputs=inputs | {"run": Need(f"qualify/{self._row(artifact, backend)}", "origin")},
            packages=("numpy", "jiwer"),
            anchors=self.anchors,
        )

    def diagnose(self, artifact: Artifact, backend: Backend) -> Step:
        """Keyed by whether the row is in doubt, and not by the gates that it fails."""
        row = self._row(artifact, backend)
        runner = self._runner(artifact, backend)
        return Step(
            name=row,
            spec=specs.DiagnoseSpec(self.model.spec, runner, self.model.outputs),
            folder=self._folder("diagnoses", artifact, backend),
            code=(
                "steps.diagnose",
                "diagnose.mlx_worker",
                "tasks",
                *backend.runtime.modules,
                *artifact.weight_loaders,
            ),
            packages=SOURCE_PACKAGES + TRACING_PACKAGES.get(artifact.format, ()),
            inputs=self.source
            | self._port(artifact, backend)
            | {"run": Need(f"qualify/{row}", "origin"), "parity": Need(f"parity/{row}", "doubt")},
            anchors=self.anchors,
        )

    def benchmark(self, options: BenchmarkOptions) -> Step:
        name = self.model.name
        rows, inputs = {}, dict(self.source)
        cases = specs.Cases(self.model.cases) if self.model.cases else None
        code = ["steps.benchmark", "timing.worker", "timing.end_to_end", "timing.profiler", "tasks"]
        for artifact, backend in self.rows:
            code += [*backend.runtime.modules, *artifact.weight_loaders]
            row = f"{artifact.name}/{backend.name}"
            rows[row] = self._runner(artifact, backend)
            inputs[f"run/{row}"] = Need(f"qualify/{name}/{row}", "origin")
            for role, need in self._port(artifact, backend).items():
                inputs[role if role == "checkpoint" else f"{role}/{artifact.name}"] = need
        return Step(
            name=name,
            spec=specs.BenchmarkSpec(options, rows, self.model.spec, cases),
            folder=f"{name}/timings/{{host}}",
            code=tuple(dict.fromkeys(code)),
            inputs=inputs,
            anchors=self.anchors,
            per_host=True,
        )

    def _inputs(self, artifact: Artifact, first_only: bool = False) -> specs.Inputs:
        length = artifact.length or self.model.length
        if self.model.cases is None:
            return specs.Inputs(None, SAMPLES, length, self.model.probes)
        cases = specs.Cases(self.model.cases, first_only)
        return specs.Inputs(cases, None, length, self.model.probes)

    def _runner(self, artifact: Artifact, backend: Backend) -> specs.Runner:
        return specs.Runner(
            backend=backend.options,
            interpreter=backend.interpreter,
            model=self.model.spec if backend.options.runtime == "torch" else None,
            python=artifact.export.python if artifact.export else None,
            preloads=preloads(backend.options.runtime),
        )

    def _port(self, artifact: Artifact, backend: Backend) -> dict[str, Need]:
        """What it takes to run a row."""
        name = f"{self.model.name}/{artifact.name}"
        inputs = dict(self.source) if backend.options.runtime in ("torch", "python") else {}
        if artifact.export:
            inputs["artifact"] = Need(f"export/{name}")
        return inputs | {"fixture": Need(f"fixture/{name}")}

    def _anchors(self, artifact: Artifact) -> dict[str, Path]:
        export = artifact.export
        file = export and (export.python.file if export.python else export.file)
        return self.anchors | ({"port": file.parent} if file else {})

    def _row(self, artifact: Artifact, backend: Backend) -> str:
        return f"{self.model.name}/{artifact.name}/{backend.name}"

    def _folder(self, kind: str, artifact: Artifact, backend: Backend) -> str:
        return f"{self.model.name}/{kind}/{{host}}/{artifact.name}/{backend.name}"
