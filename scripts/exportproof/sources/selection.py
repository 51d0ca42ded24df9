"""Which of a checkpoint's files are needed. Repos hold the same weights in up to five formats."""

from collections.abc import Iterable
from pathlib import PurePosixPath

SETTINGS = (".json", ".txt", ".model", ".jinja", ".tiktoken", ".spm", ".codes")
OTHER_FOLDERS = {"onnx", "openvino", "coreml", "tflite", "mlx", "results", "runs", "logs"}
NO_WEIGHTS = ("training_args", "optimizer", "scheduler", "rng_state", "scaler", "openvino")
VARIANTS = (".fp16.", ".bf16.", ".non_ema.")


def needed_files(names: Iterable[str], with_code: bool) -> list[str]:
    paths = [path for path in map(PurePosixPath, names) if not _of_another_format(path)]
    if PurePosixPath("model_index.json") in paths:  # a diffusers pipeline: its UNet is the model
        paths = [p for p in paths if p.parts[0] in ("unet", "scheduler", "model_index.json")]
    if PurePosixPath("rl_agent_config.json") in paths:  # Laya: other folders are other checkpoints
        paths = [p for p in paths if str(p.parent) in (".", "encoder", "tokenizer")]
    suffixes = (*SETTINGS, ".py") if with_code else SETTINGS
    needed = [path for path in paths if path.suffix in suffixes]
    for folder in {path.parent for path in paths}:
        beside = [p for p in paths if p.parent == folder and not p.name.startswith(NO_WEIGHTS)]
        safe = [path for path in beside if path.suffix == ".safetensors"]
        weights = safe or [path for path in beside if path.suffix == ".bin"]
        needed += [w for w in weights if not any(v in w.name for v in VARIANTS)] or weights
    return sorted(map(str, needed))


def has_weights(names: Iterable[str]) -> bool:
    return any(name.endswith((".safetensors", ".bin")) for name in names)


def _of_another_format(path: PurePosixPath) -> bool:
    return any(
        part in OTHER_FOLDERS or part.startswith((".", "checkpoint-")) or ".ml" in part
        for part in path.parts[:-1]
    )
