"""Which column of a row is which part of a case: by the config, by our names, by the usual ones."""

from collections.abc import Collection, Mapping

from exportproof.cases.entries import (
    FILE_KEYS,
    INPUT_KEYS,
    KNOWN_KEYS,
    CaseEntry,
    plain_key,
    quoted,
)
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
METADATA = ("metadata.csv", "metadata.tsv", "metadata.jsonl")
LISTED_FILE = "file_name"  # in those
WHOLE_INPUTS = ("messages", "state", "tokens")  # each is a model's input without any text
INPUT_ROLES = (*INPUT_KEYS, *WHOLE_INPUTS)
USUAL_INPUTS = (*TEXTS, *(name for pair in PAIRS for name in pair), NEMO_AUDIO, "tokens")


def find_roles(entry: CaseEntry, given: Columns) -> dict[str, str]:
    """For each role that the row fills, the key that fills it."""
    row = _Roles(entry, given)
    for role in KNOWN_KEYS:
        row.take(role, role, kind=object)
    for role in FILE_KEYS:
        row.take_marked(role)
    row.take("audio", NEMO_AUDIO)
    if "audio" in row.found:
        _take_transcript(row)  # the class of a recording is its language or its speaker
    else:
        row.take_marked("label")
        if "image" not in row.found:
            _take_texts(row)
    for role in INPUT_KEYS:
        if (column := given.get(role)) and role not in row.found:
            raise no_such_column(entry.origin, role, column, list(entry.values))
    return row.found


class _Roles:
    """A row whose keys are being given their roles, starting with those of the config."""

    def __init__(self, entry: CaseEntry, given: Columns):
        self.entry, self.given, keys = entry, given, _by_plain_key(entry)
        named = {role: plain_key(column) for role, column in given.items() if column}
        self.found = {role: keys[plain] for role, plain in named.items() if plain in keys}
        self.free = {plain: key for plain, key in keys.items() if plain not in named.values()}

    def has(self, name: str, kind: type = str) -> bool:
        return name in self.free and isinstance(self.entry.values[self.free[name]], kind)

    def take(self, role: str, *names: str, kind: type = str) -> None:
        """Give an open role to the first of these keys that is free, and holds such a value."""
        for name in () if role in self.given or role in self.found else names:
            if self.has(name, kind):
                self.found[role] = self.free.pop(name)
                return

    def take_marked(self, role: str) -> None:
        if role in self.entry.roles:
            self.take(role, plain_key(self.entry.roles[role]), kind=object)


def _take_texts(row: _Roles) -> None:
    if not row.free.keys().isdisjoint(WHOLE_INPUTS):  # beside which a `question` is no text
        return row.take("text", "sentence")
    if row.given.get("text") and "text_pair" not in row.free:
        row.take("text_pair", "context", "passage")
    for first, second in PAIRS:
        if row.has(second):
            row.take("text", first)
            if plain_key(row.found.get("text", "")) == first and "text_pair" not in row.free:
                row.take("text_pair", second)
    row.take("text", *TEXTS)


def _take_transcript(row: _Roles) -> None:
    row.take("label", *TRANSCRIPTS)
    # Beside a path in `audio`, a `text` is an input. In published speech it is the transcript.
    is_published = "audio" in row.entry.roles or plain_key(row.found["audio"]) != "audio"
    if is_published and "text" in row.found and row.given.keys().isdisjoint(("text", "label")):
        row.found.setdefault("label", row.found["text"])


def has_usual_input(names: Collection[str]) -> bool:
    """Whether these columns give an input. Half of a pair does not."""
    alone = (*TEXTS, NEMO_AUDIO, LISTED_FILE, "tokens")
    return any(name in names for name in alone) or any(a in names and b in names for a, b in PAIRS)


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


def refuse_segment(entry: CaseEntry, roles: Mapping[str, str], given: Columns) -> None:
    is_nemo = roles.get("audio") == NEMO_AUDIO and "audio" not in given
    if is_nemo and str(entry.values.get("offset") or "").strip("0."):
        raise ExportproofError(
            f'{entry.origin}: "offset" makes this a part of its audio file, and files are only '
            "read whole. Save each part as a file. If your own task does the cutting, set "
            f"`columns: {{audio: {NEMO_AUDIO}}}`."
        )
