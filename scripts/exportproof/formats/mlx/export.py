"""A checkpoint's files to a folder for mlx-lm. Nothing is traced: that library has the model."""

import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import msgspec

from exportproof.errors import ExportproofError
from exportproof.formats.mlx.inspection import CONFIG, read_json, recognises, refusals
from exportproof.locations import LAUNCHER
from exportproof.processes import ending
from exportproof.records.artifacts import ExportOptions
from exportproof.registry import FORMATS
from exportproof.sources.selection import ADAPTER_SETTINGS, SETTINGS

# What `mlx_lm.load` reads beside the model, if its name also ends as a file of settings does.
TOKENIZER = ("*token*", "*vocab*", "merges.txt", "*.model", "chat_template*", "generation_config*")


def from_checkpoint(checkpoint: Path, options: ExportOptions, folder: Path) -> Path:
    entry = FORMATS["mlx"]
    if options.precision not in entry.precisions:
        raise ExportproofError(f"An mlx-lm folder has no precision {options.precision}.")
    if not (find_spec("mlx") and find_spec("mlx_lm")):
        raise ExportproofError(
            '`format: mlx` needs mlx-lm: pip install "exportproof[mlx-lm]". '
            "It runs on Linux, and on macOS with Apple silicon."
        )
    _require_convertible(checkpoint)
    target = folder / f"model{entry.suffixes[0]}"
    target.mkdir(parents=True)
    # Steps are forked, and MLX hangs in the fork of a process that has used it.
    arguments = (checkpoint.resolve(), msgspec.json.encode(options), target.resolve())
    done = subprocess.run(
        [sys.executable, LAUNCHER, "exportproof.formats.mlx.conversion", *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
    )
    if done.returncode:
        raise ExportproofError(done.stdout.strip() or f"mlx-lm {ending(done.returncode, 0)}")
    for file in {file for pattern in TOKENIZER for file in checkpoint.glob(pattern)}:
        if file.name.endswith(SETTINGS):
            shutil.copyfile(file, target / file.name)
    return target


def _require_convertible(checkpoint: Path) -> None:
    if not recognises(checkpoint) or (checkpoint / ADAPTER_SETTINGS).exists():
        raise ExportproofError(
            f"mlx-lm converts only a checkpoint that is {CONFIG} and model*.safetensors, with no "
            "adapter. Save this one so with save_pretrained(), after merging any adapter."
        )
    config = read_json(checkpoint / CONFIG)
    if refusal := next(refusals(config), None):
        raise ExportproofError(f"The checkpoint {refusal}")
    if config.get("quantization") or config.get("quantization_config"):
        raise ExportproofError(
            "The checkpoint is already quantised. Give it as an artifact's `path`, and the model "
            "that it was made from as the `source`."
        )
