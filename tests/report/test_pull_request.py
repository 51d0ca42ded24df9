import pytest
from markdown_it import MarkdownIt

from exportproof.records.verdicts import Quality
from exportproof.report.pull_request import add_to_step_summary, pull_request_summary
from tests.report.examples import row, summary, timing


def test_a_reason_that_rows_share_is_said_once_with_all_of_them():
    text = pull_request_summary(
        summary(
            row(
                timings=(timing(12.34),),
                quality=Quality("wer", 0.1, 0.12, 0.02, (-0.01, 0.05), 1, 3, 50, True),
            ),
            row("a", "mlx", "error", reasons=("It needs timm.",)),
            row("b", "mlx", "error", reasons=("It needs timm.", "So does this."), required=False),
            row("c", "coreml", "unavailable", reasons=("It needs macOS.",)),
            row("d", "coreml", "unavailable", reasons=("It needs macOS.",)),
            passed=False,
            reasons=("net / a / mlx has an error.", "No port ran, so nothing was shown."),
        )
    )
    assert text.startswith("### exportproof failed: 1 pass, 2 error (1 not required), 2 unavail")
    assert "| WER 0.1200 | +0.0200 (-0.0100 to +0.0500) |" in text and "lower is better" in text
    assert text.splitlines()[-4:] == [
        "- No port ran, so nothing was shown.",
        "- **a/mlx; b/mlx**: It needs timm.",
        "- **b/mlx**: So does this.",
        "- Unavailable: coreml: It needs macOS.",
    ]


def test_five_rows_with_much_to_say_take_25_lines_and_each_keeps_its_kinds_of_reason():
    def failing(name):
        alike = [f"case {name}{n}: is off by 0.{n}." for n in range(8)]
        said = {
            "warnings": (f"Mind {name}.",),
            "diagnosis": f"It starts\nin {name}.",
            "seeded": True,
        }
        return row(name, verdict="fail", reasons=(*alike, f"probe {name}: has a NaN."), **said)

    text = pull_request_summary(summary(*map(failing, "abcde"), passed=False))
    assert len(text.splitlines()) <= 25
    assert (text.count("is off by"), text.count("has a NaN"), text.count("Seeded:")) == (5, 5, 1)
    assert text.endswith("More are in the report.\n")


@pytest.mark.parametrize(
    "words",
    ["<img src=x> a|b `c` *d* _e_ $f$ &amp;", "[a](b) ![c](d)\n# e", "https://a.test www.b.test"],
)
def test_users_text_stays_text(words):
    found = Quality(words, 1, 1, 0, (-0.1, 0.1), 0, 0, 9)
    text = pull_request_summary(summary(row(verdict="fail", reasons=(words,), quality=found)))
    *_, item = (t for t in MarkdownIt().enable("table").parse(text) if t.type == "inline")
    assert (item.children[-1].type, item.children[-1].content) == (
        "text",
        f": {' '.join(words.split())}",
    )
    assert len({line.replace(r"\|", "").count("|") for line in text.splitlines()[2:5]}) == 1
    assert "s://" not in text and "www." not in text


def test_nobody_is_notified():
    assert "@team" not in pull_request_summary(summary(row(warnings=("case @team",))))


def test_a_step_summary_that_cannot_be_written_is_only_mentioned(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path))
    add_to_step_summary(summary(row()))
    assert "was not written" in capsys.readouterr().err
