import subprocess
import sys
from pathlib import Path

from exportproof.records.artifacts import Repair
from exportproof.records.fixtures import Skipped
from exportproof.records.verdicts import NOT_CHECKED
from exportproof.report.terminal import terminal_report
from tests.project import ROOT
from tests.report.examples import row, summary, timing


def shown(*rows, **more):
    return terminal_report(summary(*rows, **more), Path("results"))


def test_every_kind_of_row_is_visible_with_what_explains_it():
    repair = Repair(True, (), "keep_fp32: [{op: softmax}]", 0.93, 1.1, 7, 5, 6)
    text = shown(
        row(timings=(timing(12.34),), cuts={"long": "cut from 300 to 128 tokens"}),
        row("small", "coreml", "unavailable", reasons=("It needs macOS.",)),
        row("small", "emulator", "fail", execution="emulated", diagnosis="It starts in head."),
        row("mixed", "emulator", execution="emulated", repair=repair),
        row("broken", "mlx", "error", skipped=(Skipped("wide", "case", "it does not fit"),)),
        passed=False,
        reasons=("net / small / emulator fails.",),
    )
    for expected in (
        "12.3",
        "long (cut from 300 to 128 tokens)",
        "It needs macOS.",
        "fail (emulated)",
        "      The reason.\n      It starts in head.",
        "93% of the multiply-adds",
        "      keep_fp32: [{op: softmax}]",
        "Skipped: wide (it does not fit)",
        "FAILED: 2 pass (1 emulated), 1 fail (1 emulated), 1 error, 1 unavailable.",
        "net / small / emulator fails.",
        "Report: results/report.html",
    ):
        assert expected in text


def test_a_cause_that_breaks_every_artifact_is_said_once():
    text = shown(*(row(name, "mlx", "error", reasons=("It needs timm.",)) for name in "abc"))
    assert (text.count("It needs timm."), text.count("As for a / mlx.")) == (1, 2)


def test_long_names_and_reasons_fit_a_hundred_columns():
    wide = {"execution": "emulated", "required": False, "size_bytes": 1_230_000_000}
    text = shown(
        row("a" * 60, "b" * 60, "fail", reasons=("word " * 300, "x" * 300) * 9, **wide),
        row(timings=(timing(123456.0),), warnings=("careful " * 99,)),
    )
    assert max(map(len, text.splitlines())) <= 100
    assert len(text.splitlines()) < 25


def test_a_case_name_cannot_steer_the_terminal():
    assert "\x1b" not in shown(row(verdict="fail", reasons=("case \x1b[2J\x1b[32mPASSED",)))


def test_the_last_step_imports_nothing_heavy():
    code = "import sys, exportproof.workflow.gate; print({'numpy', 'jinja2'} & set(sys.modules))"
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT / "scripts", capture_output=True, timeout=60
    )
    assert done.stdout == b"set()\n"


def test_an_output_that_was_not_checked_is_said_with_the_verdict():
    notes = ("Its graph is a.onnx.", f'The port does not give "pooled", {NOT_CHECKED}.')
    text = terminal_report(summary(row(notes=notes)), None)
    assert notes[1] in text and notes[0] not in text


def test_a_narrow_terminal_loses_no_figure_and_no_word():
    reason = " ".join(f"word{n}" for n in range(40))
    rows = summary(row("a", "mlx", "fail", reasons=(reason,), timings=(timing(12.34),)))
    narrow = terminal_report(rows, None, columns=40)
    assert max(map(len, narrow.splitlines())) <= 40
    assert "p50 ms: 12.3" in " ".join(narrow.split()) and reason in " ".join(narrow.split())
