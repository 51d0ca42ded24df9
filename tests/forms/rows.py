"""A file's row in this process: the real fixture step, backend, judge and diagnosis."""

import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import coremltools as ct
import numpy as np
import torch
from torch import nn

from exportproof import registry
from exportproof.arrays import save_arrays
from exportproof.backends.loading import open_session, read_inputs
from exportproof.diagnose.rows import FailingRow
from exportproof.fixtures.specs import Cases, FixtureSpec, Inputs
from exportproof.formats.quiet import quiet
from exportproof.judge.gates import gates_for
from exportproof.judge.rows import RowFolders, _judge_calls
from exportproof.judge.samples import Judge
from exportproof.records import files
from exportproof.records.artifacts import Artifact
from exportproof.records.runs import BackendOptions, Call, Run
from exportproof.sources.specs import ModelSpec
from exportproof.steps import fixture
from exportproof.tasks.source import Source
from exportproof.workers.launcher import Launcher
from exportproof.workers.specs import BackendSpec
from tests.formats.modules import inspect


class Net(nn.Module):
    def __init__(self, channels=3, before=lambda x: x, after=lambda y: y, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.before, self.after = before, after
        self.stem, self.head = nn.Conv2d(channels, 8, 3), nn.Linear(8, 6)
        self.head.weight.data *= 8
        self.eval()

    def forward(self, x):
        return self.after(self.head(self.stem(self.before(x)).relu().mean((2, 3))))


def pictures(channels=3, low=0, high=255):
    shape = (1, channels, 12, 16)
    return [np.random.default_rng(n).integers(low, high + 1, shape).astype("f") for n in (1, 2)]


def package(folder, module, declared, fp16=False, **options):
    path = Path(tempfile.mkdtemp(dir=folder), "port.mlpackage")
    with quiet():
        ct.convert(
            torch.jit.trace(module.eval(), torch.zeros(*declared.shape.default)),
            inputs=[declared],
            compute_precision=ct.precision.FLOAT16 if fp16 else ct.precision.FLOAT32,
            minimum_deployment_target=ct.target.iOS17,
            skip_model_load=True,
            **options,
        ).save(str(path))
    return path


class Row:
    """`source` is a module that takes `x`, or a `Source`. `path` has its folder to itself."""

    def __init__(self, source, path, cases=None, precision="fp32"):
        folder = Path(tempfile.mkdtemp(dir=path.parent))
        if isinstance(source, nn.Module):
            module, source = source, Source(ModelSpec("tensors"), folder)
            source.module = module
        format = registry.format_of(path.name)
        artifact = Artifact(format, precision, path.name, inspection=inspect(path))
        files.write(path.parent / "artifact.json", artifact)
        self.source = source
        self.folders = RowFolders(folder / "run", folder / "fixture", path.parent)
        for made in (folder / "run" / "outputs", folder / "fixture", folder / "cases"):
            made.mkdir(parents=True)
        for number, x in enumerate(cases or ()):
            np.savez(folder / "cases" / f"{number}.npz", x=x)

        inputs = Inputs(cases and Cases(folder / "cases"), None)
        earlier = {"artifact": path.parent}
        job = SimpleNamespace(out=folder / "fixture", optional=earlier.get, threads=1)
        with mock.patch.object(fixture, "Source", lambda *_: source):
            fixture.run(FixtureSpec(source.spec, inputs), job)
        source.module.float()

        self.backend = BackendSpec(BackendOptions.of(registry.FORMATS[format].runtime))
        row = Launcher(self.backend, folder / "fixture", path.parent, None)
        session, calls = open_session(row.port, self.backend.options), []
        for sample in row.fixture.samples:
            outputs = session.run(read_inputs(row.inputs / sample.file, row.feeds()))
            save_arrays(folder / "run" / "outputs" / sample.file, outputs)
            calls.append(Call(sample.name, "first", sample.file))
        run = Run("native", calls=tuple(calls))
        files.write(folder / "run" / "run.json", run)
        judge = Judge(row.fixture, gates_for(precision, "float32", {}), {}, source.task)
        self.fixture, self.parity = row.fixture, _judge_calls(judge, run, self.folders)
        self.verdict = self.parity.verdict
        self.said = " ".join((*self.parity.reasons, *self.parity.warnings))

    def diagnosis(self):
        return FailingRow(self.backend, {}, self.folders, self.source, 120).diagnosis(
            self.folders.run
        )
