"""The parts of a transformers checkpoint, from its local folder and never from the network."""

import importlib
import json
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from exportproof.errors import ExportproofError, describe
from exportproof.sources.optional_packages import require_extra
from exportproof.sources.selection import ADAPTER_SETTINGS, variant_in

if TYPE_CHECKING:
    from PIL.Image import Image

    from exportproof.arrays import Array

# Without torchvision, transformers' top level hides this class, though it works with Pillow.
HOMES = {"AutoImageProcessor": "transformers.models.auto.image_processing_auto"}
WITH_AUTO_MAP = (
    "config.json",
    "preprocessor_config.json",
    "processor_config.json",
    "tokenizer_config.json",
)
PROCESSORS = ("preprocessor_config.json", "processor_config.json")
TIMM_SETTINGS = "pretrained_cfg"  # in config.json, where timm keeps its processor's
TRAINING_ONLY = ("masked_spec_embed",)


class HasCheckpoint(Protocol):
    checkpoint: Path | None
    trust_remote_code: bool
    warnings: list[str]


def is_pretrained(owner: HasCheckpoint) -> bool:
    """Whether the source is a transformers checkpoint, and not absent or built by a function."""
    return owner.checkpoint is not None and (owner.checkpoint / "config.json").is_file()


def is_timm(owner: HasCheckpoint) -> bool:
    return TIMM_SETTINGS in read_json(owner, "config.json")


def has_processor(owner: HasCheckpoint) -> bool:
    return is_timm(owner) or any(read_json(owner, name) for name in PROCESSORS)


def read_json(owner: HasCheckpoint, name: str) -> dict[str, Any]:
    """The object in one of the checkpoint's JSON files. Empty where there is no such file."""
    return read_settings(owner.checkpoint, name, dict) if owner.checkpoint else {}


def read_settings(folder: Path, name: str, kind: type) -> Any:
    """A checkpoint's JSON file, which holds a dict or a list. Empty where there is none."""
    if not (folder / name).is_file():
        return kind()
    try:
        content = json.loads((folder / name).read_bytes())
    except (ValueError, RecursionError) as error:
        raise ExportproofError(f"The checkpoint's {name} is not valid JSON: {error}.") from None
    if not isinstance(content, kind):
        wanted = "an object" if kind is dict else "a list"
        raise ExportproofError(f"The checkpoint's {name} must hold {wanted}.")
    return content


def load_part(owner: HasCheckpoint, class_name: str, **options: Any) -> Any:
    import transformers

    part = class_name.removeprefix("Auto")
    if not is_pretrained(owner):
        raise ExportproofError(
            f"This task needs a {part}, so the model's `source` must be a transformers "
            "checkpoint, with its config.json."
        )
    if owner.trust_remote_code:
        _refuse_code_from_elsewhere(owner)
    if is_timm(owner):
        require_extra("timm", "timm", "torchvision")
    transformers.logging.disable_progress_bar()
    try:
        home = importlib.import_module(HOMES.get(class_name, "transformers"))
        return getattr(home, class_name).from_pretrained(
            owner.checkpoint,
            local_files_only=True,
            trust_remote_code=owner.trust_remote_code,
            **options,
        )
    except Exception as error:  # every library that reads a damaged file has a type of its own
        raise ExportproofError(_explain(error, part)) from error


def load_tokenizer(owner: HasCheckpoint) -> Any:
    tokenizer = load_part(owner, "AutoTokenizer")
    # Where its files are missing, transformers makes one up, to which every word is unknown.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise ExportproofError(
            "The checkpoint has no tokenizer. Save one into it, or use `task: tensors`."
        )
    return tokenizer


def load_image_processor(owner: HasCheckpoint) -> "Callable[[Image], Array]":
    """From a picture to its `pixel_values`."""
    # Pillow's even where torchvision is installed: the two resize to different pixels.
    processor = load_part(owner, "AutoImageProcessor", backend="pil")
    # timm's gives nothing but torch's tensors.
    return lambda image: processor(image, return_tensors="pt")["pixel_values"].float().numpy()


def load_model(
    owner: HasCheckpoint,
    class_name: str | None = None,
    unused: Sequence[str] = (),
    optional: Sequence[str] = (),
) -> Any:
    """The checkpoint's model in FP32, by default of the class that it was saved from.

    `unused` are parts of weights' names that the task has no use for, and so does not miss.
    `optional` submodules are taken out where the checkpoint lacks their weights.
    """
    import torch
    import transformers

    config, overrides = read_json(owner, "config.json"), {}
    if is_timm(owner) and (saved := config.get("model_args")):
        # timm saves the number of classes among these, and transformers would pass it twice.
        overrides["model_args"] = {key: saved[key] for key in saved if key != "num_classes"}
    if class_name is None:
        remote = [name for name in config.get("auto_map", {}) if name.startswith("AutoModel")]
        known = [name for name in config.get("architectures") or () if hasattr(transformers, name)]
        class_name = next(iter(sorted(remote, key=len, reverse=True) or known), "AutoModel")
    module, report = load_part(
        owner,
        class_name,
        dtype=torch.float32,
        variant=owner.checkpoint and variant_in(owner.checkpoint),
        weights_only=True,
        output_loading_info=True,
        **overrides,
    )
    if read_json(owner, ADAPTER_SETTINGS) and not hasattr(module, "peft_config"):
        owner.warnings.append(
            "The checkpoint has an adapter, which was not applied: the source is the model without "
            "it. To check the adapted model, merge the adapter into the weights, and save those."
        )
    spare = [*TRAINING_ONLY, *unused]
    for name in {key.partition(".")[0] for key in report["missing_keys"]} & {*optional}:
        setattr(module, name, None)
        spare.append(f"{name}.")
    if missing := sorted(k for k in report["missing_keys"] if not any(s in k for s in spare)):
        owner.warnings.append(
            f"The checkpoint lacks {len(missing)} of the weights of {type(module).__name__}, such "
            f"as {missing[0]}, so they were drawn at random. Check `task`."
        )
    return module


def _refuse_code_from_elsewhere(owner: HasCheckpoint) -> None:
    """Refuse `owner/repo--module.Class`, which runs another repo's code at no pinned commit."""
    for name in WITH_AUTO_MAP:
        classes = json.dumps(read_json(owner, name).get("auto_map", {}))
        if "--" in classes:
            repo = classes.partition("--")[0].rpartition('"')[2]
            raise ExportproofError(
                f"The checkpoint's {name} names code in another repo, {repo}, which `revision` "
                "does not pin. Copy the checkpoint and that code into one folder, take "
                f'"{repo}--" out of `auto_map`, and make the folder the `source`.'
            )


def _explain(error: Exception, part: str) -> str:
    if "trust_remote_code" in str(error):
        return (
            "The checkpoint brings code of its own. Read it, and then set "
            "`trust_remote_code: true`; for a Hub repo, with a full commit hash as `revision`."
        )
    if "Weights only load failed" in str(error):
        return (
            "The checkpoint's .bin file holds more than weights, and unpickling the rest could "
            "run any code. Save the model as safetensors."
        )
    if "operator torchvision::" in "".join(traceback.format_exception(error)):
        return (
            "The installed torchvision was built for another torch, so that no model can be "
            "loaded. Install both from one index, such as PyTorch's own for CPUs."
        )
    if isinstance(error, ImportError):
        return f"The checkpoint's {part} needs a package that is missing: {describe(error, 300)}"
    return f"The checkpoint gives no {part}: {describe(error, 300)}"
