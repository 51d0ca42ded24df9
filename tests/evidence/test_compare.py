import pytest

from exportproof.evidence.comparing import Limits, compare
from exportproof.records import files
from tests.report.examples import exportproof, row, summary, timing


def timed(p50, host="linux-one", **changes):
    return row(host=host, timings=(timing(p50, **changes),))


def found(old, new, **limits):
    sides = (summary(*filter(None, [side])) for side in (old, new))
    return [change.regression for change in compare(*sides, Limits(**limits))]


@pytest.mark.parametrize(
    ("old", "new", "regressions"),
    [
        (row(), row(), []),
        (row(), row(verdict="fail"), [True]),
        (row(), row(verdict="error"), [True]),
        (row(), row(verdict="unavailable"), [True]),
        (row(), row(verdict="unchecked"), [True]),
        (row(), row(execution="emulated"), [True]),
        (row(), None, [True]),
        (row(verdict="fail"), row(), [False]),
        (row(verdict="fail"), None, [False]),
        (None, row(), [False]),
        (None, row(verdict="fail"), [True]),
        (None, row(verdict="fail", required=False), [False]),
        (row(), row(host="linux-two", verdict="fail"), [True]),
        (row(), row(host="macos-two"), [False, True]),
    ],
)
def test_a_verdict_that_says_less_for_a_port_is_a_regression(old, new, regressions):
    assert found(old, new) == regressions


@pytest.mark.parametrize(
    ("before", "after", "regressions"),
    [
        (1e-3, 3e-3, [True]),
        (0, 1e-3, [True]),
        (1e-3, 1.5e-3, []),
        (1e-7, 1e-5, []),
        (3e-3, 1e-3, [False]),
    ],
)
def test_an_error_that_grows_past_rounding_is_a_regression(before, after, regressions):
    assert found(row(max_abs_error=before), row(max_abs_error=after)) == regressions


def test_a_larger_error_on_other_cases_is_only_shown():
    assert found(row(max_abs_error=1e-4), row(max_abs_error=3e-3, cases_sha256="new")) == [False]


@pytest.mark.parametrize(
    ("new", "regressions"),
    [
        (timed(11.0), [True]),
        (timed(9.0), [False]),
        (timed(10.3), []),
        (timed(20.0, host="linux-two"), []),
        (timed(20.0, threads=2), []),
        (timed(20.0, input_sha256="other"), []),
        (timed(20.0, processes=1), []),
    ],
)
def test_latency_counts_only_beyond_its_interval_on_one_host_and_input(new, regressions):
    assert found(timed(10.0), new) == regressions


def test_a_slowdown_can_be_allowed():
    assert found(timed(10.0), timed(11.0), slowdown=1.2) == [False]


def test_the_command_takes_folders_bundles_and_summaries(finished, tmp_path, capsys):
    exportproof(capsys, "bundle", finished.results, "-o", tmp_path / "b.tar.gz")
    same = exportproof(capsys, "compare", tmp_path / "b.tar.gz", finished.folder)
    assert same == (0, "No regression in 5 rows.\n")
    files.write(tmp_path / "old.json", summary(row()))
    files.write(tmp_path / "new.json", summary(row(verdict="fail"), passed=False))
    status, said = exportproof(capsys, "compare", tmp_path / "old.json", tmp_path / "new.json")
    assert status == 1
    assert "REGRESSION net / onnx / onnxruntime: pass → fail (The reason.)" in said
    (tmp_path / "new.json").write_text("[]")
    assert exportproof(capsys, "compare", tmp_path / "old.json", tmp_path / "new.json")[0] == 2
