"""`clean` wins back the room that a copy of the results takes."""

import os
import shutil

import pytest

from exportproof.housekeeping import linking
from tests.housekeeping import ready
from tests.housekeeping.ready import SHIPPED
from tests.housekeeping.test_external_data import weight
from tests.housekeeping.test_retiring import GRAPH, host
from tests.project import Project
from tests.report.examples import exportproof


def copy_of(project):
    return Project(shutil.copytree(project.folder, project.folder.with_name("copy")))


def links(project):
    files = (path for path in project.results.rglob("*") if path.is_file())
    return {path.relative_to(project.results): path.stat().st_nlink for path in files}


def test_a_copy_gets_the_links_of_its_original_and_nothing_is_computed(done, capsys):
    with host("two"):
        done.compute()
    exportproof(capsys, "clean", done.results)
    copy = copy_of(done)
    shipped = copy.results / SHIPPED / "model.onnx"
    before = shipped.stat()
    foreseen = exportproof(capsys, "clean", "--dry-run", copy.results)[1]
    assert set(links(copy).values()) == {1}
    said = exportproof(capsys, "clean", copy.results)[1]
    assert "by linking" in said and said == foreseen.replace("Would free", "Freed")
    assert links(copy) == links(done)
    assert os.path.samestat(shipped.stat(), before)
    assert "by linking" not in exportproof(capsys, "clean", copy.results)[1]
    with host("two"):
        assert copy.compute().computed == []
    assert exportproof(capsys, "verify", copy.results)[0] == 0


def test_steps_share_large_files_but_external_data_stays_a_copy(done, capsys, monkeypatch):
    same_graph = ready.write_graph(done, "doubled/net.onnx", scale=2)
    same_data = ready.write_graph(done, "doubled/same.onnx", scale=2)
    ready.configure(done, onnx=GRAPH, a=same_graph, b=same_data)
    done.compute()
    first, second, third = (done.results / f"net/artifacts/{a}/model.onnx" for a in ("onnx", *"ab"))
    exportproof(capsys, "clean", done.results)
    assert not first.samefile(second)
    monkeypatch.setattr(linking, "SHARED_BYTES", 1)
    newest = max(first.stat().st_mtime_ns, second.stat().st_mtime_ns)
    exportproof(capsys, "clean", done.results)
    assert first.samefile(second) and first.stat().st_mtime_ns == newest
    assert next(done.results.glob(".store/entries/*/same.data")).stat().st_nlink == 2
    assert [weight(file.parent) for file in (first, second, third)] == [1, 2, 2]
    assert done.compute().computed == []


@pytest.mark.parametrize("edited", [f"{SHIPPED}/model.onnx", ".store/entries/*/model.onnx"])
@pytest.mark.parametrize("is_meanwhile", [False, True])
def test_a_changed_file_is_neither_lost_nor_spread(done, capsys, monkeypatch, edited, is_meanwhile):
    copy = copy_of(done)
    backup = shutil.copytree(copy.results / SHIPPED, copy.results / "net/artifacts/v1")
    (file,) = copy.results.glob(edited)
    mine = file.read_bytes()[::-1]
    find = linking.duplicates

    def find_and_edit(*arguments):
        pairs = find(*arguments)
        file.write_bytes(mine)
        return pairs

    if is_meanwhile:
        monkeypatch.setattr(linking, "duplicates", find_and_edit)
    else:
        file.write_bytes(mine)
    assert "by linking" in exportproof(capsys, "clean", copy.results)[1]
    assert (file.read_bytes(), file.stat().st_nlink) == (mine, 1)
    assert {path.stat().st_nlink for path in backup.iterdir()} == {1}
