"""Token vectors to one vector, in the ways that sentence-transformers' Pooling has."""

from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any, TypeVar

from exportproof.errors import ExportproofError

# In the order in which several modes are concatenated.
FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
# Older versions of the library took these from the start of the tensor, padding or not.
FROM_THE_START = {"cls", "weightedmean"}
BELOW_ANY_TOKEN = -60_000.0  # and still finite in FP16

Values = TypeVar("Values")


def modes_of(config: Mapping[str, Any]) -> list[str]:
    """Newer checkpoints name their modes, and older ones have a flag for each."""
    named = config.get("pooling_mode")
    modes = [named] if isinstance(named, str) else list(named or ())
    modes = modes or [mode for flag, mode in FLAGS.items() if config.get(flag)]
    if not modes and any(key.endswith("embedding_dimension") for key in config):
        return ["mean"]  # a real config, which leaves the mode to the library
    if not modes or not set(modes) <= set(FLAGS.values()):
        raise ExportproofError(
            f"The checkpoint's pooling config gives {', '.join(modes) or 'no mode'}, where one of "
            f"{', '.join(FLAGS.values())} is expected."
        )
    return modes


def pool(
    xp: ModuleType, tokens: Values, mask: Values, modes: Sequence[str], skipped: int = 0
) -> Values:
    """[batch, tokens, width] to [batch, width × modes], in numpy or in torch (`xp`).

    The mask is [batch, tokens], of the tokens' own type. Each row's first `skipped` tokens after
    its padding are left out.
    """
    parts = [_pool(xp, tokens, mask, mode, skipped) for mode in modes]
    return parts[0] if len(parts) == 1 else xp.hstack(parts)


def _pool(xp: ModuleType, tokens: Any, mask: Any, mode: str, skipped: int) -> Any:
    mask = mask[:, :, None]
    if skipped or mode == "weightedmean":
        positions = mask.cumsum(1).clip(max=1).cumsum(1)  # from 1, at the first that is no padding
        mask = mask * (positions > skipped)
    if mode == "max":
        return xp.amax(tokens * mask + BELOW_ANY_TOKEN * (1 - mask), 1)
    if mode in ("cls", "lasttoken"):
        count = 1 if mode == "cls" else mask.sum(1)[:, None]
        return (tokens * mask * (mask.cumsum(1) == count)).sum(1)
    weights = mask * positions if mode == "weightedmean" else mask
    total = weights.sum(1).clip(min=1)
    return (tokens * weights).sum(1) / (total**0.5 if mode == "mean_sqrt_len_tokens" else total)
