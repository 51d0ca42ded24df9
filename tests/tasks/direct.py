"""A real fixture and the real judge, in this process, with any function as the port."""

import tempfile
from pathlib import Path

import torch

from exportproof.arrays import load_arrays
from exportproof.fixtures.building import build_fixture
from exportproof.fixtures.references import SourceReference
from exportproof.fixtures.specs import Cases, FixtureSpec, Inputs
from exportproof.judge.gates import gates_for
from exportproof.judge.samples import Judge
from exportproof.records import files
from exportproof.records.fixtures import Fixture
from exportproof.signature import Input
from exportproof.sources.calling import named_outputs, to_arrays, to_tensors
from exportproof.sources.inference import infer_task
from exportproof.sources.specs import ModelSpec
from exportproof.tasks.loading import make_task
from exportproof.tasks.source import Source


def source_of(checkpoint, task=None, **settings):
    """The task is inferred unless it is given."""
    step = Path(tempfile.mkdtemp(dir=checkpoint.parent))
    (step / "files").symlink_to(checkpoint)
    return Source(ModelSpec(task or infer_task(checkpoint), **settings), step)


def declaring(**shapes):
    return tuple(Input(name, "float32", shape) for name, shape in shapes.items())


def run_module(module, inputs):
    with torch.no_grad():
        return to_arrays(named_outputs(module(**to_tensors(inputs))))


def trace_to_onnx(function, inputs, outputs, path):
    """As a third party would: its own names, and the exporter that takes a second."""

    class Traced(torch.nn.Module):
        def forward(self, *tensors):
            return function(*tensors)

    path.parent.mkdir(parents=True, exist_ok=True)
    tensors = tuple(torch.tensor(array) for array in inputs.values())
    names = {"input_names": list(inputs), "output_names": outputs}
    torch.onnx.export(Traced(), tensors, str(path), dynamo=False, **names)


class Trial:
    def __init__(self, source, signature=None, cases=None, length=None, **settings):
        self.folder = Path(tempfile.mkdtemp(dir=source.checkpoint))
        inputs = Inputs(cases and Cases(cases), None, length)
        spec = FixtureSpec(source.spec, inputs, **settings)
        build_fixture(spec, source, signature, SourceReference(source), self.folder)
        self.source = source
        self.fixture = files.read(self.folder / "fixture.json", Fixture)
        self.cases = [sample for sample in self.fixture.samples if sample.kind == "case"]

    def inputs(self, sample):
        return load_arrays(self.folder / "inputs" / sample.file)

    def reference(self, sample):
        return load_arrays(self.folder / "reference" / sample.file)

    def judge(self, change=lambda outputs, inputs: outputs, precision="fp32", **gates):
        """The port is the reference after `change`. Returns the problems and the metrics."""
        task = make_task(self.source.task_name)
        judge = Judge(self.fixture, gates_for(precision, "float32", gates), {}, task)
        self.results = {}
        for sample in self.fixture.samples:
            if sample.kind != "stress":
                inputs, reference = self.inputs(sample), self.reference(sample)
                port = change(self.reference(sample), inputs)
                self.results[sample.name] = judge.sample(sample, inputs, reference, port)
        self.results = {result.name: result for result in judge.together([*self.results.values()])}
        answers = [result.answer for result in self.results.values() if result.answer]
        metrics, problems = task.summarise(answers) if answers else ({}, [])
        return [p for result in self.results.values() for p in result.problems] + problems, metrics
