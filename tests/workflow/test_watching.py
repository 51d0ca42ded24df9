"""However the user's code comes by a value, a change to it is seen, and nothing else is."""

import json
import os
import py_compile
import shutil
import sqlite3
import subprocess
import sysconfig
import zipfile
from contextlib import closing

import numpy as np
import pytest

from tests.project import Project
from tests.workflow import gains

pytestmark = pytest.mark.fresh_workers


def text(name, content="{}"):
    def write(folder, gain):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content.format(gain))

    return write


def module(name):
    """With bytecode that Python would trust after the edit."""

    def write(folder, gain):
        text(name, "GAIN = {}")(folder, gain)
        os.utime(folder / name, (1e9, 1e9))
        if gain == 1:
            py_compile.compile(folder / name)

    return write


def later(write, before=lambda folder, gain: None):
    return lambda folder, gain: (before if gain == 1 else write)(folder, gain)


def zipped(folder, gain):
    with zipfile.ZipFile(folder / "lib.zip", "w") as archive:
        archive.writestr("zipped.py", f"GAIN = {gain}")


def extension(folder, gain):
    code = f"""#include <Python.h>
    static PyModuleDef d = {{PyModuleDef_HEAD_INIT, "fast"}};
    PyMODINIT_FUNC PyInit_fast(void) {{
        PyObject *m = PyModule_Create(&d);
        PyModule_AddIntConstant(m, "GAIN", {gain}); return m; }}"""
    flags = ["-shared", "-fPIC", "-I", sysconfig.get_path("include"), "-o", folder / "fast.so"]
    flags += ["-undefined", "dynamic_lookup"] if os.uname().sysname == "Darwin" else []
    subprocess.run(["cc", *flags, "-x", "c", "-"], input=code, text=True, check=True)


def array(folder, gain):
    np.save(folder / "g.npy", np.float32([gain]))


def tensors(folder, gain):
    from safetensors.numpy import save_file

    save_file({"g": np.float32([gain])}, folder / "g.safetensors")


def database(folder, gain):
    with closing(sqlite3.connect(folder / "g.db")) as connection:
        connection.execute(f"pragma user_version = {gain}")


