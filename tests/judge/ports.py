"""A real fixture and a real verdict in this process, with any function or module as the port."""

import tempfile
from pathlib import Path

import numpy as np
import torch

from exportproof.arrays import load_arrays, save_arrays
from exportproof.config.probes import resolve_probes
from exportproof.config.schema import ProbesConfig
from exportproof.fixtures.building import build_fixture
from exportproof.fixtures.references import SourceReference
from exportproof.fixtures.specs import Cases, FixtureSpec, Inputs
from exportproof.judge.gates import gates_for
from exportproof.judge.rows import RowFolders, judge_row
from exportproof.records import files
from exportproof.records.fixtures import Fixture, OutputRule
from exportproof.records.provenance import FILE, Provenance
from exportproof.records.runs import Call, Run
from exportproof.signature import Axis, Input
from exportproof.sources.calling import named_outputs, to_arrays, to_tensors
from exportproof.sources.specs import ModelSpec
from exportproof.tasks.loading import make_task
from exportproof.tasks.source import Source


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, **inputs):
        return self.function(**inputs)


class Checked:
    """`axes` names the dynamic axes, as in x={1: "time"}. The others have the first case's size."""

    def __init__(self, folder, source, cases, axes=None, **probes):
        self.folder = Path(tempfile.mkdtemp(dir=folder))
        (self.folder / "cases").mkdir()
        (self.folder / "fixture").mkdir()
        for index, case in enumerate(cases):
            np.savez(self.folder / "cases" / f"{index}.npz", **case)
        signature = tuple(
            Input(name, a.dtype.name, tuple(_axes(a.shape, (axes or {}).get(name, {}))))
            for name, a in cases[0].items()
        )
        own = Source(ModelSpec("tensors"), Path())
        own.module = source if isinstance(source, torch.nn.Module) else Function(source)
        rules = resolve_probes("probes", ProbesConfig(**probes))
        inputs = Inputs(Cases(self.folder / "cases"), None, rules=rules)
        spec = FixtureSpec(own.spec, inputs)
        build_fixture(spec, own, signature, SourceReference(own), self.folder / "fixture")
        self.fixture = files.read(self.folder / "fixture" / "fixture.json", Fixture)

    def inputs(self, kind="probe"):
        samples = (sample for sample in self.fixture.samples if sample.kind == kind)
        return {s.name: load_arrays(self.folder / "fixture" / "inputs" / s.file) for s in samples}

    def judge(self, port, precision="fp32", ignore=(), seed=1000, **gates):
        run, calls = Path(tempfile.mkdtemp(dir=self.folder)), []
        (run / "outputs").mkdir()
        torch.manual_seed(seed)
        np.random.seed(seed)
        samples = self.fixture.samples
        for sample, purpose in [*((s, "first") for s in samples), (samples[0], "repeat")]:
            inputs = load_arrays(self.folder / "fixture" / "inputs" / sample.file)
            try:
                with torch.no_grad():
                    outputs = to_arrays(named_outputs(port(**to_tensors(inputs))))
            except Exception as error:
                calls.append(Call(sample.name, purpose, error=str(error)))
            else:
                calls.append(Call(sample.name, purpose, f"{len(calls)}.npz"))
                save_arrays(run / "outputs" / calls[-1].file, outputs)
        files.write(run / "run.json", Run("native", calls=tuple(calls)))
        files.write(run / FILE, Provenance("qualify", "", "", {}, {}, {}))
        rules = {name: OutputRule(ignore=True) for name in ignore}
        folders = RowFolders(run, self.folder / "fixture", None)
        return judge_row(folders, gates_for(precision, "float32", gates), rules, make_task)


def _axes(shape, names):
    return (Axis(names[index]) if index in names else size for index, size in enumerate(shape))
