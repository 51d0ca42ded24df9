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
    assert ["Windows-1252" in w for w in cases[0].warnings] == [True] * (save == "windows-1252")


@pytest.mark.parametrize(
    "text",
    ["é", "Ã© as typed", "coding: latin-1 café", "¯\\_(ツ)_/¯ ┻━┻ ½±§", "😀!!! ??? $$$", "Привет"],
)
def test_odd_text_in_utf8_is_read_as_typed_with_no_warning(read, text):
    (case,) = read(text, "cases.txt")
    assert (case.text, case.warnings) == (text, ())


@pytest.mark.parametrize(
    "content",
    [
        "café\n".encode() + "café\n".encode("cp1252"),
        "fine\nun café".encode("mac_roman"),
        "Bu film çok güzeldi, teşekkürler".encode("cp1254"),
    ],
)
def test_text_that_may_be_garbled_names_the_encoding_taken(read, content):
    (warning,) = read(content, "cases.txt")[0].warnings
    assert "read as Windows-1252" in warning and "Save it as UTF-8" in warning


@pytest.mark.parametrize(
    "content",
    [
        "one\ntwo".encode("utf-16")[:-1],
        "fine\nотличный фильм".encode("cp1251"),
        "fine\nこんにちは".encode("shift_jis"),
        "fine\n这部电影很好".encode("gbk"),
    ],
)
def test_bytes_that_make_no_text_are_refused(read, content):
    with pytest.raises(ExportproofError, match=r"cases\.txt is not text.*Save the file as UTF-8"):
        read(content, "cases.txt")


@pytest.mark.parametrize(
    ("content", "line"), [(b"a first line\nand\0 a second", 2), ("one\ntwo".encode("utf-16-le"), 1)]
)
def test_a_nul_byte_is_refused_by_its_line(read, content, line):
    with pytest.raises(ExportproofError, match=f"line {line}: a NUL byte.*UTF-16 without"):
        read(content, "cases.txt")


def test_a_workbook_is_refused_whatever_its_name(read):
    with pytest.raises(ExportproofError, match=r"cases\.csv is a workbook"):
        read(b"PK\x03\x04 and so on")
