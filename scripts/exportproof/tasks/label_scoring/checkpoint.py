"""A GLiFormer checkpoint, read through the `gliformer` package, and the heads that we cover."""

import json
from typing import Any

from exportproof.errors import ExportproofError, describe
from exportproof.sources.optional_packages import require_extra
from exportproof.sources.pretrained import HasCheckpoint, read_json

SETTINGS = "gliner_config.json"
COVERED = (
    "The port covers a classification head with CLS pooling, a parent anchor, linear anchor "
    "modelling and a dot scorer, with no normalisation, refinement or separate label encoder."
)
# By attribute of the head: the setting that picks it, and the class that the port is written for.
PARTS = {
    "pooling": ("pooling_type", "CLSPooling"),
    "anchor_layer": ("anchor_layer", "ParentAnchorLayer"),
    "anchor_normalizer": ("anchor_normalization", "NoAnchorNormalization"),
    "anchor_modeling": ("anchor_modeling", "LinearAnchorModeling"),
    "scorer": ("scorer_type", "DotScorer"),
}


def load_gliformer(owner: HasCheckpoint) -> Any:
    """The library's wrapper, which has the model and its processor."""
    require_extra("label-scoring", "gliformer", "gliner")
    _check_settings(owner)
    from gliformer import GLiFormer

    try:
        # gliner unpickles a pytorch_model.bin with weights_only=True.
        loaded = GLiFormer.from_pretrained(
            str(owner.checkpoint), load_tokenizer=True, local_files_only=True
        )
    except Exception as error:
        raise ExportproofError(
            f"gliformer cannot load the checkpoint: {describe(error, 400)}"
        ) from error
    _check_head(loaded)
    return loaded


def _check_settings(owner: HasCheckpoint) -> None:
    settings = read_json(owner, SETTINGS)
    if not settings:
        raise ExportproofError(
            f"The task label-scoring needs a GLiFormer checkpoint, with its {SETTINGS}, "
            "as the model's `source`."
        )
    if settings.get("labels_encoder"):
        raise ExportproofError(f"The checkpoint has a labels_encoder. {COVERED}")
    # gliformer builds its backbone with trust_remote_code=True, whatever we were told.
    unknown = not settings.get("encoder_config") or '"auto_map"' in json.dumps(settings)
    if unknown and not owner.trust_remote_code:
        raise ExportproofError(
            f"{SETTINGS} leaves its backbone to another repo, whose code gliformer would run. "
            "Read that code, and then set `trust_remote_code: true`."
        )


def _check_head(loaded: Any) -> None:
    if "classification" not in loaded.model.heads:
        raise ExportproofError(f"The checkpoint has no classification head. {COVERED}")
    head, config = loaded.model.heads["classification"], loaded.config
    found = [
        f"{type(getattr(head, part)).__name__} ({setting})"
        for part, (setting, kind) in PARTS.items()
        if type(getattr(head, part)).__name__ != kind
    ]
    if hasattr(head, "anchor_refine"):
        found.append("refinement layers (anchor_refinement)")
    parent = config.classification_config if config.uses_per_task_parents else config
    if not (head.embed_cat_token and getattr(parent, "embed_parent_token", True)):
        found.append("embeddings from beside its markers (embed_cat_token, embed_parent_token)")
    if found:
        raise ExportproofError(f"The checkpoint's head has {' and '.join(found)}. {COVERED}")
