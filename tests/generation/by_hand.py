"""A hand-written port of `checkpoints.decoder`, in numpy, with faults that only its cache shows.

A project gets a copy of this file, and each loader at its end is one artifact.
"""

import json
from functools import partial

import numpy as np
from safetensors.numpy import load_file

LEFT_OVER = {}  # a cache that outlives its conversation


class Decoder:
    def __init__(self, checkpoint, variant=None):
        self.weights = load_file(checkpoint / "model.safetensors")
        self.config, self.variant = json.loads((checkpoint / "config.json").read_text()), variant
        self.cache, self.past = {}, 0
        LEFT_OVER.setdefault("longest", 0)

    def __call__(self, input_ids):
        hidden = self.weights["model.embed_tokens.weight"][input_ids[0]]
        for layer in range(self.config["num_hidden_layers"]):
            name = f"model.layers.{layer}"
            attended = self.attention(self.norm(hidden, f"{name}.input_layernorm"), name)
            hidden = hidden + self.linear(attended, f"{name}.self_attn.o_proj")
            normed = self.norm(hidden, f"{name}.post_attention_layernorm")
            gate, up = (self.linear(normed, f"{name}.mlp.{part}_proj") for part in ("gate", "up"))
            hidden = hidden + self.linear(gate / (1 + np.exp(-gate)) * up, f"{name}.mlp.down_proj")
        self.past += len(hidden)
        return {"logits": self.linear(self.norm(hidden[-1:], "model.norm"), "lm_head")}

    def attention(self, x, layer):
        heads, window = self.config["num_attention_heads"], self.config["sliding_window"]
        query, key, value = (
            self.linear(x, f"{layer}.self_attn.{part}_proj")
            .reshape(len(x), -1, self.config["head_dim"])
            .transpose(1, 0, 2)
            for part in "qkv"
        )
        is_step = self.past > 0
        own = self.past + np.arange(len(x))
        shift = {"positions_restart": -self.past, "positions_off_by_one": 1}.get(self.variant, 0)
        query, turned = (self.rotated(part, own + shift * is_step) for part in (query, key))
        keys, values, places = self.remembered(layer, key, turned, value, own)

        distance = own[:, None] - places
        is_seen = (distance >= 0) & (distance < window)
        if is_step and self.variant == "no_window_in_steps":
            is_seen = distance >= 0
        if is_step and len(x) > 1 and self.variant == "mask_ignores_the_past":
            is_seen = distance - self.past >= 0
        keys, values = (part.repeat(heads // len(part), 0) for part in (keys, values))
        scores = np.where(is_seen, query @ keys.mT / np.sqrt(keys.shape[-1]), -np.inf)
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        attended = shares / shares.sum(-1, keepdims=True) @ values
        return attended.transpose(1, 0, 2).reshape(len(x), -1).astype(np.float32)

    def remembered(self, layer, unturned, key, value, own):
        """All the keys, values and positions, with the new ones, which it stores."""
        slot = "all" if self.variant == "layers_share_a_cache" and self.past else layer
        if self.variant == "never_reset" and LEFT_OVER["longest"] > 100 and not self.past:
            self.cache[slot] = LEFT_OVER[layer]
        before = self.cache.get(slot, (key[:, :0], value[:, :0], own[:0]))

        def joined(*new):
            return tuple(np.concatenate(p, p[0].ndim // 2) for p in zip(before, new, strict=True))

        whole = kept = joined(key, value, own)
        match self.variant:
            case "keys_stored_unrotated":
                kept = joined(unturned, value, own)
            case "values_in_4_bits":
                kept = joined(key, (value * 2).round() / 2, own)
            case "steps_not_stored" if self.past:
                kept = before
            case "ring_too_short" | "ring":
                size = self.config["sliding_window"] - 1 - (self.variant != "ring")
                kept = whole[0][:, -size:], whole[1][:, -size:], whole[2][-size:]
        self.cache[layer] = self.cache["all"] = LEFT_OVER[layer] = kept
        LEFT_OVER["longest"] = max(LEFT_OVER["longest"], own[-1])
        return whole

    def rotated(self, x, positions):
        half = x.shape[-1] // 2
        rates = self.config["rope_parameters"]["rope_theta"] ** (-np.arange(half) / half)
        cos, sin = (f(positions[:, None] * rates) for f in (np.cos, np.sin))
        low, high = x[..., :half], x[..., half:]
        return np.concatenate([low * cos - high * sin, high * cos + low * sin], -1)

    def linear(self, x, name):
        return x @ self.weights[f"{name}.weight"].T

    def norm(self, x, name):
        size = np.sqrt((x * x).mean(-1, keepdims=True) + self.config["rms_norm_eps"])
        return x / size * self.weights[f"{name}.weight"]


def __getattr__(variant):
    if variant.startswith("_"):
        raise AttributeError(variant)
    return partial(Decoder, variant=variant)
