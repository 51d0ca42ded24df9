"""What a sentence-transformers checkpoint says of how a text becomes a vector."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from exportproof.errors import ExportproofError
from exportproof.sources.inference import module_kind, modules_of
from exportproof.sources.pretrained import read_settings
from exportproof.tasks.embedding_pooling import modes_of

# The first versions named the transformer's settings after its family.
FAMILIES = ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
TOKENIZER_ARGUMENTS = ("tokenizer_args", "processor_kwargs")
MODEL_ARGUMENTS = ("model_args", "model_kwargs", "config_args", "config_kwargs")
FOLLOWED = ("model_max_length", "padding_side", "truncation_side")  # of the tokenizer's
HARMLESS = ("trust_remote_code", "dtype", "torch_dtype", "attn_implementation", "use_cache")
USUAL: dict[str, object] = {
    "model_type": "SentenceTransformer",
    "transformer_task": "feature-extraction",
    "module_output_name": "token_embeddings",
    "processing_kwargs": {},
    "tokenizer_name_or_path": None,
}
PLAIN_TEXT = {"text": {"method": "forward", "method_output_name": "last_hidden_state"}}
POOLED = "sentence_embedding"


@dataclass(frozen=True)
class HeadStage:
    """A Dense or a Normalize module, which works on the pooled vector."""

    kind: str
    folder: Path
    settings: Mapping[str, Any]


@dataclass(frozen=True)
class Layout:
    modes: list[str]
    stages: list[HeadStage] = field(default_factory=list)
    tokenizer: dict[str, Any] = field(default_factory=dict)  # attributes to set on it
    lower_case: bool = False
    prompt: str = ""  # the default one
    pools_prompt: bool = True
    width: int | None = None  # to which the vector is cut at the end


def transformer_folder(checkpoint: Path) -> Path:
    """Where the transformer is: older checkpoints keep it in a folder of its own."""
    paths = (m["path"] for m in modules_of(checkpoint) if module_kind(m) == "Transformer")
    return checkpoint / next(paths, "")


def read_layout(checkpoint: Path) -> Layout:
    """A checkpoint's layout. What would make sentence-transformers give another vector raises."""
    modules, transformer = modules_of(checkpoint), transformer_folder(checkpoint)
    if not modules:
        return Layout(_default_modes(transformer))
    overall = read_settings(checkpoint, "config_sentence_transformers.json", dict)
    named = (read_settings(transformer, f"sentence_{name}_config.json", dict) for name in FAMILIES)
    own: dict[str, Any] = next(filter(None, named), {})
    later = [_stage(checkpoint, m) for m in modules[1:]]
    if lacking := next(_uncovered(modules, {**overall, **own}, later), None):
        raise ExportproofError(
            f"The checkpoint has {lacking}, which `embedding` does not cover. Use `task: tensors` "
            "for its transformer, or a task of your own."
        )
    tokenizer = {"model_max_length": own.get("max_seq_length")}
    for key in TOKENIZER_ARGUMENTS:
        tokenizer |= own.get(key) or {}
    pooling = later[0].settings if later else {}
    return Layout(
        modes=modes_of(pooling) if later else _default_modes(transformer),
        stages=later[1:],
        tokenizer={name: tokenizer[name] for name in FOLLOWED if tokenizer.get(name)},
        lower_case=bool(own.get("do_lower_case")),
        prompt=(overall.get("prompts") or {}).get(overall.get("default_prompt_name")) or "",
        pools_prompt=pooling.get("include_prompt", True),
        width=overall.get("truncate_dim"),
    )


def _stage(checkpoint: Path, module: Mapping[str, Any]) -> HeadStage:
    settings = read_settings(checkpoint, str(Path(module["path"], "config.json")), dict)
    return HeadStage(module_kind(module), checkpoint / module["path"], settings)


def _default_modes(transformer: Path) -> list[str]:
    """The pooling that sentence-transformers gives a model that it did not save."""
    config = read_settings(transformer, "config.json", dict)
    is_causal = (config.get("architectures") or [""])[0].endswith("ForCausalLM")
    return ["lasttoken" if is_causal and config.get("is_causal", True) else "mean"]


def _uncovered(
    modules: list[dict[str, Any]], settings: Mapping[str, Any], later: list[HeadStage]
) -> Iterator[str]:
    for position, module in enumerate(modules):
        kind = module_kind(module)
        if not str(module.get("type")).startswith("sentence_transformers."):
            yield f"a stage with code of its own, {module.get('type')}"
        if kind not in {0: ("Transformer",), 1: ("Pooling",)}.get(position, ("Dense", "Normalize")):
            yield f"a {kind} stage in place {position + 1} of its modules.json"
    for stage in later:
        for key in ("module_input_name", "module_output_name"):
            if (stage.settings.get(key) or POOLED) != POOLED:
                yield f"a {stage.kind} stage with the {key} {stage.settings[key]}"
    for key, usual in USUAL.items():
        if (settings.get(key) or usual) != usual:
            yield f"the {key} {settings[key]}"
    ways = settings.get("modality_config") or PLAIN_TEXT
    if "message" in ways or ways.get("text") != PLAIN_TEXT["text"]:
        yield "a modality_config that gives texts to a chat template, or to another method"
    for key in (*TOKENIZER_ARGUMENTS, *MODEL_ARGUMENTS):
        known = (*HARMLESS, *FOLLOWED) if key in TOKENIZER_ARGUMENTS else HARMLESS
        yield from (f"{name} in its {key}" for name in settings.get(key) or () if name not in known)
