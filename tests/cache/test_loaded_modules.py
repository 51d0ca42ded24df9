"""A step's key covers every module of ours that it and its workers really load."""

import os
import subprocess
import sys
from collections import defaultdict

from exportproof.cache.code import CodeDigests
from exportproof.engine.keys import code_of
from exportproof.locations import PACKAGE
from tests.cache.test_keys import Spy
from tests.project import ROOT
from tests.workflow import tiny

# Every process, forked or fresh, logs the files that it runs under the name of its step.
LOGGER = f"""
import os, sys
def log(event, arguments):
    if event == "exec" and getattr(arguments[0], "co_filename", "").startswith("{PACKAGE}/"):
        line = os.environ.get("STEP", "every") + " " + arguments[0].co_filename + "\\n"
        os.write(loaded, line.encode())
loaded = os.open(os.environ["LOADED"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
sys.addaudithook(log)
"""
DRIVER = """
import os, pathlib, importlib
import exportproof.engine.__main__ as job
plan = job.Plan.read(pathlib.Path("plan.json"))
for step in plan.steps:
    os.environ["STEP"] = step.id
    for name in step.preload:
        importlib.import_module(name)
    assert not job.Updater(plan, pathlib.Path("log")).update(step).error, open("log").read()
"""
TASK = """
import numpy as np
from exportproof.tasks.protocol import Encoded, Extras, Task

class Whole(Task):
    def encode(self, case, length):
        return Encoded(dict(np.load(case.tensors)))

    def extras(self, case, length, sizes):
        return Extras(end_to_end=lambda run: run(self.encode(case, None).inputs))
"""


def test_each_steps_key_covers_the_modules_that_it_loads(project):
    tiny.write_project(project)
    project.write("task.py", TASK)
    project.write("logger/sitecustomize.py", LOGGER)
    strict = {"atol": 0, "rtol": 0}  # so that the rows are diagnosed
    artifacts = {
        "onnx": {"format": "onnx", "gates": strict},
        "coreml": {"format": "coreml", "precision": "fp16", "gates": strict},
        "port": {"python": "port.py:load"},
    }
    project.configure(
        {"net": {**tiny.SOURCE, "task": "task.py:Whole", "artifacts": artifacts}},
        backends=["torch", "onnxruntime", "mlx", "coreml-emulated"],
        benchmark={"rounds": 1, "runs": 1, "warmup": 0, "budget": 0.01},
    )
    plan = project.plan()
    (project.folder / "plan.json").write_bytes(plan.dumps())
    path = f"{project.folder / 'logger'}:{ROOT / 'scripts'}"
    env = {**os.environ, "PYTHONPATH": path, "LOADED": str(project.folder / "loaded")}
    subprocess.run([sys.executable, "-c", DRIVER], cwd=project.folder, env=env, check=True)

    loaded = defaultdict(set)
    for line in (project.folder / "loaded").read_text().splitlines():
        step, _, file = line.partition(" ")
        loaded[step].add(file.removeprefix(f"{PACKAGE}/"))
    assert "timing/end_to_end.py" in loaded["benchmark/net"]
    assert "diagnose/tracers/emulator.py" in loaded["diagnose/net/coreml/coreml-emulated"]
    missing = {}
    for step in plan.steps:
        covered = Spy()
        CodeDigests(covered).of(code_of(step))
        missing[step.id] = (loaded[step.id] | loaded["every"]) - covered.seen - {"registry.py"}
    assert {step: files for step, files in missing.items() if files} == {}
