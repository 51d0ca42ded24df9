"""A new format and a new runtime are their own modules and one registry entry each."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.project import ROOT
from tests.workflow import tiny

ENTRIES = {
    "FORMATS": """
    "toy": FormatEntry(
        "formats.toy", suffixes=(".toy",), precisions=("fp32", "bf16"), runtime="toy-replay"
    )""",
    "RUNTIMES": """
    "toy-replay": RuntimeEntry(
        "backends.toy",
        ("torch",),
        formats=("toy",),
        imports=("torch",),
        options={"arithmetic": Option(("float32", "float64"), "float32")},
    )""",
}
CONTRACTS = ("tests/formats/test_contract.py", "tests/backends/test_contract.py")


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    root = tmp_path_factory.mktemp("clone")
    for name in ("scripts", "rules", "profiles", "envs", "config", "tests"):
        shutil.copytree(ROOT / name, root / name)
    for name in ("Snakefile", "pyproject.toml"):
        shutil.copy(ROOT / name, root)
    package = root / "scripts" / "exportproof"
    shutil.copytree(Path(__file__).with_name("toy"), package, dirs_exist_ok=True)
    text = (package / "registry.py").read_text()
    for table, entry in ENTRIES.items():
        opening = f"\n{table} = {{"
        assert text.count(opening) == 1
        text = text.replace(opening, f"{opening}{entry},")
    (package / "registry.py").write_text(text)
    return root


def test_the_contract_tests_find_the_toys_unasked_and_pass_them(clone, tmp_path):
    report = tmp_path / "junit.xml"
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *CONTRACTS, "-k", "toy", "--junitxml", report],
        cwd=clone,
        env=os.environ | {"PYTHONPATH": str(clone / "scripts"), "PYTEST_ADDOPTS": ""},
        capture_output=True,
        text=True,
        timeout=500,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    cases = list(ElementTree.parse(report).iter("testcase"))
    assert [case.get("name") for case in cases if case.find("skipped") is not None] == []
    assert {case.get("name") for case in cases} >= {
        "test_every_precision_gives_the_sources_answers_at_other_sizes[toy-fp32]",
        "test_every_precision_gives_the_sources_answers_at_other_sizes[toy-bf16]",
        "test_another_process_writes_the_same_bytes_in_another_folder[toy]",
        "test_something_that_is_no_model_is_refused_by_name[text-.toy]",
        "test_a_runtime_passes_a_sound_port_says_where_it_ran_and_is_timed_if_native[toy-replay]",
        "test_a_worker_imports_no_other_runtime[toy-replay]",
    }


def test_the_toys_file_is_a_target_and_passes_on_a_backend_with_the_toys_option(clone, project):
    tiny.write_project(project).configure(
        {"net": {**tiny.SOURCE, "artifacts": {"small": {"format": "toy"}}}},
        backends=[{"name": "wide", "runtime": "toy-replay", "arithmetic": "float64"}],
    )
    target = "results/net/artifacts/small/model.toy"
    shipped = project.snakemake(target, root=clone)
    assert (shipped.status, shipped.kinds) == (0, {"checkpoint", "export"}), shipped.output
    assert "torch.Tensor.tanh" in (project.folder / target).read_text()

    outcome = project.snakemake(root=clone)
    assert (outcome.status, outcome.verdicts) == (0, {"net/small/wide": "pass"}), outcome.output
    assert not outcome.names("export")
    assert outcome.row("net/small/wide")["placement"]["details"] == {"types": "torch.float64"}
    assert "wide" in (project.results / "summary.md").read_text()
