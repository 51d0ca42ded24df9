"""What the tests of the model families do to a port, and read from its row."""

import json

import onnx
from onnx import numpy_helper

from tests.project import Project


def run_defaults(folder, name, checkpoint):
    """The project and the outcome of a run from `source` alone."""
    import coremltools  # noqa: F401  (once, and not in every step)
    import onnxscript  # noqa: F401

    project = Project(folder)
    project.configure(
        {name: {"source": str(checkpoint)}}, backends=["onnxruntime", "coreml-emulated"]
    )
    return project, project.compute()


def damage(graph, target, module):
    """A copy of an ONNX export with one module's matrix reversed along its first axis."""
    model = onnx.load(graph)
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    (matrix,) = {
        name
        for node in model.graph.node
        for name in node.input
        if name in weights and len(weights[name].dims) == 2
        if any(entry.value == module for entry in node.metadata_props)
    }
    values = numpy_helper.to_array(weights[matrix])[::-1].copy()
    weights[matrix].CopyFrom(numpy_helper.from_array(values, matrix))
    onnx.save(model, target)


def samples_of(project, row):
    """The row's results for each case, probe and workload, by name."""
    model, artifact, backend = row.split("/")
    (file,) = project.results.glob(f"{model}/rows/*/{artifact}/{backend}/parity.json")
    return {sample["name"]: sample for sample in json.loads(file.read_text())["samples"]}
