"""The process that converts: `conversion CHECKPOINT OPTIONS TARGET`. It prints only a failure.

These are the steps of `mlx_lm.convert`, less those that load the tokenizer, copy the checkpoint's
code, and write a model card.
"""

import sys
import traceback
from pathlib import Path
from typing import Any

import msgspec

from exportproof.errors import ExportproofError, describe
from exportproof.formats.mlx.inspection import CONFIG, read_json
from exportproof.formats.quiet import quiet
from exportproof.formats.selectors import Site, matches, require_sites
from exportproof.parts import without
from exportproof.records.artifacts import ExportOptions
from exportproof.registry import RUNTIMES

with without(RUNTIMES["mlx-lm"].unused):
    import mlx.core as mx
    from mlx.utils import tree_map_with_path
    from mlx_lm.models import gpt2
    from mlx_lm.utils import quantize_model, save_config, save_model

    from exportproof.formats.mlx.loading import model_in

TYPES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}
BITS = {"int8": 8, "int4": 4}
GROUPS = (64, 32)  # mlx-lm's default, and the smallest that MLX has
OLDER_NAMES = {"n_positions": "n_ctx", "num_local_experts": "num_experts"}


def convert(checkpoint: Path, options: ExportOptions, target: Path) -> None:
    written, precision = read_json(checkpoint / CONFIG), options.precision
    older = {key: value for key, value in _older_keys(written).items() if not written.get(key)}
    mends: dict[str, Any] = {"model_config": older}
    if written["model_type"] == "gpt2":
        mends["get_model_classes"] = lambda config: (_SavedGpt2, gpt2.ModelArgs)
    model, config = model_in(checkpoint, lazy=True, **mends)
    if precision in BITS:
        model, config = _quantised(model, config, options)
    else:
        _cast(model, getattr(mx, TYPES[precision]))
        config |= {key: TYPES[precision] for key in ("dtype", "torch_dtype") if key in config}
    keep_vision_config = "vision_tower" in getattr(model, "model", {})
    save_model(target, model, donate_model=True)
    save_config(config, target / CONFIG, keep_vision_config=keep_vision_config)


def _older_keys(config: dict[str, Any]) -> dict[str, Any]:
    """Settings under the names that mlx-lm reads, and that transformers no longer writes.

    Without them it would turn positions by its default angles, and say nothing.
    """
    rope = config.get("rope_parameters") or {}
    keys = {older: config[key] for key, older in OLDER_NAMES.items() if key in config}
    keys |= {key: rope[key] for key in ("rope_theta", "partial_rotary_factor") if key in rope}
    if rope.get("rope_type", "default") != "default":
        keys["rope_scaling"] = rope
    return keys


class _SavedGpt2(gpt2.Model):
    """mlx-lm knows only the names in OpenAI's own file, which was saved without its head."""

    def sanitize(self, weights: dict[str, mx.array]) -> dict[str, mx.array]:
        named = {name.removeprefix("transformer."): values for name, values in weights.items()}
        head = named.get("lm_head.weight")
        if head is not None and mx.array_equal(head, named["wte.weight"]):
            del named["lm_head.weight"]
        return super().sanitize({n: v for n, v in named.items() if not n.endswith("masked_bias")})


def _cast(model: Any, dtype: mx.Dtype) -> None:
    may_cast = getattr(model, "cast_predicate", lambda _: True)

    def cast(path: str, values: mx.array) -> mx.array:
        is_real = mx.issubdtype(values.dtype, mx.floating)
        return values.astype(dtype) if is_real and may_cast(path) else values

    model.update(tree_map_with_path(cast, model.parameters()))


def _quantised(model: Any, config: dict, options: ExportOptions) -> tuple[Any, dict[str, Any]]:
    layers = {
        Site(path, type(layer).__name__): layer.weight.shape[-1]
        for path, layer in model.named_modules()
        if hasattr(layer, "to_quantized")
    }
    require_sites(options.keep_fp32, layers)
    widths = {
        site.module: width
        for site, width in layers.items()
        if not any(matches(selector, site) for selector in options.keep_fp32)
    }
    if not widths:
        raise ExportproofError("keep_fp32 leaves no layer to quantise. Select fewer.")
    group = max(GROUPS, key=lambda size: sum(width % size == 0 for width in widths.values()))
    own_choice = getattr(model, "quant_predicate", None) or (lambda *_: True)
    model, config = quantize_model(
        model,
        config,
        group,
        BITS[options.precision],
        quant_predicate=lambda path, layer: path in widths and own_choice(path, layer),
    )
    if not any("scales" in layer for layer in model.modules()):
        found = ", ".join(map(str, sorted(set(widths.values()))))
        raise ExportproofError(
            f"This model has no layer that MLX can store as {options.precision}: it packs inputs "
            f"in groups of {GROUPS[-1]} or more, and the layers have {found}. Use precision fp16."
        )
    return model, config


if __name__ == "__main__":
    try:
        asked = msgspec.json.decode(sys.argv[2], type=ExportOptions)
        with quiet():
            convert(Path(sys.argv[1]), asked, Path(sys.argv[3]))
    except Exception as error:
        if not isinstance(error, ExportproofError):
            traceback.print_exc()
        print(describe(error))
        sys.exit(1)
