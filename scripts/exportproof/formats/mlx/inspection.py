"""What an mlx-lm folder says about itself, from its config and its tensors' headers."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from exportproof.errors import ExportproofError
from exportproof.formats.precision import coarsest, integers
from exportproof.records.artifacts import Finding, Inspection

CONFIG, INDEX = "config.json", "model.safetensors.index.json"
SHARDS = "model*.safetensors"  # mlx-lm reads all that match, whatever the index says
NUMBERED = re.compile(r"(model.*-)\d+-of-(\d+)\.safetensors")
OTHER_HEAD = re.compile(r"For(?!CausalLM|ConditionalGeneration)[A-Z]")
PRECISIONS = {"F16": "fp16", "BF16": "bf16", "F8_E4M3": "int8", "F8_E5M2": "int8"}
AGAIN = "Download or convert it again."


def recognises(folder: Path) -> bool:
    return (folder / CONFIG).is_file() and (any(folder.glob(SHARDS)) or (folder / INDEX).is_file())


def inspect(path: Path) -> Inspection:
    if not recognises(path):
        raise ExportproofError(
            f"{path.name} is not a folder for mlx-lm, which has {CONFIG} and {SHARDS}. "
            "Make one with mlx_lm.convert, or with `format: mlx`."
        )
    config = read_json(path / CONFIG)
    shards = {file.name: _types_in(file) for file in sorted(path.glob(SHARDS))}
    problems = (*refusals(config), *_gaps(path, shards))
    types = {name: kind for shard in shards.values() for name, kind in shard.items()}
    signs = (*map(PRECISIONS.get, types.values()), *_quantisations(config, types))
    return Inspection(
        inputs=(),
        outputs=("logits",),
        findings=tuple(Finding("error", f"{path.name} {problem}") for problem in problems),
        precision=coarsest(signs),
    )


def companions(path: Path) -> list[str]:
    return []


def read_json(file: Path) -> dict[str, Any]:
    try:
        content = json.loads(file.read_bytes())
    except ValueError:
        content = None
    if not isinstance(content, dict):
        raise _damaged(file, "it holds no JSON object")
    return content


def refusals(config: Mapping[str, Any]) -> Iterator[str]:
    """Why a model with this config is not run, each as the rest of a sentence about it."""
    if (code := config.get("model_file")) is not None:
        yield (
            f"names code of its own to run ({code}, as `model_file` in {CONFIG}), which "
            "exportproof never does. Use an architecture that mlx-lm has."
        )
    if (
        not isinstance(config.get("model_type"), str)
        or "vocab" not in json.dumps(config)
        or config.get("is_encoder_decoder")
        or OTHER_HEAD.search(str(config.get("architectures")))
    ):
        yield (
            f"is not a decoder-only language model, going by its {CONFIG}, and mlx-lm runs no "
            "other kind. To run it on MLX, use `format: onnx` with the `mlx` backend."
        )


def _types_in(file: Path) -> dict[str, str]:
    try:
        with safe_open(file, "numpy") as tensors:
            names = tensors.keys()
            return {name: tensors.get_slice(name).get_dtype() for name in names}
    except (SafetensorError, OSError) as error:
        raise _damaged(file, str(error)) from error


def _damaged(file: Path, cause: str) -> ExportproofError:
    return ExportproofError(f"{file.parent.name} has a damaged {file.name}: {cause}. {AGAIN}")


def _gaps(path: Path, shards: Mapping[str, Mapping[str, str]]) -> Iterator[str]:
    """What is missing from the weights, or is there twice."""
    index = read_json(path / INDEX).get("weight_map") if (path / INDEX).is_file() else {}
    if not isinstance(index, dict):
        raise _damaged(path / INDEX, "it has no weight_map")
    counts = Counter(name for shard in shards.values() for name in shard)
    series = Counter((m[1], int(m[2])) for m in map(NUMBERED.fullmatch, shards) if m)
    # Some converters leave the source's index beside shards of their own, and mlx-lm loads those.
    listed = set(map(str, index.values()))
    is_current = not shards or bool(listed & set(shards))
    if is_current and (absent := sorted(listed - set(shards))):
        yield f"lacks {', '.join(absent)}, which {INDEX} lists. {AGAIN}"
    elif short := [f"{n} of its {total}" for (_, total), n in series.items() if n < total]:
        yield f"has only {short[0]} shards. {AGAIN}"
    elif not counts:
        yield f"holds no tensor. {AGAIN}"
    if twice := next((name for name, count in counts.items() if count > 1), None):
        files = " and ".join(file for file, shard in shards.items() if twice in shard)
        yield f"has {twice} in {files}, and mlx-lm may load either. Remove the stale file."


def _quantisations(config: Mapping[str, Any], types: Mapping[str, str]) -> Iterator[str]:
    """The precision of each layer that is packed. The config alone may name some that are not."""
    settings = config.get("quantization") or config.get("quantization_config")
    settings = settings if isinstance(settings, dict) else {}
    for name in types:
        layer, _, part = name.rpartition(".")
        if part == "scales":
            own = settings.get(layer)
            bits = (own if isinstance(own, dict) else settings).get("bits")
            yield integers(bits if isinstance(bits, int) else 4)  # 4 is MLX's default
