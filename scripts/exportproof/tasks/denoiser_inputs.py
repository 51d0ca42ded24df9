"""What a Stable Diffusion UNet takes: its kind, its shapes, and values as a sampler gives them."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from exportproof.arrays import Array, Arrays
from exportproof.errors import ExportproofError
from exportproof.signature import Input

Shapes = dict[str, tuple[int, ...]]

CONTEXT = "encoder_hidden_states"
REQUIRED = ("sample", "timestep", CONTEXT)
OPTIONAL = ("timestep_cond", "text_embeds", "time_ids")
TIMESTEPS = (999, 500, 1)  # the start, middle and end of the usual schedule
PROMPT_TOKENS = 77
LATENT_SIDE = 64
PIXELS_PER_LATENT = 8
GUIDANCE_SCALE = 8.0
AESTHETIC_SCORE = 6.0


def shapes_of(config: Mapping[str, Any], refiner: bool | None, side: int | None) -> Shapes:
    """The inputs' shapes by a UNet's config. `refiner` is None where the pipeline does not say."""
    for key, covered in (
        ("class_embed_type", [None]),
        ("num_class_embeds", [None]),
        ("addition_embed_type", [None, "text", "text_time"]),
        ("encoder_hid_dim_type", [None, "text_proj"]),
    ):
        if config.get(key) not in covered:
            raise ExportproofError(
                f"The UNet has {key} = {config[key]}, so it is none of SD 1.5, LCM, SDXL base and "
                "SDXL refiner. Use `task: tensors` with a function as `source`."
            )
    guidance = config.get("time_cond_proj_dim")
    # Classifier-free guidance runs two prompts at once. An LCM takes the scale as an input.
    batch = 1 if guidance else 2
    size = side or config.get("sample_size") or LATENT_SIDE
    width = int(np.ravel(config.get("encoder_hid_dim") or config["cross_attention_dim"])[0])
    shapes: Shapes = {
        "sample": (batch, config["in_channels"], *np.broadcast_to(size, 2).tolist()),
        "timestep": (batch,),
        CONTEXT: (batch, PROMPT_TOKENS, width),
    }
    if guidance:
        shapes["timestep_cond"] = (batch, guidance)
    if config.get("addition_embed_type") == "text_time":
        # The config gives only the sum of the two inputs' widths. The refiner has one text
        # encoder, so its pooled prompt is as wide as its tokens.
        total = config["projection_class_embeddings_input_dim"]
        per_id = config["addition_time_embed_dim"]
        if refiner is None:
            refiner = total - 5 * per_id == width
        ids = 5 if refiner else 6
        shapes |= {"text_embeds": (batch, total - ids * per_id), "time_ids": (batch, ids)}
    return shapes


def kind_of(shapes: Mapping[str, tuple[int, ...]]) -> str:
    kinds = ["LCM"] if "timestep_cond" in shapes else []
    if "time_ids" in shapes:
        kinds.insert(0, "SDXL refiner" if shapes["time_ids"][-1] == 5 else "SDXL base")
    return " ".join(kinds) or "SD 1.5"


def draw(shapes: Shapes, seed: int) -> dict[str, Array]:
    """Inputs in diffusers' layout. Each is exact in FP16, so that no port gets a rounded copy."""

    def values(name: str, shape: tuple[int, ...]) -> Array:
        if name == "timestep":
            return np.full(shape, TIMESTEPS[seed % len(TIMESTEPS)])
        if name == "timestep_cond":
            return np.broadcast_to(_guidance(shape[-1]), shape)
        if name == "time_ids":
            return np.broadcast_to(_time_ids(shapes["sample"], shape[-1]), shape)
        return np.random.default_rng([seed, *name.encode()]).standard_normal(shape)

    return {n: values(n, s).astype(np.float16).astype(np.float32) for n, s in shapes.items()}


def in_layout(spec: Input, inputs: Arrays) -> Array:
    """One of the inputs, in the layout that a converted model declares for it."""
    array, batch = inputs[spec.name], len(inputs["sample"])
    rank = array.ndim if spec.shape is None else len(spec.shape)
    if spec.name == CONTEXT and (array.ndim, rank) == (3, 4):
        array = array.transpose(0, 2, 1)[:, :, None]
    elif spec.name == CONTEXT and (array.ndim, rank) == (4, 3):
        array = array[:, :, 0].transpose(0, 2, 1)
    elif spec.name == "time_ids" and rank != array.ndim:
        array = array.reshape(-1 if rank == 1 else (batch, -1))
    elif spec.name == "timestep" and not spec.takes(array.shape) and np.ptp(array) == 0:
        fitting = (shape for shape in ((batch,), (1,), ()) if spec.takes(shape))
        array = np.full(next(fitting, array.shape), array.flat[0])
    return np.array(array, order="C")


def _time_ids(sample: tuple[int, ...], count: int) -> list[float]:
    """The original size and the crop's corner; then the target size, or the refiner's score."""
    size = [PIXELS_PER_LATENT * side for side in sample[-2:]]
    if count not in (5, 6):
        raise ExportproofError(f"time_ids has {count} values a row, where SDXL has 5 or 6.")
    return [*size, 0, 0, *([AESTHETIC_SCORE] if count == 5 else size)]


def _guidance(width: int) -> Array:
    """The sinusoidal code of the guidance scale that LCMs are distilled with."""
    frequencies = np.exp(np.linspace(0, -math.log(10_000), width // 2))
    angles = 1000 * (GUIDANCE_SCALE - 1) * frequencies
    return np.concatenate([np.sin(angles), np.cos(angles), np.zeros(width % 2)])