def external_data(folder, gain):
    from onnx import TensorProto, helper, numpy_helper, save

    output = helper.make_tensor_value_info("y", TensorProto.FLOAT, [1])
    weights = [numpy_helper.from_array(np.float32([gain]), "g")]
    graph = helper.make_graph([helper.make_node("Abs", ["g"], ["y"])], "g", [], [output], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    (folder / "g.data").unlink(missing_ok=True)
    save(model, folder / "g.onnx", save_as_external_data=True, location="g.data", size_threshold=0)


def link(folder, gain):
    text(f"v{gain}/g")(folder, gain)
    (folder / "current").unlink(missing_ok=True)
    (folder / "current").symlink_to(f"v{gain}")


def imports(name, first=""):
    return f"{first}\nimport {name}\nreturn {name}.GAIN"


def if_there(test):
    return f"return 2 if {test} else 1", later(text("g"))


def unless(statement, error):
    return f"try:\n    {statement}\nexcept {error}:\n    return 1\nreturn 2"


READ = "return float(open({}).read())"
# By name: the body of gain(), and what gives that a value. `common` is beside the project.
WAYS = {
    "pythonpath": (imports("on_path"), module("../../common/path/on_path.py")),
    "sibling": (imports("a", "sys.path.append('../lib')"), module("../lib/a.py")),
    "beyond": (imports("b", "sys.path.append('../../common')"), module("../../common/b.py")),
    "by-file": (
        "import importlib.util as u\nspec = u.spec_from_file_location('c', 'deep/c.py')\n"
        "c = u.module_from_spec(spec)\nspec.loader.exec_module(c)\nreturn c.GAIN",
        module("deep/c.py"),
    ),
    "no-index": (
        imports("d", "sys.path.append(os.path.abspath('site-packages'))"),
        text("site-packages/d.py", "GAIN = {0} # {0:0{0}}"),
    ),
    "zip": (imports("zipped", "sys.path.append('lib.zip')"), zipped),
    "shadowed": (imports("e"), later(module("e.py"), module("../../common/path/e.py"))),
    "optional": (unless("import extra", "ImportError"), later(module("extra.py"))),
    "optional-on-path": (
        unless("import more", "ImportError"),
        later(module("../../common/path/more.py")),
    ),
    "submodule": (
        unless("from pack import part", "ImportError"),
        later(module("pack/part.py"), module("pack/__init__.py")),
    ),
    "open-fails": (unless("open('g')", "OSError"), later(text("g"))),
    "stat-fails": (unless("os.stat('g')", "OSError"), later(text("g"))),
    "exists": if_there("os.path.exists('g')"),
    "is-file": if_there("Path('g').is_file()"),
    "access": if_there("os.access('g', os.R_OK)"),
    "listdir": if_there("'g' in os.listdir()"),
    "glob": if_there("__import__('glob').glob('g*')"),
    "rglob": ("return len([*Path().rglob('*.w')]) + 1", later(text("deep/g.w"))),
    "update": (READ.format("'g', 'r+'"), text("g")),
    "append": ("f = open('g', 'a+')\nf.seek(0)\nreturn float(f.read())", text("g")),
    "rewritten": ("g = open('g').read()\nopen('g', 'w').write(g)\nreturn float(g)", text("g")),
    "memmap": ("return np.load('g.npy', mmap_mode='r+')[0]", array),
    "dir-fd": (
        READ.format("os.open('g', os.O_RDONLY, dir_fd=os.open('deep', os.O_RDONLY))"),
        text("deep/g"),
    ),
    "thread": (
        "from concurrent.futures import ThreadPoolExecutor\n"
        "return ThreadPoolExecutor().submit(np.load, 'g.npy').result()[0]",
        array,
    ),
    "sqlite": (
        "import sqlite3\n"
        "return sqlite3.connect('g.db').execute('pragma user_version').fetchone()[0]",
        database,
    ),
    "link": (READ.format("'current/g'"), link),
    "resolved-link": (READ.format("Path('current/g').resolve()"), link),
    "home-cache": (READ.format("Path.home() / '.cache/g'"), text("../../common/home/.cache/g")),
    "in-results": (READ.format("'../results/mine/g'"), text("../results/mine/g")),
    "keyword": (
        "from safetensors import safe_open\n"
        "return safe_open(framework='np', filename=Path('g.safetensors')).get_tensor('g')[0]",
        tensors,
    ),
    "external-data": (
        "from onnxruntime import InferenceSession\n"
        "return InferenceSession(path_or_bytes=Path('g.onnx')).run(None, {})[0][0]",
        external_data,
    ),
    "onnx-load": (
        "from onnx import load, numpy_helper\n"
        "return numpy_helper.to_array(load('g.onnx').graph.initializer[0])[0]",
        external_data,
    ),
} | ({"extension": (imports("fast"), extension)} if shutil.which("cc") else {})

OWN_FILES = """
import logging.handlers, tempfile, time
os.makedirs("logs", exist_ok=True)
logging.handlers.RotatingFileHandler("logs/a.log", maxBytes=9999).emit(logging.makeLogRecord({}))
print(time.time(), file=open("b.log", "a+"), flush=True)
print(os.path.exists("c.log"), time.time(), file=open("c.log", "a"), flush=True)
Path("scratch").write_text(str(time.time()))
Path("scratch").read_text()
with tempfile.TemporaryDirectory() as folder:
    np.save(f"{folder}/one.npy", 1.0)
    return np.load(f"{folder}/one.npy")
"""


def enter(folder, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(folder / "common/path"))
    monkeypatch.setenv("HOME", str(folder / "common/home"))
    return Project(folder / "project")


def test_every_way_to_a_value_is_watched_and_nothing_else_makes_a_row_stale(tmp_path, monkeypatch):
    project = enter(tmp_path, monkeypatch)
    source = "import os, numpy as np\nfrom pathlib import Path\n" + gains.SOURCE
    source += "def log():" + OWN_FILES.replace("\n", "\n    ") + "\nlog()\n"
    bodies = {name: body for name, (body, _) in WAYS.items()}
    gains.configure(project, {**bodies, "own-files": OWN_FILES}, source)
    for name, (_, write) in WAYS.items():
        write(project.folder / name, 1)
    computed, found = gains.run(project)
    assert found == dict.fromkeys([*WAYS, "own-files"], 1)
    assert len(computed) == len(set(computed))
    assert gains.run(project)[0] == []
    for record in project.results.glob("net/**/step.json"):
        assert str(tmp_path) not in record.read_text()
        assert "common" not in record.read_text()

    project = Project(project.folder.rename(tmp_path / "moved"))
    for path in tmp_path.rglob("*"):
        os.utime(path)
    for name in ("glob", "exists", "optional"):
        project.write(f"{name}/notes.txt", "of no concern to the port")
    assert gains.run(project)[0] == []

    for name, (_, write) in WAYS.items():
        write(project.folder / name, 2)
    computed, found = gains.run(project)
    assert found == {**dict.fromkeys(WAYS, 2), "own-files": 1}
    assert computed == [f"qualify/net/{name}/python" for name in WAYS]


def test_the_same_port_in_another_place_or_on_another_path_is_run_again(tmp_path, monkeypatch):
    project = enter(tmp_path, monkeypatch)
    beside = READ.format("'../' + Path(__file__).parent.name + '.gain'")
    gains.configure(project, {"one": beside, "two": beside, "path": imports("lib")})
    project.write("one.gain", "1")
    project.write("two.gain", "2")
    module("common/path/lib.py")(tmp_path, 1)
    module("other/lib.py")(tmp_path, 2)
    assert gains.run(project)[1] == {"one": 1, "two": 2, "path": 1}
    assert gains.run(project)[0] == []
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "other"))
    assert gains.run(project)[1]["path"] == 2


