"""Each form in which data is published gives the cases of a clean JSON Lines file."""

import csv
import datetime
import gzip
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from exportproof.cases import limits
from exportproof.cases.embedded import Media
from exportproof.cases.reading import iter_cases, read_cases
from exportproof.cases.selection import Selection
from exportproof.errors import ExportproofError
from tests.cases.published import (
    as_table,
    classes,
    jsonl,
    parquet,
    saved,
    saved_splits,
    shards,
    workbook,
)

TEXTS = [
    {"text": 'Warm, "fine"\nand café', "label": "good", "note": "a"},
    {"text": "007", "label": "bad", "note": "b"},
    {"text": "Plain", "label": None, "note": "c"},
]
NUMBERED = [row | {"label": number} for row, number in zip(TEXTS, (1, 0, -1), strict=True)]
FEATURES = {"label": classes("bad", "good")}
TEST = Selection(split="test")


def gzipped(path):
    packed = path.with_name(f"{path.name}.gz")
    packed.write_bytes(gzip.compress(path.read_bytes()))
    return packed


def table(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(as_table(rows))
    return path


def parts(cases):
    return [(c.name, c.text, c.label, c.fields, c.warnings) for c in cases]


TEXT_FORMS = {
    "parquet": lambda at: parquet(at / "a.parquet", TEXTS),
    "parquet with class names": lambda at: parquet(at / "a.parquet", NUMBERED, FEATURES),
    "shards": lambda at: shards(at / "repo", NUMBERED, features=FEATURES),
    "saved data set": lambda at: saved(at / "set", NUMBERED, FEATURES),
    "its only split": lambda at: saved_splits(at / "set", FEATURES, mine=NUMBERED),
    "xlsx": lambda at: workbook(at / "a.xlsx", data=as_table(TEXTS)),
    "xlsx with a title": lambda at: workbook(
        at / "a.xlsx", data=[["Reviews"], [], *([None, *row] for row in as_table(TEXTS))]
    ),
    "jsonl.gz": lambda at: gzipped(jsonl(at / "a.jsonl", TEXTS)),
    "csv.gz": lambda at: gzipped(table(at / "a.csv", TEXTS)),
}
SPLIT_FORMS = {
    "saved": lambda at, rows: saved_splits(at / "set", train=rows[:1], test=rows),
    "shards": lambda at, rows: shards(shards(at / "repo", rows[::-1], "train"), rows),
    "sheets": lambda at, rows: workbook(at / "a.xlsx", train=[["text"]], test=as_table(rows)),
}


@pytest.mark.parametrize("form", TEXT_FORMS)
def test_texts_in_any_form_are_the_same_cases(tmp_path, form):
    clean = read_cases(jsonl(tmp_path / "clean.jsonl", TEXTS))
    assert parts(read_cases(TEXT_FORMS[form](tmp_path))) == parts(clean)


@pytest.mark.parametrize("form", SPLIT_FORMS)
def test_several_splits_need_a_choice(tmp_path, form):
    path, clean = SPLIT_FORMS[form](tmp_path, TEXTS), jsonl(tmp_path / "clean.jsonl", TEXTS)
    assert parts(read_cases(path, TEST)) == parts(read_cases(clean))
    for selection in (Selection(), Selection(split="tset")):
        with pytest.raises(ExportproofError, match=r'Set `split` to one of .*test"'):
            read_cases(path, selection)
    with pytest.raises(ExportproofError, match="has no splits"):
        read_cases(clean, TEST)


@pytest.mark.parametrize("form", SPLIT_FORMS)
def test_sample_is_the_same_in_any_form_and_above_the_limit(tmp_path, monkeypatch, form):
    rows = [{"text": f"row {number}"} for number in range(1, 601)]
    path, clean = SPLIT_FORMS[form](tmp_path, rows), jsonl(tmp_path / "clean.jsonl", rows)
    monkeypatch.setattr(limits, "MAX_CASES", 10)
    with pytest.raises(ExportproofError, match=r"limit of 10. Set `sample`"):
        read_cases(path, TEST)
    cases = read_cases(path, Selection(split="test", count=4))
    assert parts(cases) == parts(read_cases(clean, Selection(count=4)))
    assert all(case.name == case.text.replace("row ", "case-") for case in cases)
    assert "a sample of 4 out of 600 (seed 0)" in cases[0].warnings[0]


def test_sample_follows_its_seed_its_size_and_its_file(read):
    def drawn(word="row", **sample):
        lines = "".join(f"{word} {number}\n" for number in range(100))
        return [case.text for case in read(lines, "cases.txt", **sample)]

    assert drawn(count=3) == ["row 35", "row 40", "row 52"]  # on any machine, for ever
    assert drawn("new", count=3) == [text.replace("row", "new") for text in drawn(count=3)]
    assert drawn(count=3, seed=1) != drawn(count=3)
    assert set(drawn(count=1)) < set(drawn(count=3)) < set(drawn(count=9))
    assert drawn(count=500) == drawn()
    assert not read("a\nb\n", "cases.txt", count=2)[0].warnings


def embedded(files, column, label):
    return [
        {column: {"bytes": name.encode(), "path": f"/theirs/{name}"}, label: kind}
        for kind, name in files
    ]


def listed(files, column, label):
    return [{column: f"{kind}/{name}", label: kind} for kind, name in files]


CLIPS = [("no", "b.wav"), ("yes", "a.wav"), ("yes", "c.wav")]
PICTURES = [("cat", "b.png"), ("train", "a.jpg")]
MEDIA_FORMS = {
    "class subfolders": (PICTURES, lambda at: at),
    "class subfolders in a split": (PICTURES, lambda at: at.parent),
    "metadata.csv": (
        CLIPS,
        lambda at: table(at / "metadata.csv", listed(CLIPS, "file_name", "transcription")).parent,
    ),
    "metadata.jsonl": (
        PICTURES,
        lambda at: jsonl(at / "metadata.jsonl", listed(PICTURES, "file_name", "label")).parent,
    ),
    "metadata.csv itself": (
        CLIPS,
        lambda at: table(at / "metadata.csv", listed(CLIPS, "file_name", "text")),
    ),
    "NeMo": (CLIPS, lambda at: jsonl(at / "m.json", listed(CLIPS, "audio_filepath", "text"))),
    "transcription": (
        CLIPS,
        lambda at: table(at / "a.csv", listed(CLIPS, "audio", "transcription")),
    ),
    "embedded audio": (
        CLIPS,
        lambda at: parquet(at / "a.parquet", embedded(CLIPS, "audio", "text")),
    ),
    "embedded images": (
        PICTURES,
        lambda at: parquet(at / "a.parquet", embedded(PICTURES, "img", "label")),
    ),
    "saved audio": (CLIPS, lambda at: saved(at / "set", embedded(CLIPS, "audio", "sentence"))),
    "paths in Parquet": (
        CLIPS,
        lambda at: parquet(
            at / "a.parquet",
            [
                {
                    "audio": {"bytes": b"c.wav" if n == "c.wav" else None, "path": f"{k}/{n}"},
                    "text": k,
                }
                for k, n in CLIPS
            ],
        ),
    ),
}


@pytest.mark.parametrize("form", MEDIA_FORMS)
def test_media_in_any_form_are_the_same_cases(tmp_path, form):
    def contents(cases):
        return [
            (c.name, c.label, bool(c.audio), [f.read_bytes() for f in c.files], c.warnings)
            for c in cases
        ]

    (files, write), folder = MEDIA_FORMS[form], tmp_path / "published" / "test"
    for kind, name in files:
        (folder / kind).mkdir(parents=True, exist_ok=True)
        (folder / kind / name).write_text(name)
    path, column = write(folder), "audio" if files is CLIPS else "image"
    before = sorted(tmp_path.rglob("*"))
    cases = read_cases(path)
    assert sorted(tmp_path.rglob("*")) == before
    outline = list(iter_cases(path, Selection(), Media(unpacks=False)))
    assert [(c.name, c.label) for c in outline] == [(c.name, c.label) for c in cases]
    clean = jsonl(folder / "clean.jsonl", listed(files, column, "label"))
    assert contents(cases) == contents(read_cases(clean))


@pytest.mark.parametrize("name", [None, "..", "a\0b", "x" * 300])
def test_embedded_file_without_a_usable_name_is_numbered(tmp_path, name):
    rows = [{"img": {"bytes": data, "path": name}} for data in (b"one", b"two")]
    cases = read_cases(parquet(tmp_path / "a.parquet", rows, {"img": {"_type": "Image"}}))
    assert {c.name: c.image.read_bytes() for c in cases} == {"case-1": b"one", "case-2": b"two"}


@pytest.mark.parametrize(
    "tags",
    [
        {"feature": classes("O", "B-PER"), "_type": "Sequence"},
        {"feature": classes("O", "B-PER"), "_type": "List"},
        [classes("O", "B-PER")],
    ],
)
def test_lists_and_objects_stay_whole_with_their_classes_named(tmp_path, tags):
    row = {"tokens": ["Ada", "ran"], "answers": {"text": ["Ada"], "answer_start": [0]}}
    odd = {"day": datetime.date(2025, 3, 1), "score": float("nan"), "ner_tags": [1, 0]}
    (case,) = read_cases(parquet(tmp_path / "a.parquet", [row | odd], {"ner_tags": tags}))
    assert case.fields == row | {"day": "2025-03-01", "score": None, "ner_tags": ["B-PER", "O"]}


def test_time_in_nanoseconds_is_read(tmp_path):
    times = pa.array([1_000_000_001], pa.timestamp("ns"))
    pq.write_table(pa.table({"text": ["a"], "at": times}), tmp_path / "a.parquet")
    assert read_cases(tmp_path / "a.parquet")[0].fields == {"at": "1970-01-01T00:00:01"}


def test_only_class_column_is_the_label_and_its_numbers_can_be_asked_for(tmp_path):
    path = parquet(tmp_path / "a.parquet", [{"text": "a", "y": 1}], {"y": classes("neg", "pos")})
    assert read_cases(path)[0].label == "pos"
    assert read_cases(path, Selection((("label", "y_id"),)))[0].label == "1"


def test_workbooks_values_are_read_as_they_show(tmp_path):
    rows = [["text", "label", "day", "ok"], [12.5, 1.0, datetime.date(2025, 3, 1), True]]
    (case,) = read_cases(workbook(tmp_path / "a.xlsx", data=[[], *rows]))
    assert (case.text, case.label, case.origin) == ("12.5", "1", "a.xlsx, line 3")
    assert case.fields == {"day": "2025-03-01", "ok": "true"}


def test_files_that_a_table_or_a_lone_subfolder_leaves_in_doubt_are_named(tmp_path):
    (tmp_path / "clips").mkdir()
    for name in ("a.wav", "b.wav"):
        (tmp_path / "clips" / name).touch()
    first, _ = read_cases(tmp_path)
    assert first.label is None and 'one subfolder "clips"' in first.warnings[0]
    (tmp_path / "metadata.csv").write_text("file_name,label\n.\\clips\\a.wav,x\n")
    (case,) = read_cases(tmp_path)
    assert 'also holds "clips/b.wav", which metadata.csv does not list' in case.warnings[0]


def test_sheet_without_a_header_is_passed_over_with_a_warning(tmp_path):
    path = workbook(tmp_path / "a.xlsx", notes=[["About"], ["=A1"]], data=[["text"], ["a"]])
    (case,) = read_cases(path)
    assert case.text == "a" and 'no header was found in "notes"' in case.warnings[0]


def test_class_of_a_recording_is_not_taken_for_its_transcript(tmp_path):
    rows = [{"audio": {"bytes": b"a", "path": "a.wav"}, "text": "hi", "language": 0}]
    (case,) = read_cases(parquet(tmp_path / "a.parquet", rows, {"language": classes("en")}))
    assert (case.label, case.fields) == ("hi", {"language": "en"})


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("metadata.csv", "old_file_name,label\nb.png,x\n"),
        ("metadata.jsonl", '{"images": [{"file_name": "a.png"}]}'),
    ],
)
def test_metadata_that_lists_no_files_leaves_the_folder_as_it_is(tmp_path, name, content):
    (tmp_path / "a.png").touch()
    (tmp_path / name).write_text(content)
    (case,) = read_cases(tmp_path)
    assert case.image.name == "a.png" and f'"{name}", which was not read' in case.warnings[0]


