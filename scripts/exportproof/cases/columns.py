"""Which column of a row is which part of a case: by the config, by our names, by the usual ones."""

from collections.abc import Mapping
from typing import Any

from exportproof.cases.entries import INPUT_KEYS, KNOWN_KEYS, CaseEntry, plain_key, quoted
from exportproof.errors import ExportproofError

Columns = Mapping[str, str | None]  # by role, as in the config

# Roles that a case holds in its `fields`, where built-in tasks look for them.
FIELDS = (
    *("text_pair", "messages", "labels", "state", "questions"),
    *("tokens", "ner_tags", "answers", "passages"),
)
ROLES = (*KNOWN_KEYS, *FIELDS)
TEXTS = ("sentence", "question", "query", "prompt")
PAIRS = (
    ("sentence1", "sentence2"),
    ("question1", "question2"),
    ("text1", "text2"),
    ("premise", "hypothesis"),
    ("question", "context"),
    ("question", "passage"),
    ("question", "sentence"),
    ("query", "passage"),
    ("query", "document"),
)
TRANSCRIPTS = ("transcription", "transcript", "sentence")
NEMO_AUDIO = "audio_filepath"
METADATA = ("metadata.csv", "metadata.tsv", "metadata.jsonl", "metadata.json")
LISTED_FILE = "file_name"  # in those
WHOLE_INPUTS = ("messages", "state", "tokens")  # each is a model's input without any text
INPUT_ROLES = (*INPUT_KEYS, *WHOLE_INPUTS)
USUAL_INPUTS = (*TEXTS, *(name for pair in PAIRS for name in pair), NEMO_AUDIO, "tokens")


def find_roles(entry: CaseEntry, given: Columns) -> dict[str, str]:
    """For each role that the row fills, the key that fills it."""
    keys = _by_plain_key(entry)
    roles = {role: keys[plain_key(c)] for role, c in given.items() if c and plain_key(c) in keys}
    free = {plain: key for plain, key in keys.items() if key not in roles.values()}

    def take(role: str, *names: str, kind: Any = str) -> None:
        if role not in given and role not in roles:
            fitting = (n for n in names if n in free and isinstance(entry.values[free[n]], kind))
            if name := next(fitting, None):
                roles[role] = free.pop(name)

    for role in KNOWN_KEYS:
        take(role, role, kind=object)
    for role, key in entry.roles.items():
        take(role, plain_key(key), kind=object)
    if NEMO_AUDIO in free:
        take("audio", NEMO_AUDIO)
        if NEMO_AUDIO not in free:
            _refuse_segment(entry)

    if "audio" in roles:
        # Beside a plain `audio` path, a `text` is an input. Published speech has it as transcript.
        is_published = "audio" in entry.roles or plain_key(roles["audio"]) != "audio"
        take("label", *TRANSCRIPTS)
        if is_published and "text" in roles and "text" not in given and "label" not in given:
            roles.setdefault("label", roles["text"])
    elif "image" not in roles and free.keys().isdisjoint(WHOLE_INPUTS):
        for first, second in PAIRS:
            if second in free and isinstance(entry.values[free[second]], str):
                take("text", first)
                if plain_key(roles.get("text", "")) == first and "text_pair" not in keys:
                    take("text_pair", second)
        take("text", *TEXTS)

    for role in INPUT_KEYS:
        if (column := given.get(role)) and role not in roles:
            raise no_such_column(entry.origin, role, column, list(entry.values))
    return roles


def no_such_column(place: str, role: str, column: str, names: list[str]) -> ExportproofError:
    return ExportproofError(
        f'{place}: there is no column "{column}", which `columns.{role}` names. '
        f"There are {quoted(names)}."
    )


def _by_plain_key(entry: CaseEntry) -> dict[str, str]:
    keys: dict[str, str] = {}
    for key in entry.values:
        if (plain := plain_key(key)) in keys and plain in KNOWN_KEYS:
            raise ExportproofError(f'{entry.origin}: "{plain}" is given twice. Keep one.')
        keys.setdefault(plain, key)
    return keys


def _refuse_segment(entry: CaseEntry) -> None:
    if str(entry.values.get("offset") or "").strip("0."):
        raise ExportproofError(
            f'{entry.origin}: "offset" makes this a part of its audio file, and files are only '
            "read whole. Save each part as a file. If your own task does the cutting, set "
            f"`columns: {{audio: {NEMO_AUDIO}}}`."
        )
