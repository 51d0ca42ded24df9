import os
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from exportproof.cases import limits
from exportproof.cases.reading import read_cases
from exportproof.errors import ExportproofError


def test_reading_imports_no_array_or_media_library():
    script = (
        "import sys; before = set(sys.modules); import exportproof.cases.reading; "
        "print(*{name.split('.')[0] for name in set(sys.modules) - before})"
    )
    imported = subprocess.check_output([sys.executable, "-c", script], text=True, timeout=60)
    assert not {"numpy", "PIL", "soundfile", "pyarrow", "openpyxl"} & set(imported.split())


def test_plain_text_has_a_case_a_line(read):
    cases = read('text\n\n  "Yes, no"\tand\u2028more \n \n# 1', "cases.txt")
    assert [(case.name, case.text, case.origin) for case in cases] == [
        ("case-1", "text", "cases.txt, line 1"),
        ("case-2", '"Yes, no"\tand\u2028more', "cases.txt, line 3"),
        ("case-3", "# 1", "cases.txt, line 5"),
    ]


def test_added_case_changes_no_earlier_one(read):
    table = "name,text\ncase-2,a\n,b\n"
    before, after = read(table), read(table + ",c\n")
    assert after[:2] == before
    assert [case.name for case in after] == ["case-2", "case-2-2", "case-3"]


def test_name_given_twice_is_refused_with_both_lines(read):
    with pytest.raises(ExportproofError, match=r'line 4: the name "a" is given twice.*line 2'):
        read("name,text\na,one\nb,two\na,three\n")


@pytest.mark.parametrize("written", ["clips/é.wav", "clips\\é.wav", ".\\clips\\e\u0301.wav"])
def test_media_paths_are_relative_to_the_table(read, tmp_path, written):
    (tmp_path / "clips").mkdir()
    (tmp_path / "clips/é.wav").touch()
    first, second = read(f"audio,text\n{written},hello\n{written},\n")
    assert first.audio.samefile(tmp_path / "clips/é.wav")
    assert [(case.name, case.text) for case in (first, second)] == [("é", "hello"), ("é-2", None)]


@pytest.mark.parametrize(
    ("written", "advice"),
    [
        ("dog.png", "relative to"),
        ("CAT", 'Did you mean "cat.png"'),
        ("https://example.com/cat.png", "Download it"),
        pytest.param("long " * 100, "relative to", id="a text"),
    ],
)
def test_missing_media_names_the_line(read, tmp_path, written, advice):
    (tmp_path / "cat.png").touch()
    with pytest.raises(ExportproofError, match=f"cases.csv, line 3: there is no file .*{advice}"):
        read(f"image\ncat.png\n{written}\n")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("cases.csv", "", "is empty"),
        ("cases.csv", "\n", "has no cases"),
        ("cases.csv", "text,label\n,\n", "has no cases"),
        ("cases.txt", " \n", "has no cases"),
        ("cases.json", "[]", "has no cases"),
        ("cases.ods", "PK", "spreadsheet as .xlsx or CSV"),
    ],
)
def test_file_without_cases_is_refused(read, name, content, message):
    with pytest.raises(ExportproofError, match=f"{name} .*{message}"):
        read(content, name)


def test_missing_path_is_refused(tmp_path):
    with pytest.raises(ExportproofError, match="inputs does not exist"):
        read_cases(tmp_path / "inputs")


def test_pipe_is_refused_rather_than_waited_for(tmp_path):
    os.mkfifo(tmp_path / "cases.txt")
    with pytest.raises(ExportproofError, match="not a regular file"):
        read_cases(tmp_path / "cases.txt")


def test_reading_stops_at_the_limit_on_cases(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CASES", 3)
    assert len(read("a\n" * 3, "cases.txt")) == 3
    with pytest.raises(ExportproofError, match=r"line 4: .* limit of 3"):
        read('"a"\n' * 4 + "never parsed", "cases.jsonl")
    with pytest.raises(ExportproofError, match="limit of 3"):
        read('{"cases": ["a", "b", "c", NaN]}', "cases.json")


def test_oversized_file_is_refused_unread(tmp_path):
    with (tmp_path / "cases.csv").open("wb") as file:
        file.truncate(limits.MAX_TEXT_BYTES + 1)
    with pytest.raises(ExportproofError, match="the limit is 64 MiB"):
        read_cases(tmp_path / "cases.csv")


PIECES = [
    b"text",
    b"audio",
    b"name",
    b"sep=",
    b"\xff\xfe",
    *(bytes([b]) for b in b',;\t\n\r"[]{}:\\ 1\0\xe9'),
]


@settings(
    max_examples=300, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck)
)
@given(st.lists(st.sampled_from(PIECES), max_size=30), st.sampled_from(["csv", "txt", "json"]))
def test_any_bytes_give_cases_or_a_message_that_names_the_file(read, pieces, suffix):
    try:
        names = [case.name for case in read(b"".join(pieces), f"cases.{suffix}")]
    except ExportproofError as error:
        assert f"cases.{suffix}" in str(error)
    else:
        assert len(set(names)) == len(names) > 0
