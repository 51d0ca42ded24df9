import re
import subprocess
import sys

import pytest

from exportproof.cache.code import CodeDigests
from exportproof.cache.digests import Digests
from exportproof.cache.versions import version
from exportproof.engine.keys import code_of, with_inferred_task
from exportproof.locations import PACKAGE
from exportproof.records.provenance import Provenance
from exportproof.registry import FORMATS, RUNTIMES, TASKS
from tests.project import ROOT
from tests.workflow import tiny


class Spy(Digests):
    """Notes the files that it is asked about. All spies share a memo, which spares parsing."""

    memo = Digests()

    def __init__(self):
        super().__init__()
        self.seen, self.remembered = set(), self.memo.remembered

    def file(self, path):
        self.seen.add(path.relative_to(PACKAGE).as_posix())
        return super().file(path)


def covered(project, step_id, **model):
    project.configure({"m": {"source": "a/b", **model}})
    (step,) = (step for step in project.plan().steps if step.id == step_id)
    return files_of(step)


def files_of(step):
    spy = Spy()
    CodeDigests(spy).of(code_of(step))
    return spy.seen


def module_files(entry):
    path = entry.module.replace(".", "/")
    return (f"{path}.py", f"{path}/")


@pytest.mark.parametrize("task", TASKS)
def test_a_key_covers_the_models_own_task_and_no_other(project, task):
    project.configure({"m": {"source": "a/b", "task": task}})
    for step in project.plan().steps:
        code = files_of(step)
        tasks = {name for name, entry in TASKS.items() if module_files(entry)[0] in code}
        is_graph = step.kind == "qualify" and "/checkpoint/" not in step.id
        assert tasks == (set() if is_graph or step.kind == "checkpoint" else {task}), step.id
        assert "registry.py" not in code


def test_an_inferred_task_is_covered_once_the_checkpoint_names_it(project):
    project.configure({"m": {"source": "a/b"}})
    (step,) = (step for step in project.plan().steps if step.id == "export/m/onnx")
    checkpoint = Provenance("checkpoint", "", "", {}, {}, {}, facets={"task": "ctc"})
    known = with_inferred_task(step, dict.fromkeys(step.inputs, checkpoint))
    assert files_of(known) - files_of(step) >= {"tasks/ctc.py"}
    assert "jiwer" in known.packages and repr(TASKS["ctc"]) in known.entries


@pytest.mark.parametrize(
    ("step_id", "own"),
    [
        ("export/m/onnx", ["formats.onnx"]),
        ("export/m/coreml-fp16", ["formats.coreml"]),
        ("fixture/m/onnx", []),
        ("qualify/m/onnx/mlx", ["formats.onnx", "backends.mlx"]),
        ("qualify/m/checkpoint/torch", ["backends.torch"]),
        ("diagnose/m/onnx/onnxruntime", ["formats.onnx", "backends.onnxruntime"]),
    ],
)
def test_a_key_covers_its_own_format_and_runtime_and_no_other(project, step_id, own):
    code, entries = covered(project, step_id), (*FORMATS.values(), *RUNTIMES.values())
    assert [e.module for e in entries if any(f.startswith(module_files(e)) for f in code)] == own
    assert any(name.startswith("executors/onnx_mlx") for name in code) == ("backends.mlx" in own)


@pytest.mark.parametrize("task", TASKS)
def test_the_gates_are_in_the_key_of_no_step_that_runs_a_model(project, task):
    project.configure({"m": {"source": "a/b", "task": task}}, benchmark=True)
    kinds = {step.kind for step in project.plan().steps if "judge/gates.py" in files_of(step)}
    assert kinds == {"parity", "diagnose", "summary"}


def test_the_gates_are_in_the_key_of_a_search_for_a_recipe(project):
    mixed = {"format": "coreml", "precision": "fp16", "keep_fp32": "auto"}
    assert "judge/gates.py" in covered(project, "export/m/a", artifacts={"a": mixed})


def test_a_version_has_no_local_part():
    assert re.fullmatch(r"[\d.]+", version("torch"))
    assert version("no-such-package") is None


def test_a_memo_that_a_kill_cut_short_is_not_believed(tmp_path):
    memo = tmp_path / "memo"
    digests = Digests(memo)
    digests.remembered("name", lambda: "a-long-value")
    digests.save()
    assert Digests(memo).remembered("name", lambda: "again") == "a-long-value"
    memo.write_bytes(memo.read_bytes()[:10])
    assert Digests(memo).remembered("name", lambda: "again") == "again"


def test_planning_and_surveying_import_no_array_library(project):
    tiny.write_project(project).configure({"net": tiny.SOURCE})
    script = (
        "import sys, pathlib\nfrom exportproof.workflow import starting as s, study as w\n"
        "from exportproof.config.spelling import read_config\n"
        "file = pathlib.Path(sys.argv[1])\n"
        "plan = w.load_plan(read_config(file), [file], file.parent / 'results')\n"
        "s.stale_steps(plan, s.Store(plan.results))\n"
        "print(sorted({'numpy', 'torch', 'onnx', 'huggingface_hub'} & set(sys.modules)))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, project.config],
        cwd=ROOT / "scripts",
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert done.stdout.strip() == "[]", done.stderr
