"""What a cases file holds and the model never gets is said."""

import copy
import dataclasses
import json
import shutil

import numpy as np
import pytest

from exportproof.cases.reading import read_cases
from exportproof.locations import SAMPLES
from exportproof.tasks import Case, Encoded, Task
from exportproof.tasks.ctc import Ctc
from exportproof.tasks.tensors import Tensors
from exportproof.tasks.text_classification import TextClassification
from exportproof.tasks.unread import warnings_about
from tests.tasks import tiny


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    return TextClassification(tiny.distilbert(tmp_path_factory.mktemp("distilbert")))


@pytest.fixture
def warn(tmp_path):
    def of(task, name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return warnings_about(read_cases(tmp_path / name), task)

    return of


def reading(use):
    class Own(Task):
        def encode(self, case, length):
            return Encoded({"x": np.zeros(1)}, notes={"used": use(case)})

    return Own()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.csv", "text,passage\nwhy,because\n"),
        ("c.tsv", "text\tPassage\tlabel\nwhy\t\t1\nhow\tso\t0\n"),
        ("c.jsonl", '"plain"\n{"text": "why", "passage": "because"}'),
        ("c.json", '{"cases": [{"text": "why", "passage": ["because"]}]}'),
    ],
)
def test_a_second_text_under_another_name_is_named_with_the_way_out(
    warn, classifier, name, content
):
    (warning,) = warn(classifier, name, content)
    assert 'the column "passage"' in warning and "also looks for `text_pair`" in warning


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.csv", "text,text_pair\nwhy,because\n"),
        ("c.jsonl", '{"text": "why", "Text_Pair": "because"}'),
        ("c.csv", "ID,idx,name,text,label,label_text,notes\n7,0,a,fine,1,good,\n"),
        ("c.jsonl", '{"text": "fine", "case_id": 3, "passage": null}'),
    ],
)
def test_columns_that_are_used_empty_or_ordinary_draw_no_warning(warn, classifier, name, content):
    assert warn(classifier, name, content) == []


def test_the_built_in_cases_draw_no_warning(classifier):
    for task in (classifier, Tensors(classifier.checkpoint)):
        assert warnings_about(task.cases(), task) == []


def test_a_transcript_under_text_is_sent_to_label(warn, tmp_path):
    task = Ctc(tiny.wav2vec2(tmp_path / "asr"))
    shutil.copy(SAMPLES / "speech" / "austen-0880.flac", tmp_path / "a.flac")
    (warning,) = warn(task, "c.csv", "audio,text\na.flac,he was not\n")
    assert 'the column "text"' in warning and "call it `label`" in warning
    assert warnings_about(task.cases(), task) == []


@pytest.mark.parametrize(
    "use",
    [
        lambda case: case.fields["speed"],
        lambda case: case.fields.get("speed", 1),
        lambda case: case.fields.pop("speed"),
        lambda case: copy.deepcopy(case).fields["speed"],
        lambda case: dataclasses.replace(case, name="other").fields["speed"],
    ],
)
def test_an_own_task_is_warned_of_only_what_it_does_not_read(use):
    (warning,) = warnings_about([Case("a", fields={"speed": 0, "speaker_id": 0})], reading(use))
    assert 'the column "speaker_id" ' in warning


@pytest.mark.parametrize(
    "use",
    [
        lambda case: case.fields,
        lambda case: {**case.fields},
        lambda case: f"{case.fields}",
        lambda case: json.dumps(case.fields),
        lambda case: case.fields["context"] if case.fields["kind"] == "qa" else None,
    ],
)
def test_fields_that_are_read_whole_or_only_for_a_later_case_are_used(use):
    cases = [Case(kind, fields={"kind": kind, "context": "c"}) for kind in ("plain", "qa")]
    assert warnings_about(cases, reading(use)) == []


def test_a_column_that_another_one_overrides_is_named():
    task = reading(lambda case: case.fields.get("state") or case.text)
    assert warnings_about([Case("a", "text"), Case("b", fields={"state": "s"})], task) == []
    (warning,) = warnings_about([Case("a", "text"), Case("b", "text", fields={"state": "s"})], task)
    assert 'the column "text"' in warning


def test_the_encoding_and_keys_beside_the_cases_are_said_once(warn, classifier):
    content = '{"name": "set", "prompt": "query: ", "cases": ["un café", "très bien"]}'
    encoding, beside = warn(classifier, "c.json", content.encode("cp1252"))
    assert "read as Windows-1252" in encoding and 'has "prompt" beside' in beside


def test_labels_that_lie_in_a_folder_of_cases_are_named(project):
    project.case("cases/a.npz", x=np.ones(1))
    for name in ("README.txt", "Thumbs.db", "make.py"):
        project.write(f"cases/{name}", "text")
    assert warnings_about(read_cases(project.folder / "cases"), Tensors()) == []
    for name in ("a.lab", "metadata.csv"):
        project.write(f"cases/{name}", "text")
    (warning,) = warnings_about(read_cases(project.folder / "cases"), Tensors())
    assert 'also holds "a.lab", "metadata.csv"' in warning
