"""The step itself, on hand-written ports that misbehave only once they are timed."""

import json

import numpy as np
import pytest

from exportproof.records import files
from exportproof.records.timings import SAMPLES_FILE, Samples
from exportproof.timing.figures import row_timings
from tests.timing.graphs import dense

PORTS = """
    import itertools, os, sys, time

    TIMED = sys.orig_argv[2].endswith("timing.worker")

    def sound(folder):
        return lambda x: x * 2

    def slow(folder):
        return lambda x: time.sleep(0.6 * TIMED) or x * 2

    def in_place(folder):
        def run(x):
            x *= 2
            return x
        return run

    def drifts(folder):
        calls = itertools.count()
        return lambda x: x * (3 if TIMED and next(calls) > 1 else 2)

    def counts(folder):
        calls = itertools.count()
        return lambda x: x + next(calls)

    def crashes(folder):
        return lambda x: os._exit(3) if TIMED else x * 2

    def hangs(folder):
        return lambda x: time.sleep(600 * TIMED) or x * 2

    def tuned(folder):
        assert ("GLIBC_TUNABLES" in os.environ) != TIMED
        return sound(folder)

    def broken(folder):
        raise ValueError("no weights")
"""
QUICK = {"rounds": 2, "runs": 4, "warmup": 1, "budget": 600}


def ports(project, names, benchmark=QUICK, **settings):
    project.write("ports.py", PORTS)
    project.case("cases/a.npz", x=np.arange(1, 4, dtype=np.float32))
    artifacts = {name: {"python": f"ports.py:{name}"} for name in names}
    model = {"cases": "cases", "artifacts": artifacts}
    project.configure({"m": model}, benchmark=benchmark, **settings)
    return project.compute()


def stored(project):
    (folder,) = project.results.glob("m/timings/*")
    model = project.plan().steps[-1].spec.study.models[0]
    return files.read(folder / SAMPLES_FILE, Samples).rows, row_timings(folder, model)


def test_rows_are_interleaved_and_timed_only_once(project, capfd):
    ports(project, ["sound", "in_place", "counts", "broken"])
    samples, timed = stored(project)
    assert "round 2 of 2" in capfd.readouterr().err

    processes = [p for row in samples.values() for s in row.series for p in s.processes]
    assert [p.round for p in sorted(processes, key=lambda p: p.turn)] == [0, 0, 1, 1]
    assert {(p.warmups, len(p.calls_ms)) for p in processes} == {(1, 4)}
    assert timed["sound/python"].timings[0].shapes == {"x": (3,)}
    assert "overwrites its inputs" in timed["in_place/python"].warnings[-1]
    assert timed["counts/python"].warnings == (
        "It was not timed, as it does not repeat its own outputs.",
    )
    assert "broken/python" not in timed
    assert "benchmark" not in project.compute().kinds


def test_a_row_that_breaks_while_timed_spares_the_others_and_is_tried_again(project):
    outcome = ports(project, ["sound", "drifts", "crashes", "hangs"], timeout=8)
    _, timed = stored(project)
    assert timed.pop("sound/python").timings[0].latency_ms.samples == 8
    assert "last call did not give the outputs" in timed["drifts/python"].error
    assert "status 3" in timed["crashes/python"].error
    assert "timed out" in timed["hangs/python"].error
    assert not any(row.timings for row in timed.values())
    assert outcome.verdicts["m/drifts/python"] == "error"
    assert outcome.status == 1
    (record,) = project.results.glob("m/timings/*/step.json")
    assert json.loads(record.read_text())["retry"]


def test_a_call_that_outlasts_the_budget_is_made_once(project):
    ports(project, ["slow"], {"budget": 0.5})
    samples, timed = stored(project)
    ((process,),) = (series.processes for series in samples["slow/python"].series)
    assert process.calls_ms == ()
    assert timed["slow/python"].timings[0].latency_ms.p50 == process.first_call_ms >= 600


def test_a_timed_process_has_the_allocator_that_the_user_would(project, monkeypatch):
    monkeypatch.delenv("GLIBC_TUNABLES", raising=False)
    ports(project, ["tuned"])
    assert stored(project)[1]["tuned/python"].timings[0].latency_ms.processes == 2


def test_workloads_and_thread_counts_are_timed_apart_and_profiled(project):
    dense(project.folder / "dense.onnx", layers=2)
    model = {
        "artifacts": {"a": {"path": "dense.onnx"}},
        "axes": {"rows": 2},
        "workloads": {"short": {}, "long": {"axes": {"rows": 64}}},
    }
    sweep = [{"runtime": "onnxruntime", "threads": [1, 2]}]
    project.configure({"m": model}, backends=sweep, benchmark=QUICK | {"rounds": 1})
    project.compute()
    _, timed = stored(project)
    for threads in (1, 2):
        row = timed[f"a/onnxruntime-t{threads}"]
        assert [(t.workload, t.shapes["x"], t.threads) for t in row.timings] == [
            ("short", (2, 16), threads),
            ("long", (64, 16), threads),
        ]
        assert {(op.op, op.provider, op.calls) for op in row.ops} == {
            ("MatMul", "CPUExecutionProvider", 2),
            ("Tanh", "CPUExecutionProvider", 2),
        }


TASK = """
    import time
    import numpy as np
    from exportproof.tasks.protocol import Encoded, Extras, Task

    class Letters(Task):
        default_length = 16

        def encode(self, case, length):
            codes = np.array([list(case.text.encode())], np.float32)[:, :length] / 100
            spare = (length or codes.size) - codes.size
            return Encoded({"x": np.pad(codes, [(0, 0), (0, spare)], constant_values=-1)})

        def extras(self, case, length, sizes):
            def work(run):
                time.sleep(0.05)
                return run(self.encode(case, None).inputs)["y0"].argmax()
            return Extras(end_to_end=work)
"""


@pytest.mark.parametrize(
    ("text", "fits"), [("short", True), ("longer than sixteen letters", False)]
)
def test_a_task_is_timed_end_to_end_where_its_case_fits(project, text, fits):
    dense(project.folder / "dense.onnx", rows=1)
    project.write("task.py", TASK)
    project.write("cases.txt", text)
    model = {"task": "task.py:Letters", "cases": "cases.txt"}
    model["artifacts"] = {"a": {"path": "dense.onnx"}}
    project.configure({"m": model}, backends=["onnxruntime"], benchmark=QUICK | {"rounds": 1})
    project.compute()
    row = stored(project)[1]["a/onnxruntime"]
    if fits:
        assert [timing.workload for timing in row.timings] == ["default", "default (end to end)"]
        assert row.timings[1].latency_ms.min >= 50
    else:
        assert [timing.workload for timing in row.timings] == ["default"]
        assert "does not reach this artifact whole" in row.warnings[0]
