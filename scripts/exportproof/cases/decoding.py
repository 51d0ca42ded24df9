"""A text file's bytes as a string, whichever program saved it."""

import codecs
import re
from pathlib import Path

from exportproof.cases.limits import MAX_TEXT_BYTES, check_file
from exportproof.errors import ExportproofError

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "UTF-32-LE",
    codecs.BOM_UTF32_BE: "UTF-32-BE",
    codecs.BOM_UTF16_LE: "UTF-16-LE",
    codecs.BOM_UTF16_BE: "UTF-16-BE",
    codecs.BOM_UTF8: "UTF-8",
}
# Nearly any bytes decode as Windows-1252. These are not Western text when they do: Cyrillic,
# Greek and East Asian code pages give runs of symbols, Mac Roman and DOS odd signs inside words.
NOT_WESTERN = re.compile(r"[¡-ÿƒˆ‡†‰ŠŒŽšœžŸ‚]{5}|[a-z][ŠŒŽŸƒˆ‡]|[a-z][‚„¤³¹][a-z]|(?:[‚ƒ].){3}")
# What comes along when a file is copied from a README. Its first line stays, as an empty one.
CODE_FENCE = re.compile(r"(\s*+)```\w*(\n.*\n)```\s*+", re.DOTALL)
SAVE_AS_UTF8 = "Save the file as UTF-8."


def read_text(path: Path) -> str:
    """The file's text, with every line ending as "\\n" and no byte-order marks."""
    check_file(path, MAX_TEXT_BYTES)
    data = path.read_bytes()
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"{\\rtf")):
        raise ExportproofError(
            f"{path.name} is a workbook, a document or an archive, whatever its name says. "
            "Unpack it, or save it as CSV or plain text."
        )
    text = _with_unix_newlines(_decode(data, path.name))
    if "\0" in text:
        place = _place(path.name, text[: text.index("\0")])
        raise ExportproofError(f"{place}: a NUL byte, which text does not have. {SAVE_AS_UTF8}")
    # Files that were joined keep a mark each, and DOS's `copy` ends the result with Ctrl-Z.
    text = text.lstrip("\ufeff").replace("\n\ufeff", "\n").removesuffix("\x1a")
    fenced = CODE_FENCE.fullmatch(text)
    return fenced[1] + fenced[2] if fenced else text


def _decode(data: bytes, name: str) -> str:
    encoding = _evident_encoding(data)
    try:
        return data.decode(encoding or "UTF-8")
    except UnicodeDecodeError as error:
        # One real UTF-8 character shows that this is a damaged or mixed file, not a legacy one.
        if encoding or _has_utf8(data):
            raise _undecodable(error, name, encoding or "UTF-8") from error
    try:
        text = data.decode("Windows-1252")
    except UnicodeDecodeError as error:
        raise _undecodable(error, name, "Windows-1252") from error
    if garbled := NOT_WESTERN.search(text):
        raise ExportproofError(
            f"{_place(name, text[: garbled.start()])}: the encoding is not UTF-8, and Windows-1252 "
            f'gives "{garbled[0]}". {SAVE_AS_UTF8}'
        )
    return text


def _has_utf8(data: bytes) -> bool:
    # An accented capital or ß before a closing quote or a space is valid UTF-8 by accident,
    # so the blocks that such pairs land in are no evidence.
    likely = r"[\xa0-\u017f\u0370-\u06ff\u0900-\U0010ffff]"
    return bool(re.search(likely, data.decode("UTF-8", "ignore")))


def _evident_encoding(data: bytes) -> str | None:
    for mark, encoding in BYTE_ORDER_MARKS.items():
        if data.startswith(mark):
            return encoding
    # UTF-16 without a mark: every Latin letter, comma and newline has a zero on the same side.
    even, odd = data[0:4096:2], data[1:4096:2]
    if odd.count(0) > len(odd) / 4 + even.count(0):
        return "UTF-16-LE"
    if even.count(0) > len(even) / 4 + odd.count(0):
        return "UTF-16-BE"
    return None


def _undecodable(error: UnicodeDecodeError, name: str, encoding: str) -> ExportproofError:
    before = error.object[: error.start].decode(encoding, "replace")
    return ExportproofError(
        f"{_place(name, before)}: byte 0x{error.object[error.start]:02X} is not {encoding}, so "
        f"the file is damaged, mixes encodings or uses another one. {SAVE_AS_UTF8}"
    )


def _place(name: str, before: str) -> str:
    line = _with_unix_newlines(before).count("\n") + 1
    return f"{name}, line {line}"


def _with_unix_newlines(text: str) -> str:
    # "\r\r\n" is what Python's csv module writes on Windows without newline="".
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
