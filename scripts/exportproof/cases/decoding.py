"""A text file's bytes as a string, whichever program saved it."""

import gzip
import re
import zlib
from pathlib import Path

from charset_normalizer import from_bytes

from exportproof.cases.limits import MAX_SAMPLED_BYTES, MAX_TEXT_BYTES, MIB, check_file
from exportproof.errors import ExportproofError

# Given a free choice, the library is often wrong about a short file.
ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
# What comes along when a file is copied from a README. Its first line stays, as an empty one.
CODE_FENCE = re.compile(r"(\s*+)```\w*(\n.*\n)```\s*+", re.DOTALL)
NOT_UNICODE = (
    "The cases file was not taken for Unicode, and was read as Windows-1252 (cp1252). If it has "
    "another encoding, its texts reached the model garbled. Save it as UTF-8."
)
TOO_LARGE = f"Use a smaller file, or set `sample`, which takes {MAX_SAMPLED_BYTES // MIB} MiB."


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> tuple[str, list[str]]:
    """The file's text, with "\\n" for every line ending and no byte-order mark; and warnings."""
    check_file(path, limit, TOO_LARGE)
    data = _unzipped(path, limit) if path.suffix.lower() == ".gz" else path.read_bytes()
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"{\\rtf", b"PAR1\x15")):
        raise ExportproofError(
            f"{path.name} is a workbook, a document or an archive, whatever its name says. "
            "Give it its own suffix, such as .xlsx, .jsonl.gz or .parquet, or save it as CSV."
        )
    match = from_bytes(data, cp_isolation=ENCODINGS, preemptive_behaviour=False).best()
    if match is None:
        raise ExportproofError(
            f"{path.name} is not text in UTF-8, in Windows-1252, or in UTF-16 or UTF-32 with a "
            "byte-order mark. Save the file as UTF-8."
        )
    # "\r\r\n" is what Python's csv module writes on Windows without newline="".
    text = re.sub(r"\r\r\n|\r\n?", "\n", str(match))
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ExportproofError(
            f"{path.name}, line {line}: a NUL byte, which text does not have. Remove it, or, if "
            "this is UTF-16 without a byte-order mark, save the file as UTF-8."
        )
    # Files that were joined keep a mark each, and DOS's `copy` ends the result with Ctrl-Z.
    text = text.lstrip("\ufeff").replace("\n\ufeff", "\n").removesuffix("\x1a")
    if fenced := CODE_FENCE.fullmatch(text):
        text = fenced[1] + fenced[2]
    return text, [NOT_UNICODE] if match.encoding == "cp1252" else []


def _unzipped(path: Path, limit: int) -> bytes:
    try:
        with gzip.open(path) as file:
            data = file.read(limit + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ExportproofError(
            f"{path.name} is cut short, or is not compressed with gzip ({error}). Download it "
            "again, or take .gz off its name."
        ) from error
    if len(data) > limit:
        raise ExportproofError(
            f"{path.name} unpacks to more than the limit of {limit // MIB:,} MiB. {TOO_LARGE}"
        )
    return data
