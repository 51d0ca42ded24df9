"""Showing a stored result among the user's files."""

import itertools
import os
import shutil
import sys

import pytest

from exportproof.cache.claims import contents
from exportproof.cache.digests import hash_file
from exportproof.cache.origins import result_digest
from exportproof.cache.store import Receipt, Store
from exportproof.records.provenance import Provenance

FOLDER = "net/artifacts/a"
NAMES = ("artifact.json", "model.mlpackage/Data/weights.bin", "model.data")


def stored(store, key, names=NAMES):
    out = store.scratch(key)
    for name in names:
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).write_text(f"{key} {name}")
    files = {name: hash_file(out / name) for name in names}
    step = Provenance("export", key, result_digest(files, None), files, {}, {})
    store.commit(out, step)
    return Receipt(FOLDER, step)


def is_killed(action, at):
    """In a child that dies, with no clean-up, before its `at`-th use of the file system."""
    if (pid := os.fork()) == 0:
        uses = itertools.count()

        def audit(event, _):
            if (event == "open" or event.startswith("os.")) and next(uses) == at:
                os._exit(9)

        sys.addaudithook(audit)
        try:
            action()
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert status in (0, 9)
    return status == 9


@pytest.mark.parametrize("change", ["show", "move"])
def test_a_kill_at_any_moment_leaves_only_files_that_are_known_as_ours(tmp_path, change):
    for at in itertools.count():
        store = Store(tmp_path / str(at))
        old, new = stored(store, "old"), stored(store, "new", (*NAMES[1:], "other.data"))
        store.show("export/a", old)
        folder, away = store.results / FOLDER, store.root / "away"
        (folder / "mine").write_text("mine")
        actions = {
            "show": lambda s=store, receipt=new: s.show("export/a", receipt),
            "move": lambda s=store, places=(folder, away): s.visible.move(*places),
        }
        killed = is_killed(actions[change], at)
        if change == "move":
            store.visible.move(away, folder)
            assert store.shown(old), at
        store.show("export/a", stored(store, "third", NAMES[:1]))
        assert sorted(path.name for path in folder.iterdir()) == [NAMES[0], "mine", "step.json"], at
        assert not list(store.results.glob("set-aside*")), at
        if not killed:
            break
    assert at > 10


def test_whatever_holds_a_name_that_is_needed_is_set_aside(tmp_path):
    store = Store(tmp_path)
    mine = ["artifact.json/inside", "model.data", "model.mlpackage/extra", "step.json"]
    for name in mine:
        (tmp_path / FOLDER / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / FOLDER / name).write_text(name)
    store.show("export/a", receipt := stored(store, "key"))
    aside = tmp_path / "set-aside-1" / FOLDER
    assert store.shown(receipt)
    assert sorted((aside / name).read_text() for name in contents(aside)) == mine


@pytest.mark.parametrize("name", ["model.mlpackage", "model.data"])
def test_nothing_is_removed_through_a_link_even_with_our_bytes(tmp_path, name):
    store = Store(tmp_path / "results")
    store.show("export/a", old := stored(store, "old"))
    shutil.copytree(store.results / FOLDER, tmp_path / "mine")
    (store.results / FOLDER / name).rename(tmp_path / "gone")
    (store.results / FOLDER / name).symlink_to(f"../../../../mine/{name}")
    store.show("export/a", new := stored(store, "new"))
    assert store.shown(new)
    assert store.visible.holds(tmp_path / "mine", old.provenance)
    assert (store.results / "set-aside-1" / FOLDER / name).samefile(tmp_path / "mine" / name)
