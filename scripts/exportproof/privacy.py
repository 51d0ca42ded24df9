"""Records end up in reports and bundles, which are no place for a token or a home folder."""

import os
import re
from pathlib import Path

from exportproof.records import files

# The records that quote other programs' errors, and the fields in which they do.
RECORDS = ("artifact.json", "fixture.json", "run.json", "samples.json", "diagnosis.json")
MESSAGES = {"error", "unavailable", "reason", "message", "explanation", "problems", "warnings"}
TOKEN = re.compile(r"\bhf_[A-Za-z0-9]{20,}")
TOKEN_VARIABLES = ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN")


def clean_records(folder: Path, results: Path, project: Path) -> list[str]:
    """Clean the messages in a step's records, and return them. A case's text is data."""
    messages = []

    def cleaned(value: object, is_message: bool = False) -> object:
        if isinstance(value, dict):
            return {key: cleaned(item, key in MESSAGES) for key, item in value.items()}
        if isinstance(value, list):
            return [cleaned(item, is_message) for item in value]
        if is_message and isinstance(value, str):
            messages.append(value)
            return without_secrets(value, results, project)
        return value

    for path in (folder / name for name in RECORDS if (folder / name).exists()):
        record = files.read(path, object)
        if (clean := cleaned(record)) != record:
            files.write(path, clean)
    return messages


def without_secrets(message: str, results: Path, project: Path) -> str:
    message = re.sub(r"\S*/\.store/scratch/\w+/", "", message)
    for folder, name in ((results, "results"), (project, "."), (Path.home(), "~")):
        if folder != Path(folder.anchor):
            message = _mention(folder).sub(name, message)
    for token in _own_tokens():
        message = message.replace(token, "hf_…")
    return TOKEN.sub("hf_…", message)


def private_part(text: str) -> str | None:
    """What kind of thing the text gives away, without repeating it."""
    if TOKEN.search(text) or any(token in text for token in _own_tokens()):
        return "a Hugging Face token"
    home = Path.home()
    if home != Path(home.anchor) and _mention(home).search(text):
        return "the path of your home folder"
    return None


def _mention(folder: Path) -> re.Pattern[str]:
    """The folder's whole path: /root is not in /rooted, nor in the node name /net/root/Add."""
    return re.compile(rf"(?<![\w.~-]){re.escape(str(folder))}(?![\w-]|\.\w)")


def _own_tokens() -> list[str]:
    values = (os.environ.get(name, "") for name in TOKEN_VARIABLES)
    return [value for value in values if len(value) >= 8]
