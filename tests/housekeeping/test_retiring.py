"""Results that the config no longer lists."""

import shutil

from exportproof.evidence.verifying import verify
from exportproof.housekeeping.retiring import PLACES
from tests.housekeeping import ready
from tests.housekeeping.ready import SHIPPED, visible
from tests.report.examples import exportproof, host

GRAPH = {"path": "ports/net.onnx"}


def hosts_of(outcome):
    return {row["host"] for row in outcome.summary["rows"]}


def test_a_renamed_model_leaves_nothing_and_going_back_finds_it_all(done):
    before = visible(done)
    ready.configure(done, model="new")
    outcome = done.snakemake()
    assert (outcome.status, (done.results / "net").exists()) == (0, False)
    assert "Put away" in outcome.output
    ready.configure(done)
    assert done.compute().computed == []
    assert {name for name in before ^ visible(done) if "history" not in name} == set()
    assert verify(done.results).problems == []


def test_a_renamed_artifact_and_backend_leave_nothing_even_of_older_results(done):
    (done.results / PLACES).unlink()
    shutil.rmtree(done.results / ".receipts" / "parity")
    (done.results / "manifest.json").unlink()
    ready.configure(done, backends=[{"name": "ort", "runtime": "onnxruntime"}], new=GRAPH)
    assert done.compute().status == 0
    assert [name for name in visible(done) if {"onnx", "onnxruntime"} & {*name.split("/")}] == []


def test_the_users_copy_of_a_folder_of_ours_stays(done, capsys):
    shutil.copytree(done.results / SHIPPED, done.results / "net/artifacts/v1")
    shutil.copytree(done.results / "net", done.results / "backup")
    copies = {name for name in visible(done) if "v1" in name or "backup" in name}
    ready.configure(done, model="new")
    assert done.compute().status == exportproof(capsys, "clean", done.results)[0] == 0
    assert copies <= visible(done)


def test_a_shipped_file_that_the_config_names_stays_until_it_no_longer_does(done):
    ready.configure(done, mine={"path": f"results/{SHIPPED}/model.onnx"})
    assert done.compute().verdicts == {"net/mine/onnxruntime": "unchecked"}
    ready.configure(done, mine=GRAPH)
    assert done.compute().status == 0
    assert not (done.results / SHIPPED).exists()


def test_another_hosts_rows_come_back_even_after_clean(done, capsys):
    with host("two"):
        both = hosts_of(done.compute())
    ready.configure(done, new=GRAPH)
    assert len(hosts_of(done.compute())) == 1
    assert not list(done.results.glob("net/*/*-two-*"))
    assert "5 folders that the config no longer" in exportproof(capsys, "clean", done.results)[1]
    assert not (done.results / ".store/retired" / SHIPPED).exists()
    ready.configure(done)
    assert (len(both), hosts_of(done.compute())) == (2, both)


def test_a_file_among_another_hosts_outputs_does_not_cost_its_row(done):
    (folder,) = done.results.glob("net/runs/*/onnx/onnxruntime")
    (folder / "notes.txt").write_text("mine")
    with host("two"):
        assert len(hosts_of(done.compute())) == 2
