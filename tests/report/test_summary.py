import csv
import dataclasses
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from exportproof.records import files
from exportproof.records.manifest import Manifest, ManifestRow
from exportproof.records.study import Study
from exportproof.records.summary import Recommendation, Row, Summary
from exportproof.report import history
from exportproof.report.collecting import collect
from exportproof.report.selection import Selection
from exportproof.report.writing import render
from tests.project import ROOT
from tests.report.examples import TOKEN, reconfigure

REBUILD = """
import sys
from pathlib import Path
from exportproof.records import files
from exportproof.records.manifest import Manifest
from exportproof.records.study import Study
from exportproof.report.collecting import collect
from exportproof.report.selection import Selection
from exportproof.report.writing import write_reports

results, out = map(Path, sys.argv[1:])
rows = list(files.read(results / "manifest.json", Manifest).rows)
report = collect(results, files.read(results / "study.json", Study), Selection(rows))
write_reports(report, results, out)
print(sorted({"matplotlib", "torch", "onnxruntime", "transformers"} & set(sys.modules)))
"""


def report_of(results):
    rows = list(files.read(results / "manifest.json", Manifest).rows)
    return collect(results, files.read(results / "study.json", Study), Selection(rows))


def rebuild(results, out, **env):
    done = subprocess.run(
        [sys.executable, "-c", REBUILD, results, out],
        cwd=ROOT / "scripts",
        env={**os.environ, **env},
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def table(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_a_run_gives_every_table_and_figure(finished):
    written = files.read(finished.results / "manifest.json", Manifest).files
    tables = (
        "parity",
        "metrics-worded",
        "latency",
        "memory",
        "placement",
        "ops",
        "recommendations",
    )
    assert {f"tables/{name}.{kind}" for name in tables for kind in ("md", "csv", "tex")} < {
        *written
    }
    assert {"tables/methods.tex", "tables/model-card-net.md", "report.html"} < {*written}
    figures = {Path(name).name for name in written if name.startswith("figures/net/")}
    names = ("latency", "error-size-speed", "layers-off-on-onnxruntime")
    assert figures == {f"{name}.{kind}" for name in names for kind in ("pdf", "png")}


def test_the_csv_files_hold_the_summarys_values_unrounded(finished):
    rows = json.loads((finished.results / "summary.json").read_text())["rows"]
    lines = table(finished.results / "summary.csv")
    assert [line["verdict"] for line in lines] == [row["verdict"] for row in rows]
    assert float(lines[1]["max_abs_error"]) == rows[1]["max_abs_error"] == pytest.approx(0.5, 1e-4)
    timed = table(finished.results / "bench.csv")[0]
    assert [float(timed[key]) for key in ("p50_low_ms", "p50_high_ms")] == rows[0]["latency_ms"][
        "ci95"
    ]
    counts = {line["op"]: line["count"] for line in table(finished.results / "ops.csv")}
    assert (counts["Gemm"], counts["Tanh"]) == ("2", "1")


def test_a_pipelines_time_is_marked_as_an_estimate_or_unavailable(finished):
    good, off = table(finished.results / "tables" / "pipelines.csv")
    p50 = float(table(finished.results / "bench.csv")[0]["p50_ms"])
    assert (good["figure"], float(good["total_ms"])) == ("estimate for 20 steps", 20 * p50)
    assert (off["figure"], off["total_ms"]) == ("unavailable", "")
    for name in ("summary.md", "summary.tex", "report.html"):
        assert "estimate for 20 steps" in (finished.results / name).read_text()


def test_a_metric_that_is_not_finite_is_left_unknown(finished):
    rows = json.loads((finished.results / "summary.json").read_text())["rows"]
    assert [row["metrics"] for row in rows[2:4]] == [{"close": 1.0}, {"close": 0.0}]


def test_the_methods_say_what_was_run(finished):
    import onnxruntime

    text = (finished.results / "tables" / "methods.md").read_text()
    for expected in ("nets.py:build", "5 cases", "atol 0.005", onnxruntime.__version__, "2 fresh"):
        assert expected in text
    assert "emulated" not in text
    assert "exported with" not in text  # both files were made elsewhere


def test_the_same_records_give_the_same_bytes_anywhere(moved, tmp_path):
    (moved.results / ".store" / "figures").rename(tmp_path / "cache set aside")
    (tmp_path / "matplotlibrc").write_text("font.size: 30\nsavefig.facecolor: red\n")
    other = {"PYTHONHASHSEED": "7", "TZ": "Asia/Tokyo", "MATPLOTLIBRC": str(tmp_path)}
    assert rebuild(moved.results, tmp_path / "again", **other) == "['matplotlib']"
    for name in ("manifest.json", *files.read(moved.results / "manifest.json", Manifest).files):
        assert (tmp_path / "again" / name).read_bytes() == (moved.results / name).read_bytes(), name


def test_a_changed_tolerance_draws_no_figure(moved, tmp_path):
    cache = moved.results / ".store" / "figures"
    before = set(cache.iterdir())
    reconfigure(moved, lambda config: config["models"]["net"].update(gates={"atol": 0.004}))
    assert moved.compute().names("parity") == {"net/good/onnxruntime", "net/off/onnxruntime"}
    assert set(cache.iterdir()) == before
    assert rebuild(moved.results, tmp_path / "again") == "[]"


def test_no_token_or_path_reaches_a_record_or_a_report(finished):
    manifest = files.read(finished.results / "manifest.json", Manifest)
    records = (
        path for folder in manifest.steps for path in (finished.results / folder).glob("*.json")
    )
    for path in (*records, *(finished.results / name for name in manifest.files)):
        for private in (TOKEN, f"{Path.home()}/", str(finished.folder.parent)):
            assert private.encode() not in path.read_bytes(), path
    assert "~/keys hf_…" in (finished.results / "summary.json").read_text()


def test_a_row_that_breaks_while_it_is_timed_is_an_error(moved):
    (samples,) = moved.results.glob("net/timings/*/samples.json")
    edit_json(samples, lambda s: s["rows"]["good/onnxruntime"].update(error="It hung."))
    summary = report_of(moved.results).summary
    good = summary.rows[0]
    assert (good.verdict, good.reasons, good.latency_ms) == ("error", ("It hung.",), None)
    assert not summary.passed


def test_a_broken_benchmark_is_an_error_and_a_broken_diagnosis_a_warning(moved):
    for pattern in ("net/timings/*/step.json", "net/diagnoses/*/off/*/step.json"):
        edit_json(next(moved.results.glob(pattern)), lambda s: s.update(files={}, error="Killed."))
    good, off = report_of(moved.results).summary.rows[:2]
    assert (good.verdict, good.reasons) == ("error", ("Killed.",))
    assert (off.verdict, off.culprit) == ("fail", None)
    assert "The fault could not be located. Killed." in off.warnings


def test_an_emulated_row_has_no_latency_and_is_marked_wherever_it_appears(moved):
    for pattern in ("net/runs/*/good/*/run.json", "net/rows/*/good/*/parity.json"):
        edit_json(next(moved.results.glob(pattern)), lambda r: r.update(execution="emulated"))
    report = report_of(moved.results)
    assert report.summary.rows[0].latency_ms is None
    for name, content in render(report, {}).items():
        if name.endswith((".md", ".csv", ".tex")):
            lines = content.decode().splitlines()
            cells = [
                line for line in lines if any(f"good{gap}" in line for gap in (" & ", ",", "  "))
            ]
            assert all("emulated" in line for line in cells), name


def test_history_grows_only_when_the_summary_changes(moved):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org", "-C", moved.folder]
    for words in (["init", "-q"], ["commit", "-q", "--allow-empty", "-m", "Start"]):
        subprocess.run([*git, *words], check=True, timeout=30)
    commit = subprocess.check_output([*git, "rev-parse", "--short", "HEAD"], text=True).strip()
    summary = moved.results / "summary.json"
    first = summary.read_bytes()
    for content in (first, first, b"{}", first):
        summary.write_bytes(content)
        history.keep(moved.results, moved.folder)
    kept = history.kept(moved.results)
    assert [path.read_bytes() for path in kept] == [first, b"{}", first]
    assert all(path.name.endswith(f"Z-{commit}.json") for path in kept)


def test_snakemakes_own_report_holds_the_page_tables_and_figures(moved):
    import zipfile

    outcome = moved.snakemake("--report", "all.zip", timeout=200)
    assert (outcome.status, outcome.computed) == (0, []), outcome.output
    names = {Path(name).name for name in zipfile.ZipFile(moved.folder / "all.zip").namelist()}
    assert {"summary.md", "parity.csv", "latency.png"} < names


@pytest.mark.parametrize(
    ("page", "record"),
    [
        ("results.md", Summary),
        ("results.md", Row),
        ("results.md", Recommendation),
        ("evidence.md", Manifest),
        ("evidence.md", ManifestRow),
    ],
)
def test_every_public_field_is_documented(page, record):
    text = (ROOT / "docs" / page).read_text()
    assert [f.name for f in dataclasses.fields(record) if f"`{f.name}`" not in text] == []
