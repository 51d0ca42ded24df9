"""ONNX refuses external data that has a second hard link."""

import os
import shutil
import subprocess

import onnx

from tests.housekeeping import ready
from tests.housekeeping.ready import SHIPPED
from tests.report.examples import exportproof


def weight(folder):
    onnx.checker.check_model(folder / "model.onnx")
    return onnx.numpy_helper.to_array(onnx.load(folder / "model.onnx").graph.initializer[0])[0]


def test_it_loads_as_shipped_restored_and_brought_back(done):
    folder = done.results / SHIPPED
    assert weight(folder) == 1
    assert (folder / "model.onnx").stat().st_nlink == 2  # only what must be is a copy
    shutil.rmtree(folder)
    assert (done.compute().computed, weight(folder)) == ([], 1)
    for model in ("new", "net"):
        ready.configure(done, model=model)
        done.compute()
    assert weight(folder) == 1


def test_a_link_as_earlier_releases_made_it_is_undone(done):
    data = done.results / SHIPPED / "net.data"
    data.unlink()
    os.link(next(done.results.glob(".store/entries/*/net.data")), data)
    assert (done.compute().computed, weight(data.parent)) == ([], 1)


def test_it_loads_after_a_merge_and_from_a_bundle_with_its_twin(done, tmp_path, capsys):
    graph = {"path": "ports/net.onnx"}
    ready.configure(done, onnx=graph, twin=graph)
    done.compute()
    bundle, merged = tmp_path / "b.tar.gz", tmp_path / "merged"
    exportproof(capsys, "bundle", done.results, "--weights", "-o", bundle)
    exportproof(capsys, "merge", done.results, bundle, "-o", merged)
    subprocess.run(["tar", "xzf", bundle], cwd=tmp_path, check=True)
    for results in (done.results, merged, tmp_path / "exportproof-evidence"):
        assert [weight(folder) for folder in results.glob("net/artifacts/*")] == [1, 1]