def elsewhere(command):
    """Another process changes a file, once, as an editor would while the step runs."""
    return f"os.system('test -e done || {{ touch done; {command}; }}')"


def test_a_file_that_changes_while_a_row_runs_gives_the_verdict_of_a_cold_run(project):
    read = "g = float(open('g').read())"
    bodies = {
        "edited": f"{read}\n{elsewhere('echo 2 > g')}\nreturn g",
        "by-itself": f"{read}\nPath('g').write_text('2')\nreturn g",
        "deleted": f"{read}\n{elsewhere('rm g')}\nreturn g",
        "appears": f"g = 1 + os.path.exists('h')\n{elsewhere('touch h')}\nreturn g",
        "module": f"import m\n{elsewhere('echo GAIN=2 > m.py')}\nreturn m.GAIN",
        "own-file": f"{elsewhere('echo np.float32=np.zeros_like >> port.py')}\nreturn 1",
        "restless": f"{read}\nos.system('echo >> g')\nreturn g",
        "counter": "Path('g').write_text(str(int(open('g').read()) + 1))\nreturn 1",
    }
    gains.configure(project, bodies)
    for name in bodies:
        project.write(f"{name}/g", "1")
    project.write("module/m.py", "GAIN = 1")
    outcome = project.compute()
    assert gains.verdicts(outcome) == {
        **dict.fromkeys(bodies, "fail"),
        "deleted": "error",
        "restless": "error",
        "counter": "pass",
    }
    assert "g changed while the qualify step" in outcome.row("net/restless/python")["reasons"][0]
    assert "qualify/net/counter/python" in gains.stale(project)


