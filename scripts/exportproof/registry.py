"""The tables of tasks, formats and runtimes. A new one is one module and one line here.

Modules are named, not imported: a step loads only those that it uses, and its cache key covers
only those. Names are relative to the package.
"""

import importlib
from dataclasses import dataclass
from types import ModuleType


@dataclass(frozen=True)
class TaskEntry:
    implementation: str  # module:Class
    options: tuple[str, ...] = ()  # the model's config keys that only this task takes
    extra: str | None = None  # the extra that installs its library


@dataclass(frozen=True)
class FormatEntry:
    suffixes: tuple[str, ...]
    precisions: tuple[str, ...]  # the first is the default
    packages: tuple[str, ...]  # whose versions decide an export's bytes
    imports: tuple[str, ...] = ()  # its exporter's slow ones
    graph: bool = True  # False: it holds only weights, so even a ready-made file needs the source


@dataclass(frozen=True)
class RuntimeEntry:
    module: str
    formats: tuple[str, ...]
    imports: tuple[str, ...] = ()  # without one of these, the runtime is unavailable
    packages: tuple[str, ...] = ()  # whose versions decide its results
    code: tuple[str, ...] = ()  # what its module loads without a plain import
    options: tuple[str, ...] = ()  # the backend's config keys that it takes
    system: str | None = None  # the only OS that has it
    environment: str | None = None  # a module whose `environment()` its process starts with

    @property
    def modules(self) -> list[str]:
        return [name for name in (self.module, self.environment, *self.code) if name]


TASKS = {
    "ctc": TaskEntry("tasks.ctc:Ctc", ("sentencepiece", "blank_id", "piece_offset")),
    "text-classification": TaskEntry("tasks.text_classification:TextClassification"),
    "decision": TaskEntry("tasks.decision.task:Decision", ("slots",), "decision"),
    "label-scoring": TaskEntry(
        "tasks.label_scoring.task:LabelScoring", ("slots",), "label-scoring"
    ),
    "tensors": TaskEntry("tasks.tensors:Tensors"),
    "embedding": TaskEntry("tasks.embedding:Embedding"),
    "image-classification": TaskEntry("tasks.image_classification:ImageClassification"),
    "denoiser": TaskEntry("tasks.denoiser:Denoiser", extra="denoiser"),
}

FORMATS = {
    "onnx": FormatEntry(
        (".onnx",),
        ("fp32", "fp16", "int8"),
        ("onnx", "onnx-ir", "onnxscript"),
        imports=("torch._dynamo", "torch.onnx._internal.exporter._core", "onnxscript.optimizer"),
    ),
    "coreml": FormatEntry(
        (".mlpackage", ".mlmodelc"),
        ("fp32", "fp16", "int8", "int4", "palette4", "palette6", "palette8"),
        ("coremltools",),
        imports=("coremltools",),
    ),
    "gguf": FormatEntry(
        (".gguf",), ("fp16", "q8_0"), ("gguf", "onnx", "onnx-ir", "onnxscript"), graph=False
    ),
}

SOURCE_PACKAGES = ("numpy", "torch", "transformers", "tokenizers")

RUNTIMES = {
    "torch": RuntimeEntry(
        "backends.torch",
        ("checkpoint", "gguf"),
        imports=("torch",),
        packages=SOURCE_PACKAGES,
        code=("tasks",),
        options=("threads", "device", "dtype"),
    ),
    "onnxruntime": RuntimeEntry(
        "backends.onnxruntime",
        ("onnx",),
        imports=("onnxruntime",),
        packages=("onnxruntime", "onnxruntime-openvino", "onnxruntime-ep-mlx"),
        options=("threads", "inter_op_threads", "provider", "min_placement"),
    ),
    "mlx": RuntimeEntry(
        "backends.mlx",
        ("onnx", "gguf"),
        imports=("mlx", "onnx"),
        packages=("mlx", "onnx"),
        code=("executors.onnx_mlx",),
        environment="backends.mlx_environment",
        options=("threads", "dtype"),
    ),
    "coreml": RuntimeEntry(
        "backends.coreml",
        ("coreml",),
        imports=("coremltools",),
        packages=("coremltools",),
        options=("compute_units",),
        system="Darwin",
    ),
    "coreml-emulated": RuntimeEntry(
        "backends.coreml_emulated",
        ("coreml",),
        imports=("coremltools", "torch"),
        packages=("coremltools", "torch"),
        code=("executors.mil",),
    ),
    "python": RuntimeEntry("backends.python", ("python",)),
}

# The runtime that runs an artifact on any host, when it serves as another's reference.
PORTABLE_RUNTIME = {"onnx": "onnxruntime", "coreml": "coreml-emulated"}


def module(name: str) -> ModuleType:
    return importlib.import_module(f"exportproof.{name}")


def is_graphless(format: str) -> bool:
    return format in FORMATS and not FORMATS[format].graph


def format_of(path: str) -> str | None:
    name = path.rstrip("/").lower()
    return next((key for key, entry in FORMATS.items() if name.endswith(entry.suffixes)), None)
