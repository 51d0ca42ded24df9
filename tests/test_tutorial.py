"""The tutorial is followed block by block, and what it quotes is what its commands print."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import transformers

from tests.project import ROOT
from tests.tasks import tiny

PAGE = (ROOT / "docs/tutorial.md").read_text()
BLOCK = re.compile(r"(?:Save this as `(\S+)`:\n\n)?```(\w+)\n(.*?)```", re.DOTALL)
# What differs between machines and models: figures and nodes' numbers, but no count of rows.
FIGURE = re.compile(
    r"var_\d+|(?<![\w.])\d[\d,]*(\.\d+)?(e-\d+)?"
    r"(?![\d.,]* (pass|fail|unavailable|emulated|not required|rows))( [kM]?B\b)?"
)


def plain(text):
    masked = FIGURE.sub("#", " ".join(text.split()))
    return masked.replace(r"#$\times$ (#--#)", "no difference")  # as noise can hide a speed-up


def assert_quotes(quote, output):
    rest = plain(output)
    for part in quote.split("…"):
        start = rest.find(plain(part))
        assert start >= 0, f"{part}\nis not in\n{output}"
        rest = rest[start + len(plain(part)) :]


def shell(script, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = {**os.environ, "PATH": path, "PYTHONPATH": str(ROOT / "scripts")}
    return subprocess.run(
        ["bash", "-e", "-c", script],
        cwd=folder,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=550,
    )


def follow(page, project, before_a_run=lambda: None):
    """Returns all that was printed."""
    install, *blocks = BLOCK.findall(page)
    assert install[2].startswith("./envs/run ")  # which makes the environment that we are in
    printed = []
    for name, language, text in blocks:
        if name:
            project.write(name, text)
        elif language == "text":
            assert_quotes(text, printed[-1])
        elif not text.startswith("pdflatex") or shutil.which("pdflatex"):
            assert language == "sh"
            if text.startswith("exportproof run"):
                before_a_run()
            done = shell(text, project.folder)
            assert done.returncode == int("FAILED:" in done.stdout), f"{text}\n{done.stdout}"
            printed.append(done.stdout)
    assert (project.folder / "summary.pdf").exists() or not shutil.which("pdflatex")
    assert "p50 (ms)" in (project.results / "summary.tex").read_text()
    return "".join(printed)


def t5_with_large_values():
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_heads": 2, "num_layers": 1}
    config = transformers.T5Config(vocab_size=len(tiny.WORD_PIECES), **sizes)
    model = transformers.T5EncoderModel(config)
    attention = model.encoder.block[0].layer[0].SelfAttention
    for layer in (model.shared, attention.o):
        layer.weight.data *= 300
    return model


def without_the_torch_row(page):
    """Its processes would spend a third of the test's time on importing transformers."""
    page = re.sub(r"(?m)^ *checkpoint .*\n|(?<=backends: \[)torch, ", "", page)
    page = re.sub(r"\d(?= pass| rows)", lambda count: str(int(count[0]) - 1), page)
    return re.sub(r"r(?=@)|& [^&\n]+(?=\\\\)", "", page)  # the last column, of speed-ups


def test_the_tutorial_holds_for_a_tiny_t5_with_the_same_fault(project):
    tiny.save(project.folder / "google-t5/t5-small", t5_with_large_values, tiny.word_pieces())
    page = re.sub(r" +revision: \w+\n", "", PAGE)  # the source is now that folder
    page = without_the_torch_row(page.replace("threads: 1", "threads: 1, rounds: 1, runs: 3"))
    # Steps that fork from here are spared their imports, and the command finds them in the store.
    follow(page, project, before_a_run=project.update)


@pytest.mark.real_model
@pytest.mark.timeout(1500)
def test_the_tutorial_holds_as_it_is_written(project):
    printed = " ".join(follow(PAGE, project).split())
    for figure in ("627,264", "70.8 MB", "leaves 100%", "at 1.00 times", "passes 6 of 6"):
        assert figure in PAGE
        assert figure in printed
