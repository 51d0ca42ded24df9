"""The README's commands run, and the manual's links lead somewhere."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.project import ROOT
from tests.tasks import tiny

PATTERNS = ("*.md", "docs/**/*.md", "config/**/*.md", "results/README.md")
PAGES = [page for pattern in PATTERNS for page in sorted(ROOT.glob(pattern))]


def commands(start):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    lines = (shlex.split(line, comments=True) for block in blocks for line in block.splitlines())
    found = [words for words in lines if words[: len(start)] == start]
    assert found
    return found


def call(words, folder):
    env = {**os.environ, "PYTHONPATH": str(ROOT / "scripts")}
    module = "exportproof.cli" if words[0] == "exportproof" else words[0]
    command = [sys.executable, "-m", module, *words[1:]]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=550)
    assert done.returncode == 0, f"{words}\n{done.stdout}\n{done.stderr}"
    return done.stdout + done.stderr


def test_the_three_lines_check_a_module_in_memory(tmp_path, monkeypatch):
    import torch

    (lines,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    assert "assert exportproof.check(" in lines
    monkeypatch.chdir(tmp_path)
    model = torch.nn.Sequential(torch.nn.Linear(8, 4), torch.nn.Tanh()).eval()
    exec(lines, {"torch": torch, "model": model, "inputs": (torch.randn(3, 8),)})


def test_the_first_command_plans_the_default_run(tmp_path):
    (words,) = commands(["./envs/run", "snakemake"])
    assert "benchmark" in call([*words[1:], "--dry-run", "--directory", tmp_path], ROOT)


def test_a_newcomers_commands_take_a_checkpoint_to_verified_evidence(tmp_path):
    tiny.distilbert(tmp_path / "my-checkpoint")
    check, *others = commands(["exportproof"])
    assert "PASSED" in "".join(call(words, tmp_path) for words in others)
    shutil.copy(tmp_path / "results/my-checkpoint/artifacts/onnx-dynamic/model.onnx", tmp_path)
    (tmp_path / "reviews.csv").write_text("text\nA fine film\nA dull one\n")
    assert "PASSED: 2 pass" in call(check, tmp_path)
    assert (tmp_path / "results" / "report.html").is_file()
    assert (tmp_path / "evidence.tar.gz").is_file()


def anchors(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_to_a_file_and_a_heading(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text()):
        file, _, anchor = link.partition("#")
        target = page.parent / Path(file) if file else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_every_page_that_the_code_or_an_example_names_exists():
    files = [*ROOT.glob("scripts/**/*.py"), *ROOT.glob("config/**/*.yaml")]
    named = {page for file in files for page in re.findall(r"docs/[\w/-]+\.md", file.read_text())}
    assert named and [page for page in named if not (ROOT / page).is_file()] == []
