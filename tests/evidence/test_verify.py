import hashlib
import json
import shutil
import subprocess
import sys

import pytest

from exportproof.cache.claims import seal_of
from exportproof.cache.digests import digest_of, files_under
from exportproof.evidence.verifying import verify
from exportproof.records import files
from exportproof.records.manifest import Manifest
from exportproof.records.study import Study
from exportproof.report.collecting import collect
from exportproof.report.selection import Selection
from exportproof.report.writing import write_reports
from tests.project import ROOT
from tests.report.examples import exportproof

NO_RUNTIMES = """
import sys
for name in ("torch", "onnx", "onnxruntime", "mlx", "coremltools", "transformers", "matplotlib"):
    sys.modules[name] = None
from exportproof.cli import main
sys.exit(main(sys.argv[1:]))
"""


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def rewrite(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.unlink()
    files.write(path, content)


def reseal(results, step=None):
    """Make the digests fit an edit, as someone would who wanted it to go unseen."""
    (results / "step.json").unlink()
    if step:
        digests = {n: sha256(step / n) for n in files_under(step) if n != "step.json"}
        digest = digest_of([digests, None])
        rewrite(step / "step.json", lambda s: s.update(files=digests, digest=digest))

    def refresh(manifest):
        manifest["files"] = {name: sha256(results / name) for name in manifest["files"]}
        manifest["steps"] = {f: sha256(results / f / "step.json") for f in manifest["steps"]}

    rewrite_manifest(results, refresh)


def rewrite_manifest(results, change):
    rewrite(results / "manifest.json", change)
    rewrite(results / "manifest.json", lambda manifest: manifest.update(seal=seal_of(manifest)))


def rebuild_tables(results):
    rows = list(files.read(results / "manifest.json", Manifest).rows)
    study = files.read(results / "study.json", Study)
    write_reports(collect(results, study, Selection(rows)), results, results)


def test_a_moved_copy_verifies_with_no_runtime_and_none_of_the_users_code(finished, tmp_path):
    copy = tmp_path / "some copy"
    shutil.copytree(finished.results, copy, ignore=shutil.ignore_patterns(".*"))
    done = subprocess.run(
        [sys.executable, "-c", NO_RUNTIMES, "verify", copy],
        cwd=ROOT / "scripts",
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "The task of worded is the user's own" in done.stdout
    assert "Another build" not in done.stdout
    assert sha256(copy / "manifest.json") in done.stdout


@pytest.mark.parametrize(
    "pattern",
    [
        "net/artifacts/good/model.onnx",
        "net/artifacts/good/artifact.json",
        "net/checkpoint/files/*",
        "net/fixtures/good/reference/0000.npz",
        "net/fixtures/good/inputs/0001.npz",
        "net/runs/*/good/*/outputs/*",
        "net/runs/*/good/*/host.json",
        "net/runs/*/good/*/step.json",
        "net/rows/*/off/*/parity.json",
        "net/diagnoses/*/off/*/diagnosis.json",
        "net/timings/*/samples.json",
        "figures/net/*/latency.pdf",
        "tables/parity.tex",
        "summary.csv",
        "summary.json",
        "study.json",
        "report.html",
        "manifest.json",
    ],
)
def test_a_changed_or_missing_file_is_named(moved, capsys, pattern):
    path = next(moved.results.glob(pattern))
    name, content = path.relative_to(moved.results).as_posix(), bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    for damage in (lambda: path.write_bytes(content), path.unlink):
        damage()
        status, said = exportproof(capsys, "verify", moved.results)
        assert status != 0
        assert name in said


def test_what_is_no_part_of_the_evidence_is_listed_and_fails_nothing(moved, capsys):
    assert "evidence." not in exportproof(capsys, "verify", moved.results)[1]
    added = ["tables/old.md", "logs/train.log", "net/artifacts/good/extra.bin"]
    for name in added:
        moved.write(f"results/{name}", "mine")
    shutil.copytree(moved.results / "net/artifacts/off", moved.results / "net/artifacts/copy")
    status, said = exportproof(capsys, "verify", moved.results)
    listed = [line.partition(":")[0] for line in said.splitlines() if line.endswith("evidence.")]
    assert (status, listed) == (0, [*added, "net/artifacts/copy"])
    (moved.results / "net/artifacts/good/model.onnx").rename(moved.results / "model.onnx")
    status, said = exportproof(capsys, "verify", moved.results)
    assert (status, "tables/old.md" in said) == (1, True)


def test_an_edited_table_is_found_even_with_its_digest_made_to_fit(moved):
    table = moved.results / "summary.md"
    table.write_text(table.read_text().replace("fail ", "pass "))
    reseal(moved.results)
    assert verify(moved.results).problems == ["summary.md: is not what the records give."]


@pytest.mark.parametrize("row", ["net/rows/*/off/*", "worded/rows/*/nudged/*"])
@pytest.mark.parametrize("code", [None, "another build's"])
def test_an_edited_verdict_is_found_even_with_every_table_made_to_fit(moved, row, code):
    (folder,) = moved.results.glob(row)
    rewrite(folder / "parity.json", lambda parity: parity.update(verdict="pass", reasons=[]))
    reseal(moved.results, folder)
    rebuild_tables(moved.results)
    if code:
        rewrite_manifest(moved.results, lambda manifest: manifest.update(code=code))
    (problem,) = verify(moved.results).problems
    assert 'parity.json: verdict is "pass", not "fail"' in problem


@pytest.mark.parametrize("code", [None, "an earlier build's"])
def test_a_fail_that_this_build_would_excuse_still_opens_if_another_wrote_it(moved, code):
    (folder,) = moved.results.glob("net/rows/*/good/*")
    rewrite(folder / "parity.json", lambda parity: parity.update(verdict="fail", reasons=["Tie."]))
    reseal(moved.results, folder)
    rebuild_tables(moved.results)
    if code:
        rewrite_manifest(moved.results, lambda manifest: manifest.update(code=code))
    outcome = verify(moved.results)
    assert bool(outcome.problems) == (code is None)
    assert 'verdict is "fail", not "pass"' in " ".join(outcome.problems + outcome.limits)


def test_an_artifact_swapped_after_its_run_is_found(moved):
    folder = moved.results / "net/artifacts/good"
    shutil.copyfile(moved.folder / "off.onnx", folder / "model.onnx")
    reseal(moved.results, folder)
    assert any("was made from another artifact" in p for p in verify(moved.results).problems)


def test_a_dropped_row_is_found(moved):
    rewrite_manifest(moved.results, lambda manifest: manifest["rows"].pop(1))
    reseal(moved.results)
    rebuild_tables(moved.results)
    assert "manifest.json: lacks the row net / off / onnxruntime." in verify(moved.results).problems


def test_a_manifest_cannot_point_outside_its_folder(moved):
    outside = {"../config.yaml": sha256(moved.config)}
    rewrite_manifest(moved.results, lambda manifest: manifest["files"].update(outside))
    assert "lies outside its folder" in verify(moved.results).problems[0]


def test_what_is_no_results_folder_gets_a_sentence(moved, tmp_path, capsys):
    rewrite_manifest(moved.results, lambda manifest: manifest.update(format=2))
    for path, expected in (
        (tmp_path / "nowhere", "does not exist"),
        (tmp_path, "manifest.json is missing"),
        (moved.config, "is no bundle"),
        (moved.folder, "Upgrade exportproof"),
    ):
        status, said = exportproof(capsys, "verify", path)
        assert (status, said.count("\n")) == (2, 1)
        assert expected in said
