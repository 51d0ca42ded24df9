import dataclasses
import json

import numpy as np
import pytest

from exportproof.cache.digests import digest_of
from exportproof.evidence.archive import opened
from exportproof.evidence.case_errors import Measured, read_measured
from exportproof.evidence.comparing import Limits, Side, compare
from exportproof.judge.gates import DEFAULTS
from exportproof.records import files
from exportproof.records.verdicts import OutputResult
from exportproof.timing.statistics import latency
from tests.evidence.test_format_1 import FROZEN
from tests.report.examples import exportproof, row, summary, timing


def timed(p50, host="linux-one", **changes):
    return row(host=host, timings=(timing(p50, **changes),))


def found(old, new, **limits):
    sides = (Side(summary(*filter(None, [side]))) for side in (old, new))
    return [change.regression for change in compare(*sides, Limits(**limits))]


def gated(**limits):
    return row(gates=dataclasses.replace(DEFAULTS["fp32"], **limits))


def on_cases(**errors):
    """By the inputs' digest: an error, or one for each output. Cases are named by position."""
    cases = []
    for digest, error in errors.items():
        by_output = error if isinstance(error, dict) else {"y": error}
        outputs = tuple(OutputResult(name, value) for name, value in by_output.items())
        cases.append(Measured(f"case-{len(cases) + 1}", digest, outputs))
    return Side(summary(row()), {(row().name, row().host): cases})


def said(old, new):
    return [(change.text, change.regression) for change in compare(old, new, Limits())]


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
        (row(), row(required=False), [True]),
        (row(fidelity="exact"), row(fidelity="approximate"), [True]),
        (row(fidelity="approximate"), row(fidelity="exact"), [False]),
        (row(), row(fidelity="approximate"), [False]),
        (row(), row(fidelity="exact"), []),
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


def test_an_error_that_grew_is_found_on_the_shared_cases_when_one_is_added():
    assert said(on_cases(a=1e-6), on_cases(b=1e-6, a=2.9e-3)) == [
        ("gained 1 case", False),
        ("max error 1.0e-06 → 0.00290 on 1 shared case", True),
    ]


def test_a_harder_case_that_is_added_is_no_regression():
    assert said(on_cases(a=1e-6), on_cases(a=1e-6, b=3e-3)) == [("gained 1 case", False)]


def test_a_lost_case_is_a_regression_and_hides_no_error():
    lost, grown = said(on_cases(a=3e-3, b=1e-6), on_cases(b=1e-3))
    assert lost == ("lost 1 of its 2 cases, removed or given other inputs: case-1", True)
    assert grown == ("max error 1.0e-06 → 0.00100 on 1 shared case", True)


def test_each_output_is_compared_and_none_may_be_left_out():
    old = on_cases(a={"large": 3e-3, "small": 1e-6})
    assert said(old, on_cases(a={"large": 3e-3, "small": 1e-3})) == [
        ('max error 1.0e-06 → 0.00100 in "small" on 1 shared case', True)
    ]
    assert said(old, on_cases(a={"large": 3e-3})) == [
        ('no longer compares the output "small"', True)
    ]


@pytest.mark.parametrize(
    ("error", "cases", "regressions"),
    [(1e-4, 3, [False]), (3e-3, 3, [False, True]), (1e-4, 1, [True])],
)
def test_summaries_of_other_cases_say_what_they_cannot_tell(error, cases, regressions):
    old = row(max_abs_error=1e-4, cases=2, cases_sha256="old")
    new = row(max_abs_error=error, cases=cases, cases_sha256="new")
    assert found(old, new) == regressions
    assert "does not say which are shared" in said(Side(summary(old)), Side(summary(new)))[0][0]


@pytest.mark.parametrize(
    ("strict", "loose"),
    [
        ({}, {"atol": 0.01}),
        ({}, {"atol": None, "rtol": None}),
        ({}, {"min_snr_db": 20}),
        ({"min_agreement": 1}, {}),
        ({"min_cosine": 0.9}, {}),
        ({"max_quantisation_error": 1}, {}),
        ({}, {"min_quantisation_snr_db": 6}),
        ({"exact": True}, {}),
    ],
)
def test_a_loosened_gate_is_a_regression_and_a_tightened_one_is_only_shown(strict, loose):
    assert found(gated(**strict), gated(**loose)) == [True]
    assert found(gated(**loose), gated(**strict)) == [False]


def test_a_tighter_gate_does_not_hide_a_looser_one():
    sides = (Side(summary(side)) for side in (gated(), gated(atol=1e-4, rtol=0.1)))
    assert said(*sides) == [("its gates were loosened: rtol 0.005 → 0.1", True)]


