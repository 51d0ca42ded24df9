"""`exportproof.check` and the command. A call starts torch afresh, so each test makes few."""

import importlib
import os
import random
import re
import subprocess
import sys
import tempfile
import threading
from collections import UserDict
from collections.abc import Mapping

import numpy as np
import onnx
import onnxruntime
import psutil
import pytest
import torch
from onnx import helper

import exportproof
from exportproof.arrays import load_arrays
from exportproof.checking import copying
from exportproof.checking.callables import CallablePort
from exportproof.checking.examples import Examples
from exportproof.checking.planning import Draft
from exportproof.checking.request import Port, Request
from exportproof.cli import main
from exportproof.errors import ExportproofError
from exportproof.judge.samples import paired
from exportproof.sources.calling import to_tensors
from exportproof.tasks import Task
from tests.commands import graphs
from tests.commands.graphs import WEIGHT
from tests.project import ROOT
from tests.tasks import tiny
from tests.workflow.tiny import noise

GAIN = 1.0
TWO_OUTPUTS = """
import torch


class Net(torch.nn.Module):
    def forward(self, x):
        return {"first": x.abs(), "second": -2 * x}
"""
X = torch.from_numpy(noise(1, 3, 16))


class Product(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.drop = torch.nn.Parameter(torch.tensor(WEIGHT)), torch.nn.Dropout()

    def forward(self, x):
        return self.drop(x @ self.weight) * GAIN


def verdicts(result):
    return {f"{row['artifact']}/{row['backend']}": row["verdict"] for row in result.rows}


def surroundings(module):
    return [
        [
            (layer.training, len(layer._forward_pre_hooks), [*vars(layer)])
            for layer in module.modules()
        ],
        [(weight.dtype, weight.tolist()) for weight in module.parameters()],
        (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()),
        (torch.get_num_threads(), torch.is_grad_enabled(), os.getcwd(), dict(os.environ)),  # noqa: PTH109
        (sorted(os.listdir()), os.listdir(tempfile.gettempdir())),  # noqa: PTH208
        (psutil.Process().children(recursive=True), psutil.Process().num_fds()),
    ]


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    """One call, with a port of every kind. Returns it, and how things were before and after."""
    folder, calls = tmp_path_factory.mktemp("check"), []

    class Local(Product):
        pass

    module = Local().double()
    session = onnxruntime.InferenceSession(graphs.product(folder / "right.onnx"))

    def in_session(x):
        random.random(), np.random.rand(), torch.rand(1), torch.set_num_threads(2), os.chdir("/")
        return session.run(None, {"x": x})

    def stateful(x):
        calls.append(x)
        return x @ WEIGHT + 100 * (len(calls) > 1 and np.array_equal(x, calls[0]))

    def broken(x):
        raise KeyError("<b>$mine$")

    ports = ["right.onnx", graphs.quantised(folder / "q.onnx"), in_session, stateful, broken]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(tempfile, "tempdir", str(tmp_path_factory.mktemp("scratch")))
        before = surroundings(module)
        result = exportproof.check(module, ports, (X,), backends=["onnxruntime"])
        return result, before, surroundings(module)


def test_each_port_gets_its_own_verdict(checked):
    assert verdicts(checked[0]) == {
        "right/onnxruntime": "pass",
        "q/onnxruntime": "pass",
        "in_session/python": "pass",
        "stateful/python": "fail",
        "broken/python": "error",
    }
    assert checked[0].rows[1]["precision"] == "int8" and "q holds int8" in str(checked[0])


def test_the_caller_is_left_as_it_was(checked):
    _, before, after = checked
    assert before == after


def test_a_failed_assertion_prints_the_reasons(checked, capsys):
    result = checked[0]
    with pytest.raises(
        AssertionError, match="stateful/python: case example-1 when it is run again"
    ):
        assert result
    assert result.passed is False and capsys.readouterr().out == f"{result}\n"
    assert "run again after the others" in str(result) and "Report:" not in str(result)


def test_a_notebook_gets_a_table_in_which_text_stays_text(checked):
    page = checked[0]._repr_html_()
    assert page.startswith("<table>") and "&lt;b&gt;<span>$</span>mine" in page


def test_a_later_call_sees_what_has_changed_in_memory(checked, tmp_path, monkeypatch):
    module, file = Product(), graphs.product(tmp_path / "model.onnx")  # as passed in `checked`
    monkeypatch.setitem(globals(), "GAIN", 1.5)  # and not in this file, which a child could import
    assert verdicts(exportproof.check(module, file, backends=["onnxruntime"])) == {
        "model/onnxruntime": "fail"
    }


def test_outputs_that_go_by_order_are_diagnosed_too(project):
    project.write("nets.py", TWO_OUTPUTS)
    project.case("cases/a.npz", x=X.numpy())
    nodes = [helper.make_node("Abs", ["x"], ["y"]), helper.make_node("Neg", ["x"], ["z"])]
    values = [helper.make_tensor_value_info(name, 1, X.shape) for name in "xyz"]
    graph = helper.make_graph(nodes, "g", values[:1], values[1:])
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(
        helper.make_model(graph, opset_imports=opsets, ir_version=9), project.folder / "a.onnx"
    )
    model = {"source": "nets.py:Net", "cases": "cases", "artifacts": {"a": {"path": "a.onnx"}}}
    project.configure({"m": model | {"gates": {"output_names": False}}}, backends=["onnxruntime"])
    row = project.compute().row("m/a/onnxruntime")
    assert row["verdict"] == "fail" and '"second" is off by 50%' in row["diagnosis"]


class Awkward(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.normed = torch.nn.utils.parametrizations.weight_norm(torch.nn.Linear(16, 16))
        self.lock = threading.Lock()
        self.register_forward_pre_hook(lambda _, args: ({"a": -args[0]["a"]}, *args[1:]))

    def forward(self, batch, /, *rest):
        (first, second), doubles = rest
        return self.normed(batch["a"]) + first - second * (2 if doubles else 1)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("build", "case", "names"),
    [
        (Awkward, ({"a": X}, [X * 2, X * 3], True), ["batch_a", "args_0_0", "args_0_1"]),
        (lambda: torch.jit.trace(torch.nn.Linear(16, 2), X), (X,), ["input"]),
    ],
)
def test_a_copy_called_by_names_answers_as_the_module_does(tmp_path, build, case, names):
    module = build()
    examples = Examples(case, module)
    arrays = load_arrays(examples.save(tmp_path / "cases") / "example-1.npz")
    copying.save(module, examples.form, tmp_path)
    copied = copying.load(str(tmp_path / "module.pt"), [])
    assert list(arrays) == names
    assert torch.equal(Task().reference(copied, to_tensors(arrays)), module(*case))


def test_a_copy_has_the_users_modules_and_cached_functions_as_they_are_now(project, monkeypatch):
    project.write("knobs.py", "import functools\nA = B = 2\nb = functools.cache(lambda: B)")
    monkeypatch.syspath_prepend(project.folder)
    monkeypatch.setitem(sys.modules, "knobs", knobs := importlib.import_module("knobs"))
    knobs.A, knobs.B, cached = 3, 5, knobs.b

    class Late(torch.nn.Module):
        def forward(self, x):
            import knobs

            return x * knobs.A * cached()

    copying.save(Late(), None, project.folder)
    del sys.modules["knobs"]
    assert copying.load(str(project.folder / "module.pt"), [])(1) == 15


class Two(torch.nn.Module):
    def forward(self, x, y=0):
        return (x["a"] if isinstance(x, Mapping) else x) - y


@pytest.mark.parametrize(
    ("case", "names"),
    [
        (({"a": X}, {}), ["x_a"]),
        ((X, {"y": X}), ["x", "y"]),
        ({"y": X, "x": X}, ["x", "y"]),
        ((UserDict(a=X),), ["x_a"]),
    ],
)
def test_inputs_are_taken_as_torchs_exporter_takes_them(tmp_path, case, names):
    examples = Examples(case, Two())
    arrays = load_arrays(examples.save(tmp_path / "cases") / "example-1.npz")
    assert list(arrays) == names
    assert examples.form.call(Two(), to_tensors(arrays)).shape == X.shape


def test_nested_inputs_reach_a_source_that_is_not_in_memory(tmp_path):
    arrays = load_arrays(Examples(({"a": X}, X), None).save(tmp_path / "cases") / "example-1.npz")
    assert not Task().reference(Two(), to_tensors(arrays)).any()


def test_a_tuple_reaches_a_source_that_is_not_in_memory(tmp_path):
    arrays = load_arrays(Examples((X,), None).save(tmp_path / "cases") / "example-1.npz")
    module = Product().eval()
    assert torch.equal(Task().reference(module, to_tensors(arrays)), module(X))


@pytest.mark.parametrize(
    "function",
    [
        lambda y, x: x - y,
        lambda a, b: a - b,
        lambda inputs: inputs["x"] - inputs["y"],
        lambda x, y: torch.sub(x, y),
    ],
)
def test_a_callable_takes_its_inputs_in_its_own_way(function):
    assert CallablePort(function)({"x": np.array([5.0]), "y": np.array([2.0])}) == {"output": 3}


def test_a_callable_takes_the_sources_own_arguments_and_leaves_it_untrained():
    norm, x = torch.nn.BatchNorm1d(16), X.numpy()
    form = Examples(({"a": X}, 2), norm).form
    port = CallablePort(lambda batch, times: norm(batch["a"]) * times, form, norm)
    assert np.allclose(port({"input_a": x})["output"], 2 * x, atol=1e-3)
    assert norm.training and not norm.running_mean.any()


def test_a_module_as_a_port_runs_in_eval_mode_and_keeps_its_own():
    module = Product()
    assert np.allclose(
        CallablePort(module)({"x": X.numpy()})["output"], X.numpy() @ WEIGHT, atol=1e-5
    )
    assert module.drop.training


def test_outputs_go_by_order_only_for_a_tuple_or_where_names_are_not_asked_for():
    port = {"add": np.zeros(1), "relu": np.ones(1)}
    assert paired(dict.fromkeys(["output_0", "output_1"], WEIGHT), port)["output_1"] == 1
    assert paired(dict.fromkeys(["start", "end"], WEIGHT), port) == port
    assert paired(dict.fromkeys(["start", "end"], WEIGHT), port, by_name=False)["end"] == 1
    assert paired(dict.fromkeys(["relu", "end"], WEIGHT), port, by_name=False) == port


def holding(value):
    module = Product()
    module.held = value
    return module


@pytest.mark.parametrize(
    ("arguments", "keys", "message"),
    [
        ((len, "a.onnx"), {}, "torch.nn.Module"),
        ((Product(), 3), {}, "and not int"),
        ((Product(), "a.onnx", []), {}, "is empty"),
        ((Product(), "a.onnx", ["a text"]), {}, "holds no tensor"),
        ((Product(), "a.onnx", [(X, 1), (X, 2)]), {}, "Case 2 has other arguments"),
        ((holding(n for n in ()), "a.onnx"), {}, "cannot be copied .*generator"),
        ((None, "a.onnx"), {"gate": {}}, '^gate is not a setting. Did you mean "gates"'),
    ],
)
def test_bad_input_is_refused_by_its_cause(arguments, keys, message):
    with pytest.raises(ExportproofError, match=message):
        exportproof.check(*arguments, **keys)


def test_the_task_is_the_best_one_unless_the_cases_are_tensors(project):
    folder = tiny.distilbert(project.folder / "checkpoint" / "files")
    project.case("cases/a.npz", x=X.numpy())
    port = Port("a", {"path": str(graphs.product(project.folder / "a.onnx"))})

    def task(**keys):
        draft = Draft(Request("m", str(folder), [port], keys), project.folder)
        draft.choose_task(folder.parent)
        return next(s.spec.model.task for s in draft.plan().steps if s.kind == "fixture")

    assert (task(), task(cases=str(project.folder / "cases"))) == ("text-classification", "tensors")


def test_the_command_exits_as_a_run_does(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    graphs.quantised(tmp_path / "lone.onnx")
    (tmp_path / "damaged.onnx").write_text("no graph")
    assert main(["check", "lone.onnx"]) == 0
    table = capsys.readouterr().out
    assert "2 unchecked" in table and "no source" in table and "batch = 1" in table
    assert main(["check", "damaged.onnx"]) == 1
    headings = re.findall("### exportproof (\\w+)", (tmp_path / "summary.md").read_text())
    assert headings == ["passed", "failed"]
    assert main(["check", "absent.onnx"]) == 2
    assert "absent.onnx does not exist" in capsys.readouterr().err


def test_nothing_outlives_a_caller_that_is_killed(tmp_path):
    np.savez(tmp_path / "case.npz", x=X.numpy())
    (tmp_path / "tmp").mkdir()
    (tmp_path / "port.py").write_text("def load(_):\n    open('fifo').read()\n")
    os.mkfifo(tmp_path / "fifo")
    code = "import exportproof; exportproof.check(None, 'port.py:load', 'case.npz')"
    env = os.environ | {"TMPDIR": str(tmp_path / "tmp"), "PYTHONPATH": str(ROOT / "scripts")}
    caller = psutil.Popen([sys.executable, "-c", code], cwd=tmp_path, env=env)
    with (tmp_path / "fifo").open("w"):  # which waits for the port
        started = caller.children(recursive=True)
        caller.kill()
        caller.wait()
        alive = psutil.wait_procs(started, timeout=5)[1]
        assert started and all(process.status() == psutil.STATUS_ZOMBIE for process in alive)
    assert not list((tmp_path / "tmp").iterdir())


def test_importing_the_package_loads_nothing_else():
    code = "import sys, exportproof; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=ROOT / "scripts")
    assert not re.search(r"exportproof\.|torch|numpy|pydantic", loaded)
