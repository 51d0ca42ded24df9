"""Snakemake's undocumented parts that we use. If an upgrade moves one, a test here names it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import snakemake

from exportproof.workflow import internals
from tests.project import ROOT

SNAKEFILE = f"""
import json, sys
sys.path.insert(0, {str(ROOT / "scripts")!r})
from exportproof.workflow.internals import Snakemake

adapter, answers = Snakemake(workflow), {{}}

def ask(name, question):
    try:
        answers[name] = question()
    except Exception as error:
        answers[name] = repr(error)

ask("config_files", lambda: [file.name for file in adapter.config_files])
ask("is_main_process", lambda: adapter.is_main_process)
ask("main_folder", lambda: adapter.main_folder.samefile("."))
ask("is_quiet", lambda: adapter.is_quiet)

def asked(_):
    for name in "only_describes runs_jobs is_local local_cores uses_threads in_conda".split():
        ask(name, lambda: getattr(adapter, name))
    ask("is_forced", lambda: [adapter.is_forced(f"{{n}}.txt") for n in ("rule", "file", "other")])
    ask("force", lambda: adapter.force(["other.txt"]))
    limit = lambda: workflow.scheduling_settings.max_jobs_per_timespan
    ask("drop_rate_limit", lambda: [limit() is None, adapter.drop_rate_limit(), limit() is None])
    ask("filter_terminal", lambda: adapter.filter_terminal(lambda r: "Job stats" not in str(r.msg)))
    open("answers.json", "w").write(json.dumps(answers))
    return ["rule.txt", "file.txt", "other.txt", "left.txt"]

rule all:
    input: asked

rule by_rule:
    output: "rule.txt"
    shell: "echo again > {{output}}"

rule by_name:
    output: "{{name,file|other|left}}.txt"
    shell: "echo again > {{output}}"
"""
ANSWERS = {
    "config_files": ["config.json"],
    "is_main_process": True,
    "main_folder": True,
    "is_quiet": True,
    "only_describes": False,
    "runs_jobs": True,
    "is_local": True,
    "local_cores": 3,
    "uses_threads": True,
    "in_conda": False,
    "is_forced": [True, True, False],
    "force": {"other": "again\n", "left": ""},
    "drop_rate_limit": [False, None, True],
    "filter_terminal": {"Job stats": False, "Provided cores": True},
}


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("internals")
    (folder / "Snakefile").write_text(SNAKEFILE)
    (folder / "config.json").write_text("{}")
    for name in ("rule", "file", "other", "left"):
        (folder / f"{name}.txt").touch()
    flags = ["--cores", "3", "--configfile", "config.json", "--forcerun", "by_rule", "file.txt"]
    flags += ["--quiet", "rules", "--force-use-threads"]
    command = [sys.executable, "-m", "snakemake", "all", *flags]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)
    found = json.loads((folder / "answers.json").read_text())
    effects = {
        "force": {name: (folder / f"{name}.txt").read_text() for name in ANSWERS["force"]},
        "filter_terminal": {text: text in done.stderr for text in ANSWERS["filter_terminal"]},
    }
    return found | {name: found[name] or effect for name, effect in effects.items()}


@pytest.mark.parametrize("name", [name for name in vars(internals.Snakemake) if name[0] != "_"])
def test_snakemake_still_has(answers, name):
    assert answers[name] == ANSWERS[name]


@pytest.mark.parametrize(
    ("name", "message", "source"),
    [
        ("CHATTER", "Select jobs to execute...", "Select jobs to execute"),
        ("CHATTER", "Shutting down, this might take", "Shutting down, this might take"),
        ("STOPPING", "Will exit after finishing", "Will exit after finishing"),
        ("STOPPING", "Terminating processes on user request", "Terminating processes on user"),
        ("NO_OUTPUT", "MissingOutputException in rule ship_file", "class MissingOutputException"),
    ],
)
def test_snakemake_still_says(name, message, source):
    assert getattr(internals, name).match(message)
    assert any(source in file.read_text() for file in Path(snakemake.__file__).parent.rglob("*.py"))