@pytest.mark.parametrize(
    ("new", "regressions"),
    [
        (timed(15.0), [True]),
        (timed(15.0, processes=2), [True]),
        (timed(12.0), [False]),
        (timed(9.0), [False]),
        (timed(10.3), []),
        (timed(20.0, host="linux-two"), []),
        (timed(20.0, threads=2), []),
        (timed(20.0, input_sha256="other"), []),
        (timed(20.0, processes=1), []),
    ],
)
def test_latency_counts_only_beyond_drift_on_one_host_and_input(new, regressions):
    assert found(timed(10.0), new) == regressions


def test_the_allowed_slowdown_can_be_set():
    assert found(timed(10.0), timed(15.0), slowdown=2) == [False]
    assert found(timed(10.0), timed(11.0), slowdown=1.05) == [True]


def drawn(random, rows, processes, disturbed, slowed=1.0):
    """A run in which the machine and each row drift, and some processes are disturbed."""
    machine, drawn_rows = random.lognormal(0, 0.05), []
    for index in range(rows):
        medians = machine * random.lognormal(0, 0.02) * random.lognormal(0, 0.02, processes)
        medians *= np.where(random.random(processes) < disturbed, random.uniform(1.4, 2), 1)
        medians *= slowed if index == 0 else 1
        timed = dataclasses.replace(timing(1).latency_ms, by_process=tuple(medians))
        timed = dataclasses.replace(timed, processes=processes)
        drawn_rows.append(row(f"a{index}", timings=(timing(1, latency_ms=timed),)))
    return Side(summary(*drawn_rows))


def alarms(rows, processes, disturbed, slowed=1.0):
    """In how many of 100 comparisons there is a regression."""
    random, runs = np.random.default_rng(0), (rows, processes, disturbed)
    pairs = ((drawn(random, *runs), drawn(random, *runs, slowed)) for _ in range(100))
    return sum(any(regression for _, regression in said(*pair)) for pair in pairs)


@pytest.mark.parametrize(
    ("rows", "processes", "disturbed"), [(15, 2, 0), (1, 3, 0.25), (15, 3, 0.25), (15, 8, 0.5)]
)
def test_an_unchanged_project_is_called_slower_in_at_most_1_of_20(rows, processes, disturbed):
    assert alarms(rows, processes, disturbed) <= 5


@pytest.mark.parametrize(
    ("processes", "disturbed", "slowed"), [(2, 0, 1.5), (8, 0.25, 1.5), (5, 0.25, 2)]
)
def test_a_real_slowdown_among_many_rows_is_called(processes, disturbed, slowed):
    assert alarms(15, processes, disturbed, slowed) >= 85


def test_rows_that_all_got_slower_do_not_excuse_each_other():
    old, new = (
        Side(summary(*(row(name, timings=(timing(p50),)) for name in "abc"))) for p50 in (10, 15)
    )
    assert [regression for _, regression in said(old, new)] == [True] * 3


def test_a_slowdown_that_the_noise_could_make_is_shown_with_its_doubt():
    def side(*by_row):
        latencies = (latency([[median] for median in medians]) for medians in by_row)
        rows = (row(f"a{n}", timings=(timing(1, latency_ms=t),)) for n, t in enumerate(latencies))
        return Side(summary(*rows))

    ((text, regression),) = said(side([10, 17, 18], [5, 9, 9]), side([16, 17, 18], [5, 5, 9]))
    assert "1.60 times as long, but the runs are too noisy" in text and not regression


def test_released_results_are_compared_case_by_case(tmp_path, capsys):
    """The old summary is cut back to its first case, whose error then grows."""
    with opened(FROZEN) as results:
        content = json.loads((results / "summary.json").read_text())
        first = content["rows"][0]
        cases = read_measured(results)["sentiment / onnx / onnxruntime", first["host"]]
        assert digest_of([case.sha256 for case in cases]) == first["cases_sha256"]
        first |= {"cases": 1, "cases_sha256": digest_of([cases[0].sha256])}
        files.write(tmp_path / "old.json", content)
        status, text = exportproof(capsys, "compare", tmp_path / "old.json", results)
        assert status == 0 and f"gained {len(cases) - 1} case" in text

        parity = json.loads((results / first["record"]).read_text())
        parity["samples"][0]["outputs"][0]["max_abs_error"] = 0.004
        del parity["samples"][1]
        files.write(results / first["record"], parity)
        status, text = exportproof(capsys, "compare", FROZEN, results)
        assert status == 1 and f"given other inputs: {cases[1].name}" in text
        assert f"→ 0.00400 on {len(cases) - 1} shared case" in text
        status, text = exportproof(capsys, "compare", tmp_path / "old.json", results)
        assert status == 1 and "→ 0.00400 on 1 shared case" in text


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
