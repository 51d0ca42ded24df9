"""Plant faults in the default run's ONNX exports, and count those that are caught and located.

    python tests/benchmarks/mutations.py results [--sites 3] [--seed 0] [--models sentiment asr]

Each mutant gets its artifact's real fixture, and is run, judged and diagnosed as any row is. It is
diagnosed twice: with its module paths, and with every path and node name removed.
"""

import argparse
import random
import shutil
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from exportproof.arrays import load_arrays
from exportproof.config import specs
from exportproof.diagnose.rows import FailingRow
from exportproof.formats.onnx.provenance import source_module
from exportproof.judge.gates import DEFAULTS
from exportproof.judge.rows import RowFolders, judge_row
from exportproof.records import files
from exportproof.records.fixtures import Fixture
from exportproof.records.provenance import FILE
from exportproof.records.runs import BackendOptions, Run
from exportproof.sources.source import Source
from exportproof.steps import qualify
from exportproof.steps.job import Job

ARTIFACTS = {"sentiment": "onnx-dynamic", "asr": "onnx"}
SOUND = ("onnx", "onnx-dynamic", "coreml-fp32")
GATES = DEFAULTS["fp32"]
LOOSE = {"atol": GATES.atol, "rtol": GATES.rtol}
STRICT = {"atol": 1e-5, "rtol": 1e-3}
RUNNER = specs.Runner(BackendOptions("onnxruntime"))


class Graph:
    """Each fault has the nodes that can take it, and a way to plant it in one."""

    def __init__(self, path):
        self.model = onnx.load(path)
        self.nodes = self.model.graph.node
        self.weights = {tensor.name: tensor for tensor in self.model.graph.initializer}
        self.producers = {name: node for node in self.nodes for name in node.output}

    def faults(self):
        weighted = [
            n
            for n in self.nodes
            if n.op_type in ("MatMul", "Gemm", "Conv") and n.input[1] in self.weights
        ]
        square = [
            n for n in weighted if len(d := self.weights[n.input[1]].dims) == 2 and d[0] == d[1]
        ]
        after_product = [n for n in self._of("Add") if self._maker(n.input[0]) == "MatMul"]
        scores = {node.input[0] for node in self._of("Softmax")}
        return {
            "transposed weight": (square, lambda n: self._change_weight(n, np.transpose)),
            "dropped bias": ([n for n in after_product if n.input[1] in self.weights], self._skip),
            "wrong epsilon": (self._of("LayerNormalization"), self._epsilon),
            "another activation": (self._of("Gelu"), self._relu),
            "2% scale error": (weighted, lambda n: self._change_weight(n, lambda w: w * 1.02)),
            "skipped mask": ([n for n in after_product if n.output[0] in scores], self._skip),
        }

    def strip(self):
        for number, node in enumerate(self.nodes):
            node.name = f"node{number}"
            del node.metadata_props[:]

    def _of(self, op):
        return [node for node in self.nodes if node.op_type == op]

    def _maker(self, name):
        return self.producers[name].op_type if name in self.producers else None

    def _change_weight(self, node, change):
        tensor = self.weights[node.input[1]]
        changed = np.ascontiguousarray(change(numpy_helper.to_array(tensor)), np.float32)
        tensor.CopyFrom(numpy_helper.from_array(changed, tensor.name))

    def _skip(self, node):
        node.op_type = "Identity"
        del node.input[1:]

    def _epsilon(self, node):
        next(a for a in node.attribute if a.name == "epsilon").f = 1e-3  # Keras's default

    def _relu(self, node):
        node.op_type = "Relu"
        del node.attribute[:]


class FoldersJob(Job):
    def folder(self, role):
        return self.inputs[role]


def allclose(folders, tolerance, first_only):
    """The usual check, on stored outputs. It uses nothing of the judge."""
    fixture = files.read(folders.fixture / "fixture.json", Fixture)
    calls = files.read(folders.run / "run.json", Run).calls
    calls = [call for call in calls if fixture.sample(call.sample).kind != "stress"]
    return all(
        np.allclose(load_arrays(folders.run / "outputs" / call.file)[name], values, **tolerance)
        for call in (calls[:1] if first_only else calls)
        for name, values in load_arrays(
            folders.fixture / "reference" / fixture.sample(call.sample).file
        ).items()
    )


def alarms(folders):
    return {
        "caught": judge_row(folders, GATES, {}).verdict == "fail",
        "loose allclose": not allclose(folders, LOOSE, first_only=True),
        "strict allclose": not allclose(folders, STRICT, first_only=True),
    }


def trial(model, source, fault, site, scratch):
    name = ARTIFACTS[model.name]
    graph = Graph(model / "artifacts" / name / "model.onnx")
    nodes, plant = graph.faults()[fault]
    module = source_module(nodes[site])
    plant(nodes[site])
    folders = RowFolders(scratch / "run", model / "fixtures" / name, scratch)
    folders.run.mkdir()
    onnx.save(graph.model, scratch / "model.onnx")
    shutil.copyfile(model / "artifacts" / name / "artifact.json", scratch / "artifact.json")
    shutil.copyfile(next(model.glob(f"runs/*/{name}/onnxruntime/{FILE}")), folders.run / FILE)
    inputs = {"artifact": scratch, "fixture": folders.fixture}
    qualify.run(specs.QualifySpec(RUNNER), FoldersJob(folders.run, inputs, scratch, scratch, 1800))

    result = {"planted": True, "beyond the gate": not allclose(folders, LOOSE, first_only=False)}
    result |= alarms(folders)
    result["missed"] = result["beyond the gate"] and not result["caught"]
    print(f"{model.name}: {fault} in {module}: {'caught' if result['caught'] else 'passes'}")
    for column in ("located", "located, no names") if result["caught"] else ():
        spec = specs.DiagnoseSpec(source.spec, RUNNER, {})
        found = FailingRow(spec, folders, source, 1800).diagnosis(scratch)
        result[column] = found.culprit == module
        print(f"  {column}: {result[column]}. {found.explanation}", flush=True)
        graph.strip()
        onnx.save(graph.model, scratch / "model.onnx")
    return result


def main(results, models, sites, seed):
    counts = defaultdict(Counter)
    for model in (results / name for name in models):
        source = Source(specs.ModelSpec(), model / "checkpoint")
        graph = Graph(model / "artifacts" / ARTIFACTS[model.name] / "model.onnx")
        places = {fault: len(nodes) for fault, (nodes, _) in graph.faults().items()}
        del graph
        for fault, count in places.items():
            for site in random.Random(f"{seed} {fault}").sample(range(count), min(sites, count)):
                with tempfile.TemporaryDirectory() as scratch:
                    result = trial(model, source, fault, site, Path(scratch))
                for row in (fault, f"all of {model.name}", "all"):
                    counts[row].update({column: int(value) for column, value in result.items()})
        for name in SOUND:
            for run in model.glob(f"runs/*/{name}/*"):
                if files.read(run / "run.json", Run).calls:
                    folders = RowFolders(run, model / "fixtures" / name, model / "artifacts" / name)
                    counts["sound"].update(
                        {"planted": 1} | {c: int(v) for c, v in alarms(folders).items()}
                    )
    for row, columns in counts.items():
        print(f"{row}: {', '.join(f'{column} {count}' for column, count in columns.items())}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--models", nargs="+", default=list(ARTIFACTS), choices=ARTIFACTS)
    parser.add_argument("--sites", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))
