"""`columns`, `split` and `sample`, from the config to the keys and the steps."""

import numpy as np
import pytest

from exportproof.cache.digests import Digests, digest_of
from exportproof.cases.selection import Selection
from exportproof.errors import ExportproofError
from exportproof.fixtures.specs import Cases
from tests.cases.published import classes, parquet, saved
from tests.workflow import tiny

TASK = """
import numpy as np
from exportproof.tasks.protocol import Encoded, Extras, Task

class Raw(Task):
    def encode(self, case, length):
        return Encoded({"x": np.frombuffer(case.audio.read_bytes(), np.float32).reshape(1, 4)})

    def extras(self, case, length, sizes):
        return Extras(end_to_end=lambda run: run(self.encode(case, None).inputs))
"""


def rows(seed=0):
    clips = (tiny.noise([seed, number], 4).tobytes() for number in range(6))
    return [{"clip": {"bytes": clip, "path": None}, "y": 1, "z": 0} for clip in clips]


def test_key_changes_with_embedded_bytes_class_names_columns_and_sample(tmp_path):
    def key(path, columns=(), **sample):
        selection = Selection((("audio", "clip"), *columns), **sample)
        return digest_of(Cases(path, selection=selection).fingerprint(Digests()))

    path = parquet(tmp_path / "a" / "set.parquet", rows())
    assert key(path) == key(parquet(tmp_path / "b" / "set.parquet", rows()))
    keys = [
        key(path),
        key(path, [("label", "y")]),
        key(path, [("label", "z")]),
        key(path, count=2),
        key(path, count=2, seed=1),
        key(parquet(path, rows(seed=1))),
        key(saved(tmp_path / "c", rows(), {"y": classes("a", "b")})),
        key(saved(tmp_path / "d", rows(), {"y": classes("b", "a")})),
    ]
    assert len(set(keys)) == len(keys)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"columns": {"lable": "y"}}, 'columns.lable is no part of a case. Did you mean "label"'),
        ({"columns": {"label": "x"}}, 'no column "x", which `columns.label` names'),
        ({"sample": 0}, "sample is 0, but must be greater than 0"),
        ({"sample": {"count": 2, "sed": 1}}, 'Did you mean "seed"'),
        ({"sample": 10**6}, "more than the limit"),
        ({"sample": 2, "cases": None}, "sample does not apply"),
    ],
)
def test_wrong_setting_is_refused_before_any_step(project, keys, message):
    tiny.write_project(project)
    parquet(project.folder / "set.parquet", rows())
    project.configure({"net": {**tiny.SOURCE, "cases": "set.parquet", **keys}})
    with pytest.raises(ExportproofError, match=message):
        project.plan()


def test_embedded_files_and_unnamed_arrays_reach_the_model_and_leave_nothing(project):
    tiny.write_project(project)
    project.write("task.py", TASK)
    parquet(project.folder / "data" / "set.parquet", rows())
    np.save(project.folder / "data" / "one.npy", tiny.noise(0, 1, 4))
    packed = {
        "cases": "data/set.parquet",
        "task": "task.py:Raw",
        "columns": {"audio": "clip", "label": "y", "name": None},
        "sample": {"count": 2, "seed": 1},
    }
    port = {**tiny.SOURCE, "artifacts": {"port": {"python": "port.py:load"}}}
    project.configure(
        {"packed": port | packed, "npy": port | {"cases": "data/one.npy"}}, backends=["torch"]
    )
    outcome = project.compute()
    assert set(outcome.verdicts.values()) == {"pass"}, outcome.output
    row = outcome.row("packed/port/python")
    assert row["cases"] == 2 and any("2 out of 6 (seed 1)" in text for text in row["warnings"])
    assert not list(project.folder.rglob("row-*")) and not project.compute().computed
