"""Which of a checkpoint's files are needed. Repos hold the same weights in up to five formats."""

import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import NamedTuple

SETTINGS = (".json", ".txt", ".model", ".jinja", ".tiktoken", ".spm", ".codes")
OTHER_FOLDERS = {"onnx", "openvino", "coreml", "tflite", "mlx", "results", "runs", "logs"}
NO_WEIGHTS = ("training_args", "optimizer", "scheduler", "rng_state", "scaler", "openvino", "ggml")
# What transformers and diffusers look for, in the order in which they do.
LOADED = (
    ("model", "safetensors"),
    ("pytorch_model", "bin"),
    ("diffusion_pytorch_model", "safetensors"),
    ("diffusion_pytorch_model", "bin"),
)
# The same model under another name: Mistral's repos have it twice.
SYNONYMS = {"pytorch_model": "model", "consolidated": "model"}
ADAPTER, ADAPTER_SETTINGS = "adapter_model", "adapter_config.json"
VARIANTS = ("fp32", "fp16", "bf16", "non_ema", "ema", "fp8", "int8", "int4", "quantized")
SHARD = re.compile(r"-\d+-of-\d+")
LAST_VARIANT = re.compile(rf"(.+?)[._-]({'|'.join(VARIANTS)})")


class Copy(NamedTuple):
    """One form of some weights: a file, or shards with their index."""

    stem: str
    variant: str  # such as fp16; "" for the plain one
    format: str
    sharded: bool
    loadable: bool  # by from_pretrained, under this name

    @property
    def of(self) -> str:
        return SYNONYMS.get(self.stem, self.stem)


def needed_files(names: Iterable[str], with_code: bool) -> list[str]:
    paths = [path for path in map(PurePosixPath, names) if not _of_another_format(path)]
    if PurePosixPath("model_index.json") in paths:  # a diffusers pipeline: its UNet is the model
        paths = [p for p in paths if p.parts[0] in ("unet", "scheduler", "model_index.json")]
    if PurePosixPath("rl_agent_config.json") in paths:  # Laya: other folders are other checkpoints
        paths = [p for p in paths if str(p.parent) in (".", "encoder", "tokenizer")]
    folders: dict[PurePosixPath, list[str]] = {}
    for path in paths:
        folders.setdefault(path.parent, []).append(path.name)
    suffixes = (*SETTINGS, ".py") if with_code else SETTINGS
    needed = []
    for folder, beside in folders.items():
        settings = [name for name in beside if name.endswith(suffixes) and not _copy_in(name)]
        needed += [folder / name for name in (*settings, *_weights_among(beside))]
    if has_weights(path.name for path in needed if len(path.parts) == 1):
        needed = [path for path in needed if path.parts[0] not in VARIANTS]
    return sorted(map(str, needed))


def has_weights(names: Iterable[str]) -> bool:
    return any(name.endswith((".safetensors", ".bin")) for name in names)


def variant_in(folder: Path) -> str | None:
    """What from_pretrained must be told, where there is only such as model.fp16.safetensors."""
    copies = map(_copy_in, _weights_among([path.name for path in folder.iterdir()]))
    variants = {copy.variant for copy in copies if copy and copy.loadable}
    return (variants.pop() or None) if len(variants) == 1 else None


def _weights_among(names: list[str]) -> list[str]:
    """The best copy of each set of weights in one folder. A task or its code may load any."""
    files: dict[Copy, list[str]] = {}
    for name in sorted(names):
        if copy := _copy_in(name):
            files.setdefault(copy, []).append(name)

    def rank(copy: Copy) -> tuple[object, ...]:
        has_index = any(name.endswith(".json") for name in files[copy])
        whole = has_weights(files[copy]) and has_index == copy.sharded
        order = ("", *VARIANTS, copy.variant).index(copy.variant)
        return not whole, not copy.loadable, order, copy.format == "bin", copy.sharded

    best: dict[object, Copy] = {}
    for copy in sorted(files, key=rank):
        # model.x.safetensors is a variant where the whole model lies beside it, and else a part.
        is_part = copy.variant not in ("", *VARIANTS) and copy.of not in best
        best.setdefault((copy.of, copy.variant) if is_part else copy.of, copy)
    ranked = sorted(best.values(), key=lambda copy: (not copy.loadable, copy.of == ADAPTER))

    def is_needed(copy: Copy) -> bool:
        if copy.of == ADAPTER:  # it is applied only where its settings are
            return ADAPTER_SETTINGS in names or copy == ranked[0]
        # Where the main weights are safetensors, a stray .bin is something else.
        return copy.format == "safetensors" or ranked[0].format == "bin"

    return [name for copy in filter(is_needed, ranked) for name in files[copy]]


def _copy_in(name: str) -> Copy | None:
    """The copy that a file of weights, or an index, is a part of.

    The libraries have put the variant before and after the shard's number, and around "index".
    """
    stem, *parts = SHARD.sub("", name).split(".")
    is_index = "index" in parts and name.endswith(".json")
    formats = [part for part in parts if part in ("safetensors", "bin")]
    if not formats or not (is_index or has_weights([name])) or name.startswith((".", *NO_WEIGHTS)):
        return None
    format, sharded = formats[-1], is_index or SHARD.search(name) is not None
    rest = [part for part in parts if part not in (format, "index", "json")]
    if any(stem == known for known, _ in LOADED):
        return Copy(stem, ".".join(rest), format, sharded, (stem, format) in LOADED)
    stem = ".".join([stem, *rest])
    marked = LAST_VARIANT.fullmatch(stem)
    return Copy(marked[1] if marked else stem, marked[2] if marked else "", format, sharded, False)


def _of_another_format(path: PurePosixPath) -> bool:
    return any(
        part in OTHER_FOLDERS or part.startswith((".", "checkpoint-")) or ".ml" in part
        for part in path.parts[:-1]
    )
