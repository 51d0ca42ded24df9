"""The task that a checkpoint is for, as far as its files say."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from exportproof.sources.pretrained import read_settings

OWN_LAYOUTS = {"rl_agent_config.json": "decision", "gliner_config.json": "label-scoring"}
TOKENIZERS = ("tokenizer*.json", "vocab.*", "*.model")
PROCESSORS = ("preprocessor_config.json", "processor_config.json")
SENTENCE_MODULES = {"Transformer", "Pooling", "Dense", "Normalize"}


def infer_task(folder: Path) -> str:
    """The task's name: `tensors` if no other claims the model, or if it lacks what that needs."""
    if marked := [task for name, task in OWN_LAYOUTS.items() if (folder / name).is_file()]:
        return marked[0]
    config = read_settings(folder, "config.json", dict)
    classes = [*(config.get("architectures") or ()), *config.get("auto_map", {})]

    def has_head(*heads: str) -> bool:
        return any(name.endswith(heads) for name in classes)

    def has_file(*patterns: str) -> bool:
        return any(any(folder.glob(pattern)) for pattern in patterns)

    unet = read_settings(folder, "unet/config.json", dict) or config
    if unet.get("_class_name") == "UNet2DConditionModel":
        return "denoiser"
    if {"Transformer", "Pooling"} <= set(map(module_kind, modules_of(folder))) <= SENTENCE_MODULES:
        return "embedding"
    if has_file(*PROCESSORS):
        if has_head("ForCTC"):
            return "ctc"
        if has_head("ForImageClassification", "ForImageClassificationWithTeacher"):
            return "image-classification"
    # Audio classifiers have this head too, and a feature extractor.
    elif has_head("ForSequenceClassification") and has_file(*TOKENIZERS):
        return "text-classification"
    return "ctc" if "AutoModelForCTC" in classes else "tensors"


def modules_of(folder: Path) -> list[dict[str, Any]]:
    """The stages of a sentence-transformers checkpoint, in order. Others have none."""
    return read_settings(folder, "modules.json", list)


def module_kind(module: Mapping[str, Any]) -> str:
    return str(module.get("type")).rpartition(".")[2]
