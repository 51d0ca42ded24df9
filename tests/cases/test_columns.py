import json

import numpy as np
import pytest

from exportproof.cases.reading import read_cases
from exportproof.cases.selection import Selection
from exportproof.errors import ExportproofError
from exportproof.tasks import Encoded, Task
from exportproof.tasks.unread import warnings_about

PAIRS = "sentence1,sentence2 premise,hypothesis question,context query,passage query,document"


def using(use):
    class Own(Task):
        def encode(self, case, length):
            return Encoded({"x": np.zeros(1)}, notes={"used": use(case)})

    return Own()


PAIRED = using(lambda case: (case.text, case.fields.get("text_pair")))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.csv", "Sentence,label\nfine,text\n"),
        ("c.txt", "sentence\tlabel\nfine\ttext\n"),
        ("c.jsonl", '{"sentence": "fine", "label": "text"}'),
    ],
)
def test_usual_name_gives_the_text_and_stays_a_field(read, name, content):
    (case,) = read(content, name)
    assert (case.text, case.label, case.fields) == ("fine", "text", {"sentence": "fine"})
    assert warnings_about([case], PAIRED) == []
    assert warnings_about([case], using(lambda case: case.fields["sentence"])) == []


@pytest.mark.parametrize("header", PAIRS.split())
def test_usual_pair_gives_both_texts(read, header):
    first, second = header.split(",")
    (case,) = read(f"{second},{first}\nb,a\n")
    assert (case.text, case.fields) == ("a", {first: "a", second: "b", "text_pair": "b"})
    assert warnings_about([case], PAIRED) == []
    (warning,) = warnings_about([case], using(lambda case: case.text))
    assert f'the column "{second}" ' in warning


@pytest.mark.parametrize(
    ("row", "text"),
    [
        ({"tokens": ["Ada"], "ner_tags": ["B-PER"]}, None),
        ({"query": "q", "passages": ["a", {"text": "b"}]}, "q"),
        ({"text": "t", "question": "q", "context": "c"}, "t"),
        ({"messages": [], "prompt": "p"}, None),
        ({"question": {"why": 1}, "context": "c"}, None),
        ({"text": "t", "file_name": "gone.png"}, "t"),
    ],
)
def test_no_name_is_guessed_where_the_row_says_otherwise(read, row, text):
    (case,) = read(json.dumps(row), "c.jsonl")
    assert (case.text, case.fields) == (text, {k: v for k, v in row.items() if k != "text"})


def test_title_that_is_a_usual_name_is_no_header(read):
    assert [case.text for case in read("Question\n\ntext\nwhy\n")] == ["why"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.csv", "Reviews\nname,Body,title,stars\nAda,fine,t,5\nAda,dull,t,\n"),
        ("c.txt", "name\tbody\ttitle\tstars\nAda\tfine\tt\t5\nAda\tdull\tt\n"),
        (
            "c.json",
            '{"name": "Ada", "body": "fine", "title": "t", "stars": 5}'
            '{"name": "Ada", "body": "dull", "title": "t"}',
        ),
    ],
)
def test_columns_say_which_is_which(read, name, content):
    columns = {"text": "BODY", "text_pair": "title", "label": "stars", "name": None}
    cases = read(content, name, columns)
    assert [(c.name, c.text, c.fields["text_pair"], c.label, c.fields["body"]) for c in cases] == [
        ("case-1", "fine", "t", "5", "fine"),
        ("case-2", "dull", "t", None, "dull"),
    ]
    assert warnings_about(cases, PAIRED) == []
    for role in ("text", "label"):
        with pytest.raises(ExportproofError, match=r'column "gone".*(?i:body)'):
            read(content, name, columns | {role: "gone"})


def test_txt_that_may_be_a_table_is_never_read_as_lines_in_silence(read):
    with pytest.raises(ExportproofError, match=r"no header .* `columns"):
        read("review\tlabel\nfine\t1\n", "c.txt")
    assert "has a tab" in read("fine\t1\n \ndull\t0\n", "c.txt")[0].warnings[0]
    assert not read("fine\t1\n\tdull\t\n", "c.txt")[0].warnings


@pytest.mark.parametrize(
    "row",
    [
        {"audio": "a.wav", "transcription": "hi"},
        {"audio_filepath": "a.wav", "text": "hi", "duration": 1.5},
    ],
)
def test_transcript_is_the_label_and_draws_no_warning(read, tmp_path, row):
    (tmp_path / "a.wav").touch()
    (case,) = read(json.dumps(row), "c.jsonl")
    assert case.label == "hi" and warnings_about([case], using(lambda case: case.audio)) == []


def test_subfolders_that_are_no_classes_can_go_unlabelled(tmp_path):
    for speaker in ("ada", "bo"):
        (tmp_path / speaker).mkdir()
        (tmp_path / speaker / "1.wav").touch()
    cases = read_cases(tmp_path, Selection((("label", None),)))
    assert [(case.name, case.label) for case in cases] == [("1", None), ("1-2", None)]


def test_sentence_is_the_text_beside_its_tokens_and_a_mapped_question_keeps_its_context(tmp_path):
    file = tmp_path / "cases.csv"
    file.write_text("sentence,tokens,q,context\nA cat,A|cat,Who?,Tom\n")
    assert read_cases(file)[0].text == "A cat"
    file.write_text("q,context\nWho?,Tom\n")
    (case,) = read_cases(file, Selection((("text", "q"),)))
    assert (case.text, case.fields["text_pair"]) == ("Who?", "Tom")
