"""A model's artifacts: to export, ready-made, on the Hub or hand-written."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from exportproof.config.backends import Backend
from exportproof.config.folders import artifacts_in, tokenizer_files
from exportproof.config.generation import generates, located, precisions_of, with_graphs
from exportproof.config.paths import Project, hub_repo
from exportproof.config.problems import ConfigError, choose
from exportproof.config.schema import (
    DEFAULT_ARTIFACTS,
    GENERATING_ARTIFACTS,
    ArtifactConfig,
    ModelConfig,
)
from exportproof.exporting.specs import ExportSpec
from exportproof.fixtures.specs import StreamSpec
from exportproof.parts import CHECKPOINT, HANDWRITTEN
from exportproof.records.artifacts import ExportOptions, Selector
from exportproof.registry import FORMATS, RUNTIMES, format_of

ITSELF = "itself"  # as a `reference`
PRECISIONS = list(dict.fromkeys(p for entry in FORMATS.values() for p in entry.precisions))


@dataclass(frozen=True)
class ResolvedArtifact:
    """An entry of `artifacts`, checked and with its defaults."""

    name: str
    export: ExportSpec | None  # without its `conversion`; None for the source itself
    gates: dict[str, Any]  # as written, the artifact's over the model's
    options: ExportOptions | None = None  # given when it is ours to export
    search: bool = False  # keep_fp32: auto
    dynamic: bool = False
    length: int | None = None
    required: bool | tuple[str, ...] = True  # or only on these backends and runtimes
    stored: Path | None = None  # its reference, where the model has no source:
    sibling: str | None = None  # a ready-made .npz, or another artifact
    is_lone: bool = False  # or the file itself, to compare its backends with one another
    stream: StreamSpec | None = None  # how it takes a case window by window

    @classmethod
    def of_source(cls, model: ModelConfig) -> "ResolvedArtifact":
        return cls(CHECKPOINT, None, model.gates.model_dump(exclude_none=True))

    @property
    def format(self) -> str:
        return self.export.format if self.export else CHECKPOINT

    @property
    def precision(self) -> str:
        return self.export.precision if self.export else "fp32"


def holds_only_weights(format: str) -> bool:
    return format in FORMATS and bool(FORMATS[format].graph)


def resolve_artifacts(
    model_name: str, model: ModelConfig, backends: list[Backend], project: Project
) -> list[ResolvedArtifact]:
    section = f"models.{model_name}.artifacts"
    if isinstance(model.artifacts, str):
        entries = artifacts_in(section, project.path(section, model.artifacts), model)
    else:
        defaults = GENERATING_ARTIFACTS if generates(model.task) else DEFAULT_ARTIFACTS
        entries = model.artifacts or {n: ArtifactConfig(**a) for n, a in defaults.items()}
    artifacts = []
    for name, entry in entries.items():
        key = f"{section}.{name}"
        if name.lower() == CHECKPOINT:
            raise ConfigError(key, "has the name of the source model itself. Rename it.")
        artifact = _resolve(key, f"{model_name}/revisions/{name}.json", name, entry, model, project)
        if any(backend.takes(artifact.format) for backend in backends):
            artifacts.append(_with_reference(key, artifact, entries, model, project))
        elif model.artifacts is not None:
            takers = " or ".join(n for n, r in RUNTIMES.items() if artifact.format in r.formats)
            raise ConfigError(
                key,
                f"is {artifact.format}, which no listed backend takes. Add {takers} to `backends`.",
            )
    return artifacts


def _resolve(
    key: str, pin: str, name: str, entry: ArtifactConfig, model: ModelConfig, project: Project
) -> ResolvedArtifact:
    def only(kind: str, *allowed: str) -> None:
        others = set(ArtifactConfig.model_fields) - {*allowed, "precision", "required", "gates"}
        for unused in entry.given(*sorted(others)):
            raise ConfigError(f"{key}.{unused}", f"does not apply to {kind}.")

    options = None
    if entry.python is not None:
        only("a hand-written port", "python", "depends_on", "dynamic", "length", "reference")
        code = project.code(f"{key}.python", entry.python, entry.depends_on)
        export = ExportSpec(HANDWRITTEN, _precision(key, entry, PRECISIONS), python=code)
    elif entry.path is not None:
        hub_keys = ("repo", "revision") if entry.repo else ()
        only("a ready-made file", "path", "format", "length", "tokenizer", "reference", *hub_keys)
        export = _ready_made(key, pin, entry, *located(key, entry, model, project), project)
        precisions_of(key, export.format, model, entry)
        export = with_graphs(export) if generates(model.task) else export
        if holds_only_weights(export.format):
            export = _weights_only(key, entry, export, model, project)
            options = ExportOptions(export.precision)
    elif entry.repo is not None:
        raise ConfigError(key, "needs the `path` of the file inside the repo.")
    elif entry.format is not None:
        only("an export", "format", "dynamic", "length", "keep_fp32")
        format = choose(f"{key}.format", entry.format, FORMATS, "a format")
        if model.source is None:
            raise ConfigError(
                key, "cannot be exported: the model has no `source`. Give its `path`."
            )
        known = precisions_of(key, format, model, entry)
        export = ExportSpec(format, _precision(key, entry, known, format))
        options = ExportOptions(export.precision, _selectors(key, entry, export))
    else:
        raise ConfigError(key, "needs a `format` to export to, a `path`, or a `python` function.")
    if entry.dynamic and entry.length:
        raise ConfigError(f"{key}.length", "is the size of a static artifact, and this is dynamic.")
    # Weights fix no shape, so they take any that the source does, unless a length is asked for.
    any_shape = holds_only_weights(export.format)
    dynamic = entry.dynamic or (any_shape and not entry.length and not entry.given("dynamic"))
    return ResolvedArtifact(
        name=name,
        export=export,
        gates=model.gates.model_dump(exclude_none=True) | entry.gates.model_dump(exclude_none=True),
        options=options,
        search=entry.keep_fp32 == "auto",
        dynamic=dynamic and not generates(model.task),  # which takes any length unasked
        length=entry.length,
        required=tuple(entry.required) if isinstance(entry.required, list) else entry.required,
    )


def _precision(key: str, entry: ArtifactConfig, known: Any, of: str = "a port") -> str:
    return choose(f"{key}.precision", entry.precision or known[0], known, f"a precision of {of}")


def _selectors(key: str, entry: ArtifactConfig, export: ExportSpec) -> tuple[Selector, ...]:
    if entry.keep_fp32 and export.precision not in FORMATS[export.format].keeps_fp32:
        ways = (
            f"`format: {n}` and `precision: {p}`" for n, f in FORMATS.items() for p in f.keeps_fp32
        )
        raise ConfigError(f"{key}.keep_fp32", f"needs {', or '.join(ways)}.")
    if entry.keep_fp32 == "auto":
        if not FORMATS[export.format].searches(export.precision):
            raise ConfigError(
                f"{key}.keep_fp32",
                f"cannot be auto for {export.precision} {export.format}. List what to keep, as in "
                '[{module: "*norm"}].',
            )
        return ()
    for index, selector in enumerate(entry.keep_fp32):
        if not (selector.module or selector.op or selector.except_op):
            raise ConfigError(f"{key}.keep_fp32[{index}]", "needs `module`, `op` or `except_op`.")
    return tuple(Selector(s.module, tuple(s.op), tuple(s.except_op)) for s in entry.keep_fp32)


def _ready_made(
    key: str, pin: str, entry: ArtifactConfig, path: str, format: str, project: Project
) -> ExportSpec:
    if not format:
        suffixes = ", ".join(suffix for known in FORMATS.values() for suffix in known.suffixes)
        raise ConfigError(f"{key}.path", f'is "{path}", which does not end in one of {suffixes}.')
    if entry.format not in (None, format):
        raise ConfigError(f"{key}.format", f'is "{entry.format}", but "{path}" is {format}.')
    precision = _precision(key, entry, PRECISIONS)
    tokenizer: tuple[Path, ...] = ()
    if entry.tokenizer:
        tokenizer = tokenizer_files(project.path(f"{key}.tokenizer", entry.tokenizer))
        if not tokenizer:
            raise ConfigError(
                f"{key}.tokenizer", f'is "{entry.tokenizer}", which holds no tokenizer.'
            )
    if entry.repo is not None:
        if Path(path).is_absolute() or ".." in Path(path).parts:
            raise ConfigError(f"{key}.path", "must be a path inside the repo.")
        return ExportSpec(
            format,
            precision,
            hub=hub_repo(f"{key}.repo", entry.repo, entry.revision, pin),
            hub_file=path.rstrip("/"),
            tokenizer=tokenizer,
            hub_tokenizer=entry.tokenizer is None,
        )
    file = project.path(f"{key}.path", path)
    if entry.tokenizer is None:
        # Optimum puts it beside the graph, and the Hub's repos one folder above.
        above = tokenizer_files(file.parent.parent) if file.parent.name == format else ()
        is_inside = FORMATS[format].cache == "own"
        tokenizer = tokenizer_files(file) if is_inside else tokenizer_files(file.parent) or above
    return ExportSpec(format, precision, file=file, tokenizer=tokenizer)


def _weights_only(
    key: str, entry: ArtifactConfig, export: ExportSpec, model: ModelConfig, project: Project
) -> ExportSpec:
    if model.source is None:
        raise ConfigError(key, "holds no graph, so the model needs the `source` that it is of.")
    _precision(key, entry, ("fp32", *FORMATS[export.format].precisions), export.format)
    return replace(
        export,
        is_source=export.file is not None
        and export.file.resolve() == project.locate(model.source).resolve(),
        tokenizer=export.tokenizer if entry.tokenizer else (),  # not one that only lies beside it
        hub_tokenizer=False,
    )


def _with_reference(
    key: str,
    artifact: ResolvedArtifact,
    entries: dict[str, ArtifactConfig],
    model: ModelConfig,
    project: Project,
) -> ResolvedArtifact:
    own = entries[artifact.name].reference
    written = own or model.reference
    key = f"{key if own else key.partition('.artifacts.')[0]}.reference"
    if own and model.source is not None:
        raise ConfigError(key, "does not apply, as the `source` is the reference.")
    if own == artifact.name:
        raise ConfigError(key, "is the artifact itself, which would prove nothing.")
    if written is None or written == artifact.name:
        return artifact
    if written not in entries and (written.endswith(".npz") or project.locate(written).is_dir()):
        return dataclasses.replace(artifact, stored=project.path(key, written))
    if written == ITSELF and ITSELF not in entries:
        has_runtime = artifact.format in FORMATS and bool(FORMATS[artifact.format].runtime)
        return dataclasses.replace(artifact, is_lone=has_runtime)
    sibling = choose(key, written, entries, "a stored .npz or an artifact of this model")
    format = FORMATS.get(format_of(entries[sibling].path))
    if not (format and format.runtime):
        raise ConfigError(
            key, f'is "{sibling}", but only an ONNX or Core ML file can be a reference.'
        )
    return dataclasses.replace(artifact, sibling=sibling)