def cut(path):
    path.write_bytes(path.read_bytes()[:-20])
    return path


def without_a_shard(folder):
    next(shards(folder, TEXTS).glob("data/*")).unlink()
    return folder


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda at: cut(parquet(at / "a.parquet", TEXTS)), "a.parquet is damaged"),
        (lambda at: cut(next(saved(at / "s", TEXTS).glob("*.arrow"))).parent, "arrow is damaged"),
        (lambda at: cut(gzipped(jsonl(at / "a.jsonl", TEXTS))), "a.jsonl.gz is cut short"),
        (lambda at: cut(workbook(at / "a.xlsx", data=[["text"]])), "a.xlsx is damaged"),
        (without_a_shard, "is one of 2 files, and .* has 1"),
        (lambda at: workbook(at / "a.xlsx", s=[["text"], ["=A1"]]), "A2: .* never calculated"),
        (lambda at: workbook(at / "a.xlsx", s=[["text"], ["#NAME?"]]), "A2: .* error #NAME"),
        (lambda at: workbook(at / "a.xlsx", s=[["text"], ["a", "b"]]), "cell 2 .* in no column"),
        (lambda at: jsonl(at / "m.json", [{"audio_filepath": "a", "offset": 10}]), "a part of"),
        (lambda at: parquet(at / "a.parquet", [{"audio": {"array": [0.1]}}]), "cast_column"),
    ],
)
def test_what_cannot_be_read_whole_is_refused_with_its_cause(tmp_path, write, message):
    with pytest.raises(ExportproofError, match=message):
        read_cases(write(tmp_path))


def test_gzip_is_held_to_the_limit_unpacked(read):
    with pytest.raises(ExportproofError, match="unpacks to more than the limit of 64 MiB"):
        read(gzip.compress(b"a" * limits.MIB, 1) * 65, "cases.txt.gz")


def test_missing_library_names_its_extra(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(ExportproofError, match=r"exportproof\[parquet\]"):
        read("PAR1", "cases.parquet")
