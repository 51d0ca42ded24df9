import re
import subprocess
import sys

import pytest

from exportproof.cache.code import CodeDigests
from exportproof.cache.digests import Digests
from exportproof.cache.versions import version
from exportproof.locations import PACKAGE
from tests.project import ROOT
from tests.workflow import tiny


class Spy(Digests):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def file(self, path):
        self.seen.add(path.relative_to(PACKAGE).as_posix())
        return super().file(path)


def code_of(project, step_id):
    project.configure({"m": {"source": "a/b"}})
    (step,) = (step for step in project.plan().steps if step.id == step_id)
    spy = Spy()
    CodeDigests(spy).of(step.code)
    return spy.seen


@pytest.mark.parametrize("step_id", ["export/m/onnx", "export/m/coreml-fp16", "fixture/m/onnx"])
def test_no_backend_or_executor_is_in_the_key_of_what_is_portable(project, step_id):
    runtimes = r"executors/|backends/(onnxruntime|mlx|coreml|torch|python)"
    assert [name for name in code_of(project, step_id) if re.match(runtimes, name)] == []


def test_a_backends_key_covers_its_executor_and_no_other(project):
    code = code_of(project, "qualify/m/onnx/mlx")
    assert {"backends/mlx.py", "backends/worker.py", "executors/onnx_mlx/__init__.py"} <= code
    assert not any(name.startswith("executors/mil") for name in code)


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
        "import sys, pathlib, exportproof.workflow as w\n"
        "from exportproof.config.loading import read_config\n"
        "file = pathlib.Path(sys.argv[1])\n"
        "plan = w.load_plan(read_config(file), [file], file.parent / 'results')\n"
        "w.stale_steps(plan, w.Store(plan.results))\n"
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
