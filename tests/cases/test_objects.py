import json

import pytest

from exportproof.errors import ExportproofError

OBJECTS = [{"text": "one", "label": 1}, {"text": "", "name": "empty"}]
LINES = [json.dumps(item) for item in OBJECTS]
LAYOUTS = {
    "lines": "\n".join(LINES),
    "lines with gaps": "\n" + "\n \n".join(LINES) + "\n\n",
    "lines with commas": ",\n".join(LINES),
    "indented objects": "\n".join(json.dumps(item, indent=2) for item in OBJECTS),
    "list": json.dumps(OBJECTS, indent=2),
    "under a key": json.dumps({"version": 1, "cases": OBJECTS}),
    "key case": '{"Text": "one", " LABEL": 1.0}\n{"TEXT": "", "Name": "empty", "label": null}',
}


@pytest.mark.parametrize("name", ["cases.json", "cases.jsonl"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_cases(read, name, layout):
    cases = read(LAYOUTS[layout], name)
    assert [(case.name, case.text, case.label, case.fields) for case in cases] == [
        ("case-1", "one", "1", {}),
        ("empty", "", None, {}),
    ]


def test_other_keys_keep_their_order_and_nesting(read):
    written = '{"state": {"z": [1, null], "a": 0.5}, "questions": {"Why": {"text": "b"}}}'
    decision, scoring = read(written + '\n{"text": " hi ", "labels": ["b", "a"]}', "cases.jsonl")
    assert (decision.text, json.dumps(decision.fields)) == (None, written)
    assert (scoring.text, scoring.fields) == (" hi ", {"labels": ["b", "a"]})


def test_origin_is_the_line_where_the_value_starts(read):
    cases = read('[\n {"text":\n "a"},\n\n "b\u2028c"\n]', "cases.json")
    assert [case.origin for case in cases] == ["cases.json, line 2", "cases.json, line 5"]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ('{"text": "a", "text": "b"}', 'the key "text" is given twice'),
        ('{"state": {"k": 1, "k": 2}}', 'the key "k" is given twice'),
        ('{"text": "a", "Text": "b"}', '"text" is given twice'),
        ("{'text': 'a'}", "not valid JSON .* column 2"),
        ('{"text": "a"\n{"text": "b"}', "not valid JSON .* line 3, column 1"),
        ('{"text": "cut sho', "not valid JSON"),
        ('{"text": ["a", "b"]}', "must be one string"),
        ('{"text": "a", "label": {"x": 1}}', "must be one string"),
        ('{"text": null, "label": "a"}', "has no text"),
        ("{}", "has no text"),
        ("17", "17 is no case"),
        ('{"state": NaN}', "NaN is no JSON number"),
        ('{"state": 1e999}', "Infinity is no JSON number"),
        ('{"text": "\\ud83d"}', "half of a character"),
        pytest.param('{"a":' * 65 + "1" + "}" * 65, "limit of 64 levels", id="deep"),
        pytest.param("[" * 200_000, "limit of 64 levels", id="very deep"),
    ],
)
def test_bad_line_is_refused_with_its_number(read, second, message):
    with pytest.raises(ExportproofError, match=f"cases.jsonl, line 2: .*{message}"):
        read('{"text": "fine"}\n' + second, "cases.jsonl")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('["a",\n"b"', "cut short"),
        ('["a"\n"b"]', "comma is missing"),
        ('["a"]\n["b"]', "more follows"),
    ],
)
def test_broken_list_is_refused(read, content, message):
    with pytest.raises(ExportproofError, match=f"cases.json, line 2: .*{message}"):
        read(content, "cases.json")
