"""What every format in the registry owes the workflow.

One that exports a graph is run on the runtime that any host has for it. One that is made from
a language model's own files has its tests in a folder of its name.
"""

import hashlib
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch

from exportproof import registry
from exportproof.errors import ExportproofError
from exportproof.records.artifacts import ExportOptions
from exportproof.signature import Axis
from tests.formats.modules import (
    BATCH_TIME,
    default_precision,
    export,
    inspect,
    of_function,
    reference,
    run,
    tagger,
    tokens,
)

GRAPHS = sorted(name for name, f in registry.FORMATS.items() if not f.graph and f.cache != "own")
ROOT = Path(__file__).parents[2]

# Of the output's largest value, on the tagger. Each is several times the step of its precision.
TOLERANCES = {
    "fp32": 1e-5,
    "fp16": 5e-3,
    "int8": 0.04,
    "palette8": 0.04,
    "palette6": 0.1,
    "palette4": 0.4,
    "int4": 0.4,
}
LOOSEST = max(TOLERANCES.values())  # for a precision that is not listed
PRECISIONS = [(name, p) for name in GRAPHS for p in registry.FORMATS[name].precisions]
SUFFIXES = [suffix for entry in registry.FORMATS.values() for suffix in entry.suffixes]

each_format = pytest.mark.parametrize("name", GRAPHS)


def each_format_with(*precisions):
    names = [name for name in GRAPHS if {*precisions} <= {*registry.FORMATS[name].precisions}]
    return pytest.mark.parametrize("name", names)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    @cache
    def make(name, precision):
        return export(name, tagger(BATCH_TIME), tmp_path_factory.mktemp(name), precision)

    return lambda name, precision=None: make(name, precision or default_precision(name))


def files(path):
    return sorted(file for file in path.parent.rglob("*") if file.is_file())


def digests(path):
    return {
        file.relative_to(path.parent): hashlib.sha256(file.read_bytes()).hexdigest()
        for file in files(path)
    }


@pytest.mark.parametrize("name", registry.FORMATS)
def test_a_format_has_the_functions_of_its_kind_and_a_runtime_that_takes_it(name):
    entry = registry.FORMATS[name]
    takers = {key for key, runtime in registry.RUNTIMES.items() if name in runtime.formats}
    owed = {"inspection": {"inspect", "companions"}}
    if entry.graph:
        owed["weights_only"] = {"write", "examine", "load_file_into", "unpack"}
        assert takers and entry.graph in GRAPHS
    else:
        owed["export"] = {"from_checkpoint" if entry.cache == "own" else "export"}
        owed |= {"declaring": {"declared"}} if entry.forecasts else {}
        owed["inspection"] |= {"recognises"} if entry.cache == "own" else set()
        assert entry.runtime in takers and registry.RUNTIMES[entry.runtime].system is None
    for part, functions in owed.items():
        assert functions <= set(dir(entry.part(part)))
    assert {registry.format_of(f"model{suffix}") for suffix in entry.suffixes} == {name}


@each_format
def test_an_export_is_where_its_rule_looks_for_it(exported, name):
    entry, path = registry.FORMATS[name], exported(name)
    assert (path.name, path.is_dir()) == (f"model{entry.suffixes[0]}", entry.is_folder)


@pytest.mark.parametrize(("name", "precision"), PRECISIONS)
def test_every_precision_gives_the_sources_answers_at_other_sizes(exported, name, precision):
    inputs = tokens(rows=3, length=11)
    outputs = run(exported(name, precision), inputs)
    expected = reference(tagger().module, inputs)
    assert list(outputs) == ["scores", "embedding"]
    for key, values in expected.items():
        assert (outputs[key].dtype, outputs[key].shape) == (np.float32, values.shape)
        error = np.abs(outputs[key] - values).max() / np.abs(values).max()
        assert error < TOLERANCES.get(precision, LOOSEST)
        assert precision == "fp32" or error > TOLERANCES["fp32"], "it is FP32 by another name"


@pytest.mark.parametrize(("name", "precision"), PRECISIONS)
def test_a_file_says_what_precision_it_holds(exported, name, precision):
    assert (inspect(exported(name, precision)).precision or "fp32") == precision


@pytest.mark.parametrize(
    ("name", "precision"), [p for p in PRECISIONS if registry.FORMATS[p[0]].forecasts]
)
def test_a_format_forecasts_the_inputs_that_its_file_declares(exported, name, precision):
    forecast = registry.FORMATS[name].part("declaring").declared(tagger(BATCH_TIME))
    assert forecast == inspect(exported(name, precision)).inputs


@each_format
def test_a_sound_export_declares_its_names_and_axes_and_has_no_findings(exported, name):
    found = inspect(exported(name))
    assert [str(i) for i in found.inputs] == ["ids [batch, time]", "mask [batch, time]"]
    assert found.outputs == ("scores", "embedding")
    assert (found.findings, found.notes) == ((), ())
    assert {op.lower(): count for op, count in found.ops.items()}["tanh"] == 2
    assert registry.FORMATS[name].part("inspection").companions(exported(name)) == []


