"""One model of the config: its source, task, cases and artifacts."""

from dataclasses import dataclass

from msgspec.structs import replace

from exportproof.cases.columns import ROLES
from exportproof.cases.embedded import Media
from exportproof.cases.limits import MAX_CASES
from exportproof.cases.selection import Selection
from exportproof.config.artifacts import ResolvedArtifact, holds_only_weights, resolve_artifacts
from exportproof.config.axes import Axes, graphs_of, resolve_sizes
from exportproof.config.backends import Backend
from exportproof.config.chains import with_chains
from exportproof.config.folders import read_meta
from exportproof.config.generation import check_model, generates
from exportproof.config.paths import Project, hub_repo, is_code, is_commit, is_hub_id
from exportproof.config.pipelines import resolve_pipelines
from exportproof.config.probes import resolve_probes
from exportproof.config.problems import ConfigError, choose, did_you_mean
from exportproof.config.schema import ModelConfig, SampleConfig
from exportproof.config.unused import of_artifacts
from exportproof.errors import ExportproofError
from exportproof.fixtures.specs import Cases, ProbeRules, WorkloadSpec
from exportproof.parts import ANY_TASK, CHECKPOINT
from exportproof.records.fixtures import OutputRule
from exportproof.records.pipelines import Pipeline
from exportproof.records.study import UnusedKey
from exportproof.registry import TASKS, format_of
from exportproof.sources.selection import has_weights
from exportproof.sources.specs import CheckpointFolder, CheckpointSpec, Code, ModelSpec

TASK_OPTIONS = {name: option for task in TASKS.values() for name, option in task.options.items()}


@dataclass(frozen=True)
class Model:
    name: str
    checkpoint: CheckpointSpec | None
    spec: ModelSpec
    cases: Cases | None
    length: int | None
    artifacts: list[ResolvedArtifact]  # with the source first, where a backend takes it
    outputs: dict[str, OutputRule]
    axes: Axes
    workloads: dict[str, WorkloadSpec]
    pipelines: tuple[Pipeline, ...]
    probes: ProbeRules
    unused: dict[str, tuple[UnusedKey, ...]]  # by artifact

    @property
    def own_task(self) -> Code | None:
        return self.spec.task if isinstance(self.spec.task, Code) else None

    @property
    def generates(self) -> bool:
        return generates(self.spec.task)

    @property
    def exported(self) -> ModelSpec:
        """Its spec, less the options that no export depends on."""
        spare = () if self.own_task else [n for n, o in TASK_OPTIONS.items() if not o.is_exported]
        options = {name: value for name, value in self.spec.options.items() if name not in spare}
        return replace(self.spec, options=options)


def resolve_model(
    name: str, config: ModelConfig, backends: list[Backend], project: Project
) -> Model:
    key = f"models.{name}"
    if (
        config.source is None
        and config.reference is None
        and (own := _file_of_weights(config, project))
    ):
        config = config.model_copy(update={"source": own})
    checkpoint = _source(name, config, project)
    spec = _task(key, config, checkpoint, project)
    check_model(key, config, checkpoint)
    artifacts = resolve_artifacts(name, config, backends, project)
    if checkpoint is not None and any(backend.takes(CHECKPOINT) for backend in backends):
        artifacts.insert(0, ResolvedArtifact.of_source(config))
    if not artifacts:
        raise ConfigError(key, "has no artifact that a listed backend takes. Add to `backends`.")
    if spec.task == ANY_TASK and config.given("length"):
        raise ConfigError(
            f"{key}.length", "does not apply to tensors: the first case sets the shapes."
        )
    meta = read_meta(key, [a.export.file for a in artifacts if a.export])
    graphs = graphs_of(artifacts)
    workloads = {
        n: WorkloadSpec(
            w.case, w.length, resolve_sizes(f"{key}.workloads.{n}.axes", w.axes, meta, graphs)
        )
        for n, w in config.workloads.items()
    }
    axes = Axes(meta, resolve_sizes(f"{key}.axes", config.axes, meta, graphs), graphs)
    pipelines = resolve_pipelines(name, config, artifacts, meta)
    artifacts, pipelines = with_chains(key, config, artifacts, pipelines, axes)
    return Model(
        name=name,
        checkpoint=checkpoint,
        spec=spec,
        cases=_cases(key, config, spec, project),
        length=config.length,
        artifacts=artifacts,
        outputs={out: OutputRule(**rule.model_dump()) for out, rule in config.outputs.items()},
        axes=axes,
        workloads=workloads,
        pipelines=pipelines,
        probes=resolve_probes(f"{key}.probes", config.probes),
        unused=of_artifacts(config, artifacts),
    )


def _file_of_weights(config: ModelConfig, project: Project) -> str | None:
    """The first local one among the artifacts. It may hold a whole checkpoint."""
    if isinstance(config.artifacts, str):
        paths = [str(path) for path in sorted(project.locate(config.artifacts).glob("[!.]*"))]
    else:
        paths = [a.path for a in (config.artifacts or {}).values() if a.path and not a.repo]
    found = (path for path in paths if holds_only_weights(format_of(path)))
    return next((path for path in found if project.locate(path).is_file()), None)


