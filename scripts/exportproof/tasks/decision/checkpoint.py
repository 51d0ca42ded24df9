"""A Laya checkpoint, read through the `laya` package and never written to."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from exportproof.errors import ExportproofError, describe
from exportproof.sources.optional_packages import require_extra

SETTINGS = "rl_agent_config.json"
# Without its encoder/ or tokenizer/, laya would fetch them from the Hub at any revision.
NEEDED = (SETTINGS, "model.safetensors", "encoder/config.json", "tokenizer/tokenizer_config.json")


def load_model(checkpoint: Path | None) -> Any:
    with _copy_of(checkpoint) as folder:
        import laya

        return laya.Agent(str(folder), device="cpu").model


def load_encoder(checkpoint: Path | None, settings: dict[str, Any]) -> Any:
    """An agent without weights: it can check questions and turn them into tokens."""
    with _copy_of(checkpoint) as folder:
        from laya import agent, common

        agent._fix_tokenizer_config(str(folder))
        encoder = agent.Agent.__new__(agent.Agent)
        encoder.cfg = settings
        encoder.tok = agent._load_tokenizer(str(folder / "tokenizer"), settings)
        encoder.parallel_options = common.uses_parallel_layout(settings)
        return encoder


@contextlib.contextmanager
def _copy_of(checkpoint: Path | None) -> Iterator[Path]:
    """A folder to load from, as laya rewrites tokenizer_config.json."""
    require_extra("decision", "laya")
    if checkpoint is None:
        raise ExportproofError("The task decision needs a Laya checkpoint as the model's `source`.")
    if missing := [name for name in NEEDED if not (checkpoint / name).is_file()]:
        raise ExportproofError(
            f"The source is no Laya checkpoint: it lacks {', '.join(missing)}. "
            "If a repo holds several, pick one with `subfolder`."
        )
    with tempfile.TemporaryDirectory(prefix="exportproof-") as scratch:
        folder = Path(scratch)
        (folder / "tokenizer").mkdir()
        for file in filter(Path.is_file, (checkpoint / "tokenizer").iterdir()):
            shutil.copyfile(file, folder / "tokenizer" / file.name)
        for name in (SETTINGS, "model.safetensors", "encoder"):
            (folder / name).symlink_to((checkpoint / name).resolve())
        try:
            yield folder
        except (OSError, ValueError, RuntimeError) as error:
            cause = describe(error, 400).replace(scratch, "the checkpoint")
            raise ExportproofError(f"laya cannot load the checkpoint: {cause}") from error