@pytest.mark.parametrize("file", ["source/g.npy", "cases/0.npz"])
def test_a_file_that_is_changed_and_put_back_while_the_source_runs_leaves_no_trace(project, file):
    path = project.folder / file
    source = f"""
        import os, numpy as np, torch
        def swap(mark, source):
            os.system(f"cd '{project.folder}'; test -e {{mark}} || cat {{source}} > '{path}'")
            os.system(f"touch '{project.folder}'/{{mark}}")
        class Net(torch.nn.Module):
            def forward(self, input):
                swap("changed", "other{path.suffix}")
                gain = float(np.load("{project.folder}/source/g.npy")[0])
                swap("back", "original")
                return input * gain
        build = Net
    """
    gains.configure(project, {"port": "return 1"}, source)
    array(project.folder / "source", 2)
    np.save(project.folder / "other.npy", np.float32([1]))
    project.case("other.npz", input=np.zeros((2, 4), np.float32))
    shutil.copy(path, project.folder / "original")
    outcome = project.compute()
    assert outcome.computed.count(("fixture", "net/port")) == 2
    assert gains.verdicts(outcome) == {"port": "fail"}
    assert gains.stale(project) == []


def test_an_edit_to_what_an_earlier_step_read_leaves_no_summary(project):
    gains.configure(
        project, {"port": elsewhere("echo build=None >> ../source/net.py") + "\nreturn 1"}
    )
    outcome = project.snakemake()
    assert (outcome.status, outcome.summary) == (1, None)
    assert "The results are out of date, from checkpoint/net on" in outcome.output
    assert "Traceback" not in outcome.output


def test_a_module_that_the_preloader_had_loaded_already_is_watched(project):
    """Python imports sitecustomize before any code of ours runs."""
    gains.configure(project, {"port": "return 1"}, "import sitecustomize\n" + gains.SOURCE)
    project.write("path/sitecustomize.py", "GAIN = 1")
    outcome = project.snakemake("checkpoints", env={"PYTHONPATH": str(project.folder / "path")})
    assert outcome.computed == [("checkpoint", "net")]
    record = json.loads((project.results / "net/checkpoint/step.json").read_text())
    assert list(record["watched"]) == ["project/path/sitecustomize.py", "source/net.py"]


REMOTE_CODE = """
import torch, transformers
import remote_library

class Config(transformers.PretrainedConfig):
    model_type = "gain"

class Model(transformers.PreTrainedModel):
    config_class = Config
    def __init__(self, config):
        super().__init__(config)
        self.g = torch.nn.Parameter(torch.ones(1))
        self.post_init()
    def forward(self, input):
        return input * remote_library.GAIN
"""
OWN_TASK = """
import os, numpy as np
from exportproof.tasks import Encoded, Task

class Own(Task):
    def encode(self, case, length):
        gain = 3 if os.path.exists(os.path.dirname(__file__) + "/triple") else 1
        return Encoded({"input": np.load(case.tensors)["input"] * gain})
"""


def test_a_checkpoints_remote_code_and_an_own_task_are_watched(tmp_path, monkeypatch):
    project = enter(tmp_path, monkeypatch)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
    classes = {"AutoConfig": "code.Config", "AutoModel": "code.Model"}
    project.write("remote/config.json", json.dumps({"model_type": "gain", "auto_map": classes}))
    project.write("remote/code.py", REMOTE_CODE)
    tensors(project.folder / "remote", 1)
    (project.folder / "remote/g.safetensors").rename(project.folder / "remote/model.safetensors")
    project.write("task/own.py", OWN_TASK)
    module("common/path/remote_library.py")(tmp_path, 1)
    gains.configure(project, {"port": "return 1"})
    config = json.loads(project.config.read_text())
    config["models"]["net"] |= {
        "source": "./remote",
        "trust_remote_code": True,
        "task": "task/own.py:Own",
    }
    project.config.write_text(json.dumps(config))

    def fixtures_are_stale():
        return "fixture/net/port" in gains.stale(project)

    assert project.snakemake("fixtures").names("fixture") == {"net/port"}
    shutil.rmtree(tmp_path / "hub")
    assert not fixtures_are_stale()
    triple = project.write("task/triple", "")
    assert fixtures_are_stale()
    triple.unlink()
    assert not fixtures_are_stale()
    module("common/path/remote_library.py")(tmp_path, 2)
    assert fixtures_are_stale()