@each_format
def test_a_static_export_declares_the_examples_shapes(name, tmp_path):
    assert [i.shape for i in inspect(export(name, tagger(), tmp_path)).inputs] == [(2, 6), (2, 6)]


@each_format
def test_another_process_writes_the_same_bytes_in_another_folder(exported, name, tmp_path):
    precisions = registry.FORMATS[name].precisions
    script = (
        "from pathlib import Path; from tests.formats.modules import *\n"
        f"for precision in {precisions[::-1]}:\n"
        f"    export({name!r}, tagger(BATCH_TIME), Path({str(tmp_path)!r}, precision), precision)"
    )
    env = os.environ | {"PYTHONHASHSEED": "7"}
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=ROOT, env=env, timeout=300, capture_output=True
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
    for precision in precisions:
        here = exported(name, precision)
        assert digests(tmp_path / precision / here.name) == digests(here)


@each_format
def test_an_export_holds_nothing_of_this_machine(exported, name):
    path = exported(name)
    contents = b"".join(file.read_bytes() for file in files(path))
    for private in (str(ROOT), str(path.parent), "site-packages", "+cpu", "conversion_date"):
        assert private.encode() not in contents


@each_format
def test_awkward_inputs_and_outputs_keep_their_names_and_values(name, tmp_path):
    def function(x, keep, gain, idle):
        y = torch.where(keep, x * gain, x)
        return {"mul": y, "again": y, "same": x, "total": y.sum(), "best": y.argmax(-1)}

    x = np.array([[1, -2, 3], [4, 5, -6]], np.float32)
    model = of_function(function, x=x, keep=x > 2, gain=np.float32(2), idle=x)
    path = export(name, model, tmp_path)
    inputs = {"x": -x, "keep": x < 2, "gain": np.array(-3, np.float32), "idle": x}
    outputs, expected = run(path, inputs), reference(model.module, inputs)
    assert list(outputs) == list(expected)
    for key, values in expected.items():
        assert outputs[key].tolist() == values.tolist()
    (finding,) = inspect(path).findings
    assert (finding.severity, "input idle" in finding.message) == ("warning", True)


@each_format_with("fp32", "fp16")
def test_a_mask_constant_is_not_clamped_and_is_flagged_only_in_fp16(name, tmp_path):
    lowest = torch.finfo(torch.float32).min
    x = np.array([1, -1], np.float32)
    model = of_function(lambda x: x.masked_fill(x < 0, lowest), x=x)
    full, half = (export(name, model, tmp_path / p, p) for p in ("fp32", "fp16"))
    assert run(full, {"x": x})["output"].tolist() == [1, lowest]
    assert run(half, {"x": x})["output"].tolist() == [1, -np.inf]
    assert inspect(full).findings == ()
    (finding,) = inspect(half).findings
    assert (finding.severity, "beyond FP16's range" in finding.message) == ("warning", True)


@each_format_with("int8")
def test_int8_of_a_model_without_weights_is_refused(name, tmp_path):
    model = of_function(lambda x: x.sin(), (Axis("n"),), x=np.ones(3, np.float32))
    with pytest.raises(ExportproofError, match=r"This model has no .* Use precision"):
        export(name, model, tmp_path, "int8")


@each_format
def test_an_unknown_precision_and_a_name_used_twice_are_refused(name, tmp_path):
    exporter = registry.FORMATS[name].part("export")
    with pytest.raises(ExportproofError, match="no precision fp7"):
        exporter.export(tagger(), ExportOptions("fp7"), tmp_path)
    with pytest.raises(ExportproofError, match="x names both an input and an output"):
        export(name, of_function(lambda x: {"x": -x}, x=np.float32(1)), tmp_path)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("kind", ["absent", "empty file", "text", "empty folder"])
def test_something_that_is_no_model_is_refused_by_name(suffix, kind, tmp_path):
    path = tmp_path / f"port{suffix}"
    if kind == "empty folder":
        path.mkdir()
    elif kind != "absent":
        path.write_text("version https://git-lfs.github.com/spec/v1\n" if kind == "text" else "")
    with pytest.raises(ExportproofError, match=f"^port{suffix} "):
        inspect(path)


@each_format
def test_inspection_imports_neither_torch_nor_a_converter(exported, name):
    heavy = {"torch"}
    for entry in (registry.FORMATS[other] for other in GRAPHS):
        heavy |= {*entry.imports, *registry.RUNTIMES[entry.runtime].imports}
    script = (
        "import sys, pathlib\n"
        f"from exportproof.{registry.FORMATS[name].module}.inspection import inspect\n"
        f"assert inspect(pathlib.Path({str(exported(name))!r})).inputs\n"
        f"assert not {heavy} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)
