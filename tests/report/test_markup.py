import csv
import io
import re
import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from exportproof.report import wording
from exportproof.report.markup import (
    Column,
    Line,
    Table,
    csv_table,
    latex_table,
    latex_text,
    markdown_table,
    markdown_text,
)

needs_latex = pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs TeX and poppler"
)
TEXTS = ["<script>alert(1)</script>", "=1+1", "a|b", "50% & \\x_1", "[1] *a* `b` $c$ ~d~ ^e --f"]


def table_of(*texts):
    columns = [Column("case", "Case"), Column("error", "Error", wording.number)]
    lines = [Line("net", "here", [text, -0.5]) for text in texts]
    return Table("cases", "Cases", "A caption.", columns, lines)


def pdf_text(document):
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape"]
    done = subprocess.run(
        [*command, document.name], cwd=document.parent, capture_output=True, timeout=120
    )
    assert done.returncode == 0, done.stdout.decode(errors="replace")[-2000:]
    assert b"Overfull" not in done.stdout
    command = ["pdftotext", "-layout", document.with_suffix(".pdf"), "-"]
    return subprocess.run(command, capture_output=True, text=True, timeout=60).stdout


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1+2", "@SUM(A1)", "\t=1", " \r=1"])
def test_a_spreadsheet_runs_no_cell_and_numbers_keep_their_sign(text):
    (line,) = csv.DictReader(io.StringIO(csv_table(table_of(text))))
    assert (line["case"], line["error"]) == (f"'{text.strip()}", "-0.5")


@settings(max_examples=60, deadline=None)
@given(st.text())
def test_any_text_stays_in_its_markdown_cell(text):
    line = markdown_table(table_of(text)).splitlines()[2]
    bare = re.sub(r"\\.", "", line)
    assert bare.count("|") == 4
    assert not set(bare) & set("<>[]*`&")
    assert re.sub(r"\\(.)", r"\1", markdown_text(text)) == wording.plain(text)


def test_underscores_are_escaped_only_where_they_would_be_emphasis():
    assert markdown_text("keep_fp32 _a_ __b__") == r"keep_fp32 \_a\_ \_\_b\_\_"


@needs_latex
def test_any_text_comes_out_of_pdflatex_as_it_went_in(tmp_path):
    every = [chr(code) for code in (*range(0x250), 0x202E, 0x65E5, 0x1F600)]
    rows = ["".join(every[start : start + 4]) for start in range(0, len(every), 4)]
    body = latex_table(table_of(*TEXTS, "日本 😀")) + "\n\n".join(map(latex_text, rows))
    assert body.isascii()
    document = tmp_path / "table.tex"
    start = "\\documentclass{article}\\usepackage{booktabs}\\begin{document}\\raggedright\n"
    document.write_text(f"{start}{body}\n\\end{{document}}")
    text = pdf_text(document)
    for expected in (*TEXTS[:3], "50% & \\x", "[1] *a*", "--f", "[U+65E5][U+672C] [U+1F600]"):
        assert expected in text


@needs_latex
def test_a_runs_document_and_tables_compile(moved):
    text = pdf_text(moved.results / "summary.tex")
    for expected in ("Passed", "Latency", "<script>alert(1)<", "=1+1", "a|b", "50% & \\x"):
        assert expected in text
    inputs = [f"\\input{{tables/{p.stem}}}\n" for p in (moved.results / "tables").glob("*.tex")]
    assert len(inputs) >= 7
    start = "\\documentclass{article}\\usepackage{booktabs}\\hfuzz=999pt\\begin{document}\n"
    (moved.results / "paper.tex").write_text(start + "\n".join(inputs) + "\\end{document}")
    assert "onnxruntime" in pdf_text(moved.results / "paper.tex")


@pytest.mark.parametrize(
    ("value", "text"),
    [(0.0, "0"), (2.1e-6, "2.1e-06"), (0.00225, "0.00225"), (3.2, "3.20"), (18625.4, "18,625")],
)
def test_numbers_have_three_digits(value, text):
    assert wording.number(value) == text


def test_a_shortfall_is_never_rounded_up_to_one():
    assert wording.share(0.999999) == "0.9999"
