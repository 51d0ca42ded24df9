"""xDecision's files, which hold a whole Laya checkpoint: the weights, and four JSON files."""

import json
from pathlib import Path
from typing import Any

from exportproof.errors import ExportproofError
from exportproof.formats.findings import listing
from exportproof.formats.gguf.reading import GgufFile
from exportproof.records.artifacts import Finding

ARCHITECTURE = "xdecision"
AGENT, TOKENIZER = "xdecision.agent_config", "xdecision.tokenizer_json"
FILES = {
    "xdecision.encoder_config": "encoder/config.json",
    AGENT: "rl_agent_config.json",
    TOKENIZER: "tokenizer/tokenizer.json",
    "xdecision.tokenizer_config": "tokenizer/tokenizer_config.json",
}
# The agent's settings that change an answer. Its others describe how it was trained.
ANSWERING = ("temperature", "temperature_by_options", "max_len", "head_max_len", "option_layout")
# These say how a file was saved.
INCIDENTAL = ("name_or_path", "transformers_version", "dtype", "tokenizer_class", "is_local")


def texts_of(checkpoint: Path | None) -> dict[str, str]:
    """A Laya checkpoint's JSON files by GGUF key. Empty for any other kind of checkpoint."""
    if checkpoint is None or not all((checkpoint / name).is_file() for name in FILES.values()):
        return {}
    return {key: (checkpoint / name).read_text("utf-8") for key, name in FILES.items()}


def unpack(path: Path, folder: Path) -> None:
    from safetensors.numpy import save_file

    file = GgufFile(path)
    for key, name in FILES.items():
        if (text := file.text(key)) is None:
            raise ExportproofError(
                f"{path.name} has no {key}, and GGUF holds no graph, so no model can be built "
                "from it. Give the checkpoint that it was made from as the model's `source`."
            )
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text, "utf-8")
    save_file({name: file.values(name) for name in file.shapes}, folder / "model.safetensors")


def differences(file: GgufFile, checkpoint: Path | None) -> list[Finding]:
    """Settings that differ: the rows run with the source's, and the file's users get the file's."""
    findings = []
    for key, text in texts_of(checkpoint).items():
        if key == TOKENIZER or (embedded := file.text(key)) is None:
            continue  # the tokenizer is judged by its ids
        ours, theirs = json.loads(text), _settings(key, embedded)
        shared = (n for n in sorted(ours.keys() & theirs.keys()) if not n.endswith(INCIDENTAL))
        names = ANSWERING if key == AGENT else shared
        if changed := [name for name in names if ours.get(name) != theirs.get(name)]:
            message = f"The file's {key} differs from the source's in {listing(changed)}."
            findings.append(Finding("fail", message))
    return findings


def _settings(key: str, text: str) -> dict[str, Any]:
    try:
        return dict(json.loads(text))
    except (ValueError, TypeError, RecursionError):
        raise ExportproofError(f"The file's {key} is no JSON object.") from None
