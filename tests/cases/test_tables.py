import csv
import io

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from exportproof.errors import ExportproofError

ROWS = '"Warm, and ""fine""",good\nDull; 5" long,bad\nPlain,\n'
EXPECTED = [
    ("case-1", 'Warm, and "fine"', "good", {}),
    ("case-2", 'Dull; 5" long', "bad", {}),
    ("case-3", "Plain", None, {}),
]
SEMICOLONS = 'text;label\n"Warm, and ""fine""";good\n"Dull; 5"" long";bad\nPlain;\n'
FORMS = {
    "clean": "text,label\n" + ROWS,
    "semicolons": SEMICOLONS,
    "tabs": 'text\tlabel\nWarm, and "fine"\tgood\nDull; 5" long\tbad\nPlain\t\n',
    "sep line": "sep=;\n" + SEMICOLONS,
    "unusual sep line": 'sep=:\ntext:label\nWarm, and "fine":good\nDull; 5" long:bad\nPlain:\n',
    "header case and spaces": " TEXT , Label\xa0\n" + ROWS,
    "quoted header": '"text","label"\n' + ROWS,
    "title": "Film reviews\n\ntext,label\n" + ROWS,
    "title as a spreadsheet pads it": "Film reviews,\nMarch,\n,\ntext,label\n" + ROWS,
    "title with a comma": "Reviews, March\ntext,label\n" + ROWS,
    "title with a lone quote": '"Reviews\ntext,label\n' + ROWS,
    "title that is a column name": "Text\ntext,label\n" + ROWS,
    "details above a gap": "Exported,March\nRows,3\n\ntext,label\n" + ROWS,
    "empty rows": "\n\ntext,label\n,\n" + ROWS.replace("\n", "\n\n , \n"),
    "empty columns": ",text,label,,\n" + "".join(f",{row},,\n" for row in ROWS.splitlines()),
    "trailing commas": "text,label\n" + ROWS.replace("\n", ",\n"),
    "last cell left off": "text,label\n" + ROWS.replace("Plain,", "Plain"),
    "padded cells": 'text, label\n "Warm, and ""fine""" , good\n Dull; 5" long , bad \nPlain, \n',
    "row numbers": ",text,label\n" + "".join(f"{n},{r}\n" for n, r in enumerate(ROWS.splitlines())),
    "joined tables": "text,label\n" + ROWS.replace("Plain", "Text,Label\nPlain"),
}


def texts(cases):
    return [case.text for case in cases]


@pytest.mark.parametrize("form", FORMS)
def test_table_as_people_save_it_gives_the_same_cases(read, form):
    cases = read(FORMS[form])
    assert [(case.name, case.text, case.label, case.fields) for case in cases] == EXPECTED


def test_excels_unicode_text_is_a_table(read):
    cases = read(FORMS["tabs"].encode("utf-16"), "cases.txt")
    assert [(case.name, case.text, case.label, case.fields) for case in cases] == EXPECTED


def test_other_columns_become_fields(read):
    (case,) = read("Name,Labels ,text,Note\nfirst,a|b,hello,\n")
    assert (case.name, case.text, case.fields) == ("first", "hello", {"labels": "a|b", "note": ""})


def test_origin_is_the_line_where_the_row_starts(read):
    cases = read('Title\r\n\r\ntext,label\r\n"two\r\n\r\nparts",a\r\n\r\nnext,b\r\n')
    assert [(case.text, case.origin) for case in cases] == [
        ("two\n\nparts", "cases.csv, line 4"),
        ("next", "cases.csv, line 8"),
    ]


def test_one_column_keeps_unquoted_commas_and_quotations(read):
    cases = read('text\nWell, yes; and no\n"Quoted, too"\n"Superb" is mild\ntext\nNA\n# 1\n')
    expected = ["Well, yes; and no", "Quoted, too", '"Superb" is mild', "text", "NA", "# 1"]
    assert texts(cases) == expected


def test_tsv_needs_no_quoting(read):
    cases = read('text\tlabel\n"Opens only\ta\n"Both" and "more"\tb\n', "cases.tsv")
    assert texts(cases) == ['"Opens only', '"Both" and "more"']


@pytest.mark.parametrize(
    "content", ['text\n""\n\n', 'text,label\n"",\n,\n', "text,label\n,good\n", "name,text\nnone,\n"]
)
def test_empty_text_is_a_case_where_it_is_meant(read, content):
    assert texts(read(content)) == [""]


def test_long_text_is_read_whole(read):
    assert texts(read('text,label\n"' + "word, " * 100_000 + '",a\n')) == ["word, " * 100_000]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("text,label\nfine,a\nWell, no,b\n", r'line 3: cell 3 \("b"\) is in no column'),
        ("text,,label\nfine,lost,a\n", r'line 2: cell 2 \("lost"\) is in no column'),
        ("name,text\na,fine\nb;other\n", "line 3: the row ends after 1 of 2 cells"),
        ('text,label\n"never closed,a\nnext,b\n', "line 2: the quote .* is not closed"),
        ('text,label\n"never closed,a\n"next",b\n', "line 2: the quote .* is not closed"),
        ('text\nfine\n"never closed\nnext\n', "line 3: the quote .* is not closed"),
        ('text,label\n"He said "no" to it",a\n', "line 2: .* lone quotes"),
        ('text\tlabel\n"opens\ta\ncloses"\tb\n', "line 2: .* one case or several"),
        ("text,Text\na,b\n", 'line 1: two columns are called "text"'),
        ("\nbody,label\nfine,a\n", 'line 2: no header .* "body,label".*columns'),
        ("document,summary\nlong,short\n", "line 1: no header"),
        ("a song,music\na note,text\na film,video\n", "line 2: .* line 1 looks like a case"),
        ("awful,bad\ntext,label\nwarm,good\n", "line 2: .* line 1 looks like a case"),
        ("film\nsong\nbook\nimage\nplay\n", "line 4: .* line 3 looks like a case"),
        ("audio,label\n,hello\n", "line 2: the case has no audio"),
        ("text,label\n" + "x," * 2000, "line 2: more columns than the limit"),
    ],
)
def test_ambiguous_table_is_refused_with_line_and_cause(read, content, message):
    with pytest.raises(ExportproofError, match=f"cases.csv, {message}"):
        read(content)


@settings(deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(
    written=st.lists(st.text('ab é,;"\n|').map(str.strip), min_size=1),
    delimiter=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_the_csv_module_writes_is_read_back(read, written, delimiter, quoting):
    file = io.StringIO()
    writer = csv.writer(file, delimiter=delimiter, quoting=quoting)
    writer.writerows([("text", "label"), *((text, "x") for text in written)])
    assert texts(read(file.getvalue())) == written