def _source(name: str, config: ModelConfig, project: Project) -> CheckpointSpec | None:
    key, source = f"models.{name}", config.source

    def refuse(keys: tuple[str, ...], reason: str) -> None:
        for unused in config.given(*keys):
            raise ConfigError(f"{key}.{unused}", f"does not apply, as {reason}.")

    if source is None:
        refuse(("revision", "subfolder", "depends_on"), "the model has no `source`")
        if config.artifacts is None:
            raise ConfigError(key, "needs a `source`, or `artifacts` that were made elsewhere.")
        return None
    refuse(("reference",), "the `source` is the reference")
    if is_code(source):
        refuse(("revision", "subfolder"), "the source is a function")
        return CheckpointSpec(builder=project.code(f"{key}.source", source, config.depends_on))
    refuse(("depends_on",), "the source is not a function")
    if project.locate(source).exists() or not is_hub_id(source):
        refuse(("revision", "subfolder"), "the source is a local folder")
        if holds_only_weights(format_of(source)):
            return CheckpointSpec(packed=project.path(f"{key}.source", source))
        folder = CheckpointFolder(project.path(f"{key}.source", source))
        if not folder.path.is_dir() or not has_weights(folder.needed()):
            raise ConfigError(
                f"{key}.source",
                f'is "{source}", which is no folder with a .safetensors or .bin checkpoint. For a '
                'model of your own, name a function that builds it: "file.py:function".',
            )
        return CheckpointSpec(folder=folder, trust_remote_code=config.trust_remote_code)
    if config.trust_remote_code and not is_commit(config.revision):
        raise ConfigError(
            f"{key}.trust_remote_code",
            "needs `revision` to be a full commit hash, so that the code that runs is the code "
            "that you read.",
        )
    hub = hub_repo(f"{key}.source", source, config.revision, f"{name}/revisions/checkpoint.json")
    return CheckpointSpec(
        hub, trust_remote_code=config.trust_remote_code, subfolder=config.subfolder
    )


def _task(
    key: str, config: ModelConfig, checkpoint: CheckpointSpec | None, project: Project
) -> ModelSpec:
    builder = checkpoint.builder if checkpoint else None
    task: str | Code | None = config.task
    if config.task is None:
        task = ANY_TASK if builder or checkpoint is None else None
    elif is_code(config.task):
        task = project.code(f"{key}.task", config.task)
    else:
        choose(f"{key}.task", config.task, TASKS, "a task")

    if config.options and not isinstance(task, Code):
        raise ConfigError(f"{key}.options", 'is only for a task of your own ("file.py:Name").')
    options, files = dict(config.options), {}
    for option in config.given(*TASK_OPTIONS):
        takers = [name for name, entry in TASKS.items() if option in entry.options]
        # Those that generate are never inferred.
        if task not in takers and (task is not None or generates(takers[0])):
            raise ConfigError(f"{key}.{option}", f"applies only to the task {' or '.join(takers)}.")
        if TASK_OPTIONS[option].kind == "file":
            files[option] = project.path(f"{key}.{option}", getattr(config, option))
        else:
            options[option] = getattr(config, option)
    return ModelSpec(task, builder, config.trust_remote_code, options, files)


def _cases(key: str, config: ModelConfig, spec: ModelSpec, project: Project) -> Cases | None:
    if config.cases is None:
        for unused in config.given("columns", "split", "sample"):
            raise ConfigError(f"{key}.{unused}", "does not apply, as the model has no `cases`.")
        if spec.builder and spec.task == ANY_TASK and not _has_signatures(config):
            raise ConfigError(
                f"{key}.cases",
                "is missing, and a function does not say what it takes. Give a folder with one "
                ".npz a case, keyed by forward()'s argument names.",
            )
        return None
    cases = Cases(project.path(f"{key}.cases", config.cases), selection=_selection(key, config))
    try:
        names = [case.name for case in cases.read(Media(unpacks=False))]
    except ExportproofError as error:
        raise ConfigError(f"{key}.cases", f"cannot be used: {error}") from None
    for name, workload in config.workloads.items():
        if workload.case is not None:
            choose(f"{key}.workloads.{name}.case", workload.case, names, "the name of a case")
    return cases


def _selection(key: str, config: ModelConfig) -> Selection:
    for role in config.columns:
        if role not in ROLES:
            advice = did_you_mean(role, ROLES)
            raise ConfigError(f"{key}.columns.{role}", f"is no part of a case. {advice}")
    columns = tuple(config.columns.items())
    if config.sample is None:
        return Selection(columns, config.split)
    sample = SampleConfig(count=config.sample) if isinstance(config.sample, int) else config.sample
    if sample.count > MAX_CASES:
        raise ConfigError(f"{key}.sample", f"is more than the limit of {MAX_CASES:,} cases.")
    return Selection(columns, config.split, sample.count, sample.seed)


def _has_signatures(config: ModelConfig) -> bool:
    """Whether every artifact is a ready-made file, from which inputs can be seeded."""
    if isinstance(config.artifacts, dict):
        return all(artifact.path for artifact in config.artifacts.values())
    return config.artifacts is not None
