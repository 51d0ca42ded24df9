import pytest

from exportproof.errors import ExportproofError

TEXTS = ["Un café à 5 €", "“Spaß” – it’s naïve"]
FILES = {
    "cases.csv": "text,label\n{},a\n{},b\n",
    "cases.tsv": "text\tlabel\n{}\ta\n{}\tb\n",
    "cases.txt": "{}\n{}\n",
    "cases.jsonl": '{{"text": "{}"}}\n{{"text": "{}"}}\n',
    "cases.json": '[\n"{}",\n"{}"\n]\n',
}
SAVES = {
    "utf-8": lambda text: text.encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "bom on every line": lambda text: ("\ufeff" + text.replace("\n", "\n\ufeff")).encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "utf-16 little-endian, no bom": lambda text: text.encode("utf-16-le"),
    "utf-16 big-endian, no bom": lambda text: text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "code fence": lambda text: f"```csv\n{text}```\n".encode(),
    "ctrl-z": lambda text: text.encode() + b"\x1a",
}


@pytest.mark.parametrize("save", SAVES)
@pytest.mark.parametrize("name", FILES)
def test_encoding_and_line_endings_change_no_case(read, name, save):
    cases = read(SAVES[save](FILES[name].format(*TEXTS)), name)
    assert [(case.name, case.text) for case in cases] == [
        ("case-1", TEXTS[0]),
        ("case-2", TEXTS[1]),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("café\n".encode() + "café\n".encode("cp1252"), "line 2: byte 0xE9 is not UTF-8"),
        (b"\xef\xbb\xbffine\ncaf\xe9", "line 2: byte 0xE9 is not UTF-8"),
        ("one\ntwo".encode("utf-16")[:-1], "line 2: byte 0x6F is not UTF-16"),
        ("fine\nотличный фильм".encode("cp1251"), "line 2: the encoding is not UTF-8"),
        ("fine\nこんにちは".encode("shift_jis"), "line 2: .*Save the file as UTF-8"),
        ("fine\n这部电影很好".encode("gbk"), "line 2: .*Save the file as UTF-8"),
        ("fine\nun café".encode("mac_roman"), "line 2: the encoding is not UTF-8"),
        (b"a first line\nand\0 a second", "line 2: a NUL byte"),
        (b"PK\x03\x04 and so on", "is a workbook"),
    ],
)
def test_text_that_would_be_garbled_is_refused(read, content, message):
    with pytest.raises(ExportproofError, match=f"cases.txt.*{message}"):
        read(content, "cases.txt")
