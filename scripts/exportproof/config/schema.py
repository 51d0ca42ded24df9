"""Every config key, with its type and default. config/README.md says how to choose them."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    create_model,
)

from exportproof.parts import RuntimeEntry, TaskEntry
from exportproof.registry import RUNTIMES, TASKS

DEFAULT_ARTIFACTS: dict[str, dict[str, Any]] = {
    "onnx": {"format": "onnx"},
    "onnx-dynamic": {"format": "onnx", "dynamic": True},
    "coreml-fp32": {"format": "coreml", "precision": "fp32"},
    "coreml-fp16": {"format": "coreml", "precision": "fp16"},
}
# An export that generates takes any length, and Core ML keeps its cache only in FP16.
GENERATING_ARTIFACTS = {name: DEFAULT_ARTIFACTS[name] for name in ("onnx", "coreml-fp16")}
DEFAULT_BACKENDS = ["torch", "onnxruntime", "mlx", "mlx-lm", "coreml", "coreml-emulated"]


def _folder_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}", name):
        raise ValueError(
            f'"{name}" cannot name a folder of results. Use up to 100 letters, digits, dots, '
            "dashes and underscores, starting with a letter or digit"
        )
    return name


def _no_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"must be a number, not {str(value).lower()}")
    return value


def _one_or_more(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _counted(value: object) -> object:
    names = _one_or_more(value)
    return dict(Counter(map(str, names))) if isinstance(names, list) else value


def _backend_entry(value: object) -> object:
    return {"runtime": value} if isinstance(value, str) else value


Name = Annotated[str, AfterValidator(_folder_name)]
Text = Annotated[str, Field(min_length=1)]
Texts = Annotated[list[Text], BeforeValidator(_one_or_more)]
Count = Annotated[PositiveInt, BeforeValidator(_no_flag)]
Number = Annotated[float, BeforeValidator(_no_flag), Field(allow_inf_nan=False)]
Limit = Annotated[Number, Field(ge=0)]
Share = Annotated[Number, Field(ge=0, le=1)]
Positive = Annotated[Number, Field(gt=0)]
Sizes = dict[str, Count | Text]  # text is a product of the numbers in a meta.json
Calls = Annotated[dict[Text, Count], BeforeValidator(_counted)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    def given(self, *keys: str) -> list[str]:
        """Those of the keys that the user wrote."""
        return [k for k in keys if k in self.model_fields_set and getattr(self, k) is not None]


def _options_of(entries: Iterable[TaskEntry | RuntimeEntry]) -> type[Section]:
    """A section with the keys that the registry declares. Their choices are checked later."""
    kinds: dict[object, Any] = {
        "count": Count,
        "index": NonNegativeInt,
        "integer": int,
        "share": Share,
    }
    fields: dict[str, Any] = {}
    for name, option in (pair for entry in entries for pair in entry.options.items()):
        kind = kinds.get(option.kind, Text)
        if option.sweep is not None:
            kind |= Annotated[list[kind], Field(min_length=1)]  # type: ignore[valid-type]
        fields[name] = (kind | None, None)
    return create_model("Options", __base__=Section, **fields)


TaskOptions: Any = _options_of(TASKS.values())
RuntimeOptions: Any = _options_of(RUNTIMES.values())


class GatesConfig(Section):
    atol: Limit | None = None
    rtol: Limit | None = None
    min_agreement: Share | None = None
    min_snr_db: Number | None = None
    max_probability_error: Share | None = None
    min_cosine: Share | None = None
    min_quantisation_snr_db: Number | None = None
    max_quantisation_error: Limit | None = None
    exact: bool | None = None
    output_names: bool | None = None
    max_mean_kl: Limit | None = None
    max_p99_kl: Limit | None = None
    max_accuracy_drop: Share | None = None
    max_changed_answers: Share | None = None


class OutputConfig(Section):
    mask: Text | None = None
    argmax: bool = False
    ignore: bool = False


class SampleConfig(Section):
    count: Count
    seed: NonNegativeInt = 0


class ProbesConfig(Section):
    pin: Texts = []
    tie: Texts = []


class SelectorConfig(Section):
    module: Text | None = None
    op: Texts = []
    except_op: Texts = []


class WorkloadConfig(Section):
    case: Text | None = None
    length: Count | None = None
    axes: Sizes = {}


class ChainConfig(Section):
    cut: Annotated[Sizes, Field(min_length=1)]
    feed: dict[Text, Text] = {}
    state: dict[Text, Text] = {}
    buffer: Sizes = {}
    windows: Annotated[Count, Field(ge=2, le=10_000)] = 8


class PipelineConfig(Section):
    graphs: Calls = {}
    once: Calls = {}
    window: Positive | Text | None = None
    steps: Count | None = None
    chain: ChainConfig | None = None
    workload: Text | None = None


class ArtifactConfig(Section):
    format: Text | None = None
    precision: Text | None = None
    dynamic: bool = False
    length: Count | None = None
    keep_fp32: list[SelectorConfig] | Literal["auto"] = []
    path: Text | None = None
    repo: Text | None = None
    revision: Text | None = None
    python: Text | None = None
    depends_on: Texts = []
    tokenizer: Text | Literal[False] | None = None
    reference: Text | None = None
    required: bool | Annotated[list[Text], Field(min_length=1)] = True
    gates: GatesConfig = GatesConfig()


class ModelConfig(TaskOptions, Section):
    source: Text | None = None
    revision: Text | None = None
    subfolder: Text | None = None
    trust_remote_code: bool = False
    depends_on: Texts = []
    task: Text | None = None
    cases: Text | None = None
    columns: dict[str, Text | None] = {}
    split: Text | None = None
    sample: Count | SampleConfig | None = None
    length: Count | None = None
    artifacts: Annotated[dict[Name, ArtifactConfig], Field(min_length=1)] | Text | None = None
    gates: GatesConfig = GatesConfig()
    outputs: dict[str, OutputConfig] = {}
    probes: ProbesConfig = ProbesConfig()
    reference: Text | None = None
    axes: Sizes = {}
    workloads: dict[Name, WorkloadConfig] = {}
    pipelines: dict[Name, PipelineConfig] = {}
    options: dict[str, Any] = {}


class BackendConfig(RuntimeOptions, Section):
    name: Name | None = None
    runtime: Text | None = None
    required: bool | None = None
    python: Text | None = None


class BenchmarkConfig(Section):
    threads: Count = 1
    runs: Count = 20
    warmup: NonNegativeInt = 3
    rounds: Count = 24
    seed: NonNegativeInt = 0
    budget: Positive = 15.0
    margin: Share = 0.05

    def resolved(self) -> dict[str, Any]:
        """Whoever asks for rounds or a budget gets them all, unless they write a margin too."""
        asked = self.model_fields_set
        is_exact = asked & {"rounds", "budget"} and "margin" not in asked
        return self.model_dump() | ({"margin": 0.0} if is_exact else {})


class Config(Section):
    models: Annotated[dict[Name, ModelConfig], Field(min_length=1)]
    backends: Annotated[
        list[Annotated[BackendConfig, BeforeValidator(_backend_entry)]], Field(min_length=1)
    ] = [BackendConfig(runtime=name) for name in DEFAULT_BACKENDS]
    benchmark: BenchmarkConfig | bool = True
    timeout: Positive = 1800.0
