"""No run removes or overwrites a file that it did not write."""

import json
import shutil
import subprocess

import pytest

from exportproof.cache.claims import claims
from exportproof.commands.run import _forget_revisions
from exportproof.errors import ExportproofError
from exportproof.evidence.archive import opened
from exportproof.evidence.verifying import verify
from exportproof.housekeeping import layout
from tests.evidence.test_format_1 import FROZEN
from tests.housekeeping import ready
from tests.housekeeping.ready import SHIPPED
from tests.report.examples import exportproof
from tests.report.fixtures import finished, moved  # noqa: F401


def put(project, *names):
    return {project.write(f"results/{name}", name): name for name in names}


def are_intact(mine):
    return all(path.read_text() == text for path, text in mine.items())


def test_files_beside_ours_outlive_a_new_export_an_error_a_removal_and_clean(done, capsys):
    beside = (f"{SHIPPED}/{name}" for name in ("notes.txt", ".hidden", "sub/model.onnx"))
    mine = put(done, *beside, "tables/mine.csv", "figures/net/mine.png", "history/2024.json")
    link = done.results / SHIPPED / "link"
    link.symlink_to(done.folder / "ports")
    assert done.compute().computed == []
    ready.write_graph(done, scale=2.0)
    assert done.compute().names("export") == {"net/onnx"}
    done.write("ports/net.onnx", "broken")
    assert done.compute().verdicts == {"net/onnx/onnxruntime": "error"}
    ready.configure(done, model="other", onnx=ready.write_graph(done))
    assert done.compute().status == exportproof(capsys, "clean", done.results)[0] == 0
    assert are_intact(mine)
    assert (link / "net.data").exists()
    assert not list(done.results.glob("set-aside*"))


def test_a_file_beside_the_shipped_one_can_be_an_artifact(done):
    quant = ready.write_graph(done, f"results/{SHIPPED}/model_quant.onnx", scale=3.0)
    ready.configure(done, onnx=ready.write_graph(done, scale=2.0), quant=quant)
    outcome = done.snakemake()
    assert (outcome.status, outcome.names("export")) == (0, {"net/onnx", "net/quant"})
    assert (done.folder / quant["path"]).exists()
    assert done.compute().computed == []


def test_a_results_folder_of_the_users_is_refused_by_name_and_then_shared(project):
    ready.configure(project, onnx=ready.write_graph(project))
    clashes = ("summary.csv", "summary.json", "report.html", "manifest.json", "tables/parity.md")
    clashes += ("steps.jsonl", "logs/gate.log", "net/logs/parity.log", f"{SHIPPED}/model.onnx")
    in_the_way = put(project, *clashes, "history")
    others = put(project, "provenance.json", "net/checkpoint/epoch9.pt", "logs/train.log")
    for _ in range(2):
        with pytest.raises(ExportproofError) as refusal:
            project.update()
    named = {line.partition(": ")[0] for line in str(refusal.value).splitlines()[:-1]}
    assert named == set(map(str, in_the_way))
    command = project.command()
    assert subprocess.run(command, capture_output=True).returncode == 2
    assert are_intact(in_the_way)
    for path in in_the_way:
        path.unlink()
    assert project.compute().status == 0
    assert are_intact(others)


@pytest.mark.parametrize("name", [f"{SHIPPED}/model.onnx", f"{SHIPPED}/step.json", "summary.csv"])
@pytest.mark.parametrize("in_place", [True, False])
def test_other_bytes_under_our_name_are_set_aside_and_ours_restored(done, capfd, name, in_place):
    path = done.results / name
    sound = path.read_bytes()
    for number in (1, 2):
        if not in_place:
            path.unlink()
        path.write_text(f"mine {number}")
        assert done.compute().status == 0
        assert f"kept as {done.results}/set-aside-{number}/{name}" in capfd.readouterr().err
    assert path.read_bytes() == sound
    kept = [(done.results / f"set-aside-{number}" / name).read_text() for number in (1, 2)]
    assert kept == ["mine 1", "mine 2"]


@pytest.mark.parametrize("name", ["step.json", f"{SHIPPED}/step.json", "manifest.json"])
def test_a_lost_record_does_not_make_our_files_the_users(done, name):
    (done.results / name).unlink()
    assert done.compute().computed == []
    assert verify(done.results).problems == []
    assert not list(done.results.glob("set-aside*"))


def test_a_listed_file_that_was_saved_over_ours_is_not_swapped_for_ours(done):
    shipped = done.results / SHIPPED / "model.onnx"
    ready.configure(done, onnx={"path": "ports/net.onnx"}, mine={"path": str(shipped)})
    assert done.compute().status == 0
    shipped.unlink()
    shipped.write_text("mine")
    with pytest.raises(ExportproofError, match=r"model\.onnx: the config names it"):
        done.compute()
    assert shipped.read_text() == "mine"


def test_a_file_that_would_be_loaded_with_the_checkpoint_is_refused(moved):  # noqa: F811
    mine = put(moved, "net/checkpoint/files/config.json", "net/checkpoint/epoch9.pt")
    with pytest.raises(ExportproofError, match=r"files/config\.json: .* loaded with") as refusal:
        moved.compute()
    assert "epoch9" not in str(refusal.value)
    assert are_intact(mine)


def test_the_report_writes_no_name_that_was_not_foreseen(finished):  # noqa: F811
    (host,) = json.loads((finished.results / "summary.json").read_text())["hosts"]
    foreseen = set(layout.foreseen(finished.plan().steps[-1], host["id"]))
    assert {name for name in claims(finished.results) if "/layers-" not in name} <= foreseen


def test_the_logs_are_where_the_rules_put_them(done):
    logs = {name for name in ready.visible(done) if name.endswith(".log")}
    assert logs == {name for name in layout.loose_files(done.plan()) if name.endswith(".log")}


def test_results_that_were_copied_without_the_store_are_ours(done):
    for hidden in (".store", ".receipts"):
        shutil.rmtree(done.results / hidden)
    assert done.compute().status == 0
    assert not list(done.results.glob("set-aside*"))


def test_results_of_format_1_take_a_run_on_top(project):
    with opened(FROZEN) as results:
        shutil.copytree(results, project.results)
    ready.configure(project, model="asr", onnx=ready.write_graph(project))
    assert project.compute().status == 0
    assert verify(project.results).problems == []
    left = ready.visible(project)
    assert not {name for name in left if "sentiment" in name or name.startswith(("set-", "no-"))}


def test_update_forgets_only_our_revisions(project):
    pin = json.dumps({"repo": "a/b", "revision": None, "commit": "0" * 40})
    pins = [
        project.write(f"results/{at}/revisions/x.json", pin) for at in ("a", ".store/retired/b")
    ]
    mine = put(project, "a/revisions/mine.json")
    _forget_revisions(project.results)
    assert not any(path.exists() for path in pins)
    assert are_intact(mine)
