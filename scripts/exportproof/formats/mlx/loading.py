"""A folder's model, built by mlx-lm, with its refusals put in the user's terms."""

import contextlib
from importlib.metadata import version
from pathlib import Path
from typing import Any

from mlx_lm.utils import load_model

from exportproof.errors import ExportproofError, describe


def model_in(folder: Path, **options: Any) -> tuple[Any, dict[str, Any]]:
    """The model and its config. Unlike `mlx_lm.load`, it never asks the Hub, and is strict."""
    try:
        with contextlib.chdir(folder):  # mlx-lm would take a [ in the path for a pattern
            return load_model(Path(), strict=True, trust_remote_code=False, **options)
    except (ValueError, TypeError, KeyError) as error:
        library, cause = f"mlx-lm {version('mlx-lm')}", error.__cause__
        if not isinstance(cause, ImportError):
            raise ExportproofError(
                f"{library} cannot fit these weights to their config.json: {describe(error, 300)} "
                "Check that the two belong together, or try a later mlx-lm."
            ) from error
        package, _, architecture = (cause.name or "").partition(".models.")
        if package != "mlx_lm" or not isinstance(cause, ModuleNotFoundError):
            raise cause from None  # mlx-lm reports a broken install as an unsupported model
        raise ExportproofError(
            f'{library} does not know the architecture "{architecture}". Try a later mlx-lm, or '
            "use `format: onnx` with the `mlx` backend."
        ) from error
