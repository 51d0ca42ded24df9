"""The task that a checkpoint is for, as far as its files say."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from exportproof.sources.pretrained import PROCESSORS, TIMM_SETTINGS, read_settings

OWN_LAYOUTS = {"rl_agent_config.json": "decision", "gliner_config.json": "label-scoring"}
TOKENIZERS = ("tokenizer*.json", "vocab.*", "*.model")
TRANSLATING = ("ForConditionalGeneration", "MTModel", "WithLMHeadModel", "EncoderDecoderModel")
SENTENCE_MODULES = {"Transformer", "Pooling", "Dense", "Normalize"}
# These have a head of that name too, and take more than a text: boxes, a table, a picture.
NOT_ONLY_TEXT = ("layoutlm", "lilt", "bros", "markuplm", "tapas", "lxmert", "vilt", "visual_bert")
LEFT_UNCHECKED = (
    "only the numbers of one forward() call are compared. No tokenizer or processor runs, and no "
    "answer, such as a label or a text, nor its accuracy, is checked"
)


def best_task(folder: Path) -> str:
    """With the tasks that a config must name, as one that names none has to keep its meaning."""
    task, config = infer_task(folder), read_settings(folder, "config.json", dict)
    if task == "text-classification" and _is_cross_encoder(config):
        return "ranking"
    if task != "tensors":
        return task
    if TIMM_SETTINGS in config:
        return "image-embedding" if config.get("num_classes") == 0 else "image-classification"
    processors = [read_settings(folder, name, dict) for name in PROCESSORS]
    if any(processors) and _is_image_encoder(config):
        return "image-embedding"
    if not _has_file(folder, *TOKENIZERS):
        return task
    if not any(processors) and not str(config.get("model_type")).startswith(NOT_ONLY_TEXT):
        if _has_head(config, "ForTokenClassification"):
            return "token-classification"
        if _has_head(config, "ForQuestionAnswering", "ForQuestionAnsweringSimple"):
            return "question-answering"
    if _has_head(config, "ForCausalLM", "LMHeadModel"):
        return "text-generation"
    if not (config.get("is_encoder_decoder") and _has_head(config, *TRANSLATING)):
        return task
    if any("sampling_rate" in own.get("feature_extractor", own) for own in processors):
        return "speech-to-text"
    return task if any(processors) else "text-generation"


def infer_task(folder: Path) -> str:
    """The task's name: `tensors` if no other claims the model, or if it lacks what that needs."""
    if marked := [task for name, task in OWN_LAYOUTS.items() if (folder / name).is_file()]:
        return marked[0]
    config = read_settings(folder, "config.json", dict)
    unet = read_settings(folder, "unet/config.json", dict) or config
    if unet.get("_class_name") == "UNet2DConditionModel":
        return "denoiser"
    if {"Transformer", "Pooling"} <= set(map(module_kind, modules_of(folder))) <= SENTENCE_MODULES:
        return "embedding"
    if _has_file(folder, *PROCESSORS):
        if _has_head(config, "ForCTC"):
            return "ctc"
        if _has_head(config, "ForImageClassification", "ForImageClassificationWithTeacher"):
            return "image-classification"
    # Audio classifiers have this head too, and a feature extractor.
    elif _has_head(config, "ForSequenceClassification") and _has_file(folder, *TOKENIZERS):
        return "text-classification"
    return "ctc" if _has_head(config, "AutoModelForCTC") else "tensors"


def modules_of(folder: Path) -> list[dict[str, Any]]:
    """The stages of a sentence-transformers checkpoint, in order. Others have none."""
    return read_settings(folder, "modules.json", list)


def module_kind(module: Mapping[str, Any]) -> str:
    return str(module.get("type")).rpartition(".")[2]


def _is_cross_encoder(config: Mapping[str, Any]) -> bool:
    """It gives one score, and nothing says that this rates a single text."""
    labels = list((config.get("id2label") or {}).values())
    is_marked = any(key.startswith(("sbert_ce", "sentence_transformers")) for key in config)
    is_bare = labels == ["LABEL_0"] and not config.get("problem_type")
    return len(labels) == 1 and (is_marked or is_bare)


def _is_image_encoder(config: Mapping[str, Any]) -> bool:
    """It has no head, and takes one picture and nothing else."""
    takes_more = any(config.get(key) for key in ("vocab_size", "num_frames", "is_encoder_decoder"))
    is_bare = _has_head(config, "Model", "ModelWithProjection")
    return is_bare and "num_channels" in config and not takes_more


def _has_head(config: Mapping[str, Any], *heads: str) -> bool:
    classes = [*(config.get("architectures") or ()), *config.get("auto_map", {})]
    return any(name.endswith(heads) for name in classes)


def _has_file(folder: Path, *patterns: str) -> bool:
    return any(any(folder.glob(pattern)) for pattern in patterns)
