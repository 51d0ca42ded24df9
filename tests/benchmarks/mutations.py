"""Plant faults in the default run's ONNX exports, and count those that are caught and located.

    python tests/benchmarks/mutations.py results [--sites 3] [--seed 0] [--models sentiment asr]

Each mutant gets its artifact's real fixture, and is run, judged and diagnosed as any row is. One
that fails or is approximate is caught. It is diagnosed again with every path and node name removed.
One that is not caught is a miss, unless the mutated node's result is the sound node's.
"""

import argparse
import random
import shutil
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from exportproof.arrays import load_arrays
from exportproof.diagnose.rows import FailingRow
from exportproof.formats.onnx.provenance import source_module
from exportproof.judge.fidelity import with_diagnosis
from exportproof.judge.gates import DEFAULTS
from exportproof.judge.rows import RowFolders, judge_row
from exportproof.plan.specs import QualifySpec
from exportproof.records import files
from exportproof.records.fixtures import Fixture
from exportproof.records.provenance import FILE
from exportproof.records.runs import BackendOptions, Run
from exportproof.records.summary import Summary
from exportproof.sources.specs import ModelSpec
from exportproof.steps import qualify
from exportproof.steps.job import Job
from exportproof.tasks.loading import make_task
from exportproof.tasks.source import Source
from exportproof.workers.specs import BackendSpec

ARTIFACTS = {"sentiment": "onnx-dynamic", "asr": "onnx"}
SOUND = ("onnx", "onnx-dynamic", "coreml-fp32")
GATES = DEFAULTS["fp32"]
LOOSE = {"atol": GATES.atol, "rtol": GATES.rtol}
STRICT = {"atol": 1e-5, "rtol": 1e-3}
ROUNDING = 1e-6  # of a node's result
POSITIONS = 256
BACKEND = BackendSpec(BackendOptions.of("onnxruntime"))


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
        tables = [n for n in self._of("Gather") if "position_emb" in (source_module(n) or "")]
        return {
            "transposed weight": (square, lambda n: self._change_weight(n, np.transpose)),
            "dropped bias": ([n for n in after_product if n.input[1] in self.weights], self._skip),
            "wrong epsilon": (self._of("LayerNormalization"), self._epsilon),
            "another activation": (self._of("Gelu"), self._relu),
            "2% scale error": (weighted, lambda n: self._change_weight(n, lambda w: w * 1.02)),
            "skipped mask": ([n for n in after_product if n.output[0] in scores], self._skip),
            "tanh GELU": (self._of("Gelu"), self._tanh),
            "position limit": (tables, self._limit),
        }

    def results_of(self, node, feeds):
        self.model.graph.output.append(onnx.ValueInfoProto(name=node.output[0]))
        session = onnxruntime.InferenceSession(self.model.SerializeToString())
        self.model.graph.output.pop()
        return [session.run(node.output[:1], feed)[0] for feed in feeds]

    def strip(self):
        for number, node in enumerate(self.nodes):
            node.name = f"node{number}"
            del node.metadata_props[:]

    def _of(self, op):
        return [node for node in self.nodes if node.op_type == op]

    def _maker(self, name):
        return self.producers[name].op_type if name in self.producers else None

    def _change_weight(self, node, change, index=1):
        tensor = self.weights[node.input[index]]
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

    def _tanh(self, node):
        del node.attribute[:]
        node.attribute.append(helper.make_attribute("approximate", "tanh"))

    def _limit(self, node):
        """As if the table had been cut at a length that no case reaches."""
        self._change_weight(node, lambda table: table[np.arange(len(table)).clip(0, POSITIONS)], 0)


class FoldersJob(Job):
    def folder(self, role):
        return self.inputs[role]


def allclose(folders, tolerance):
    """The usual check, on the first case's stored outputs. It uses nothing of the judge."""
    fixture = files.read(folders.fixture / "fixture.json", Fixture)
    call = files.read(folders.run / "run.json", Run).calls[0]
    port = load_arrays(folders.run / "outputs" / call.file)
    reference = load_arrays(folders.fixture / "reference" / fixture.sample(call.sample).file)
    return all(np.allclose(port[name], values, **tolerance) for name, values in reference.items())


def alarms(folders):
    return {
        "loose allclose": not allclose(folders, LOOSE),
        "strict allclose": not allclose(folders, STRICT),
    }


def changes_its_result(sound, mutant, fault, site, fixture):
    samples = files.read(fixture / "fixture.json", Fixture).samples
    feeds = [load_arrays(fixture / "inputs" / s.file) for s in samples if s.kind != "stress"]
    node = sound.faults()[fault][0][site]
    twin = next(other for other in mutant.nodes if other.output == node.output)
    pairs = zip(sound.results_of(node, feeds), mutant.results_of(twin, feeds), strict=True)
    return any(np.linalg.norm(b - a) > ROUNDING * np.linalg.norm(a) for a, b in pairs)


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
    qualify.run(QualifySpec(BACKEND), FoldersJob(folders.run, inputs, scratch, scratch, 1800))

    def diagnosis():
        return FailingRow(BACKEND, {}, folders, source, 1800).diagnosis(scratch)

    parity = judge_row(folders, GATES, {}, make_task)
    found = diagnosis() if parity.in_doubt else None
    parity = with_diagnosis(parity, found)
    result = {"planted": True, **alarms(folders)}
    result |= {"fails": parity.verdict == "fail", "approximate": parity.fidelity == "approximate"}
    print(f"{model.name}: {fault} in {module}: {parity.verdict}, {parity.fidelity}", flush=True)
    if not (result["fails"] or result["approximate"]):
        sound = Graph(model / "artifacts" / name / "model.onnx")
        missed = changes_its_result(sound, graph, fault, site, folders.fixture)
        print(f"  missed: {missed}. {found.explanation if found else ''}", flush=True)
        return result | {"missed": missed, "changes nothing": not missed}
    graph.strip()
    onnx.save(graph.model, scratch / "model.onnx")
    for column, located in (("located", found), ("located, no names", diagnosis())):
        result[column] = located.culprit == module
        print(f"  {column}: {result[column]}. {located.explanation}", flush=True)
    return result


def main(results, models, sites, seed):
    counts = defaultdict(Counter)
    for model in (results / name for name in models):
        source = Source(ModelSpec(), model / "checkpoint")
        graph = Graph(model / "artifacts" / ARTIFACTS[model.name] / "model.onnx")
        places = {fault: len(nodes) for fault, (nodes, _) in graph.faults().items()}
        del graph
        for fault, count in places.items():
            for site in random.Random(f"{seed} {fault}").sample(range(count), min(sites, count)):
                with tempfile.TemporaryDirectory() as scratch:
                    result = trial(model, source, fault, site, Path(scratch))
                for row in (fault, f"all of {model.name}", "all"):
                    counts[row].update({column: int(value) for column, value in result.items()})
        for row in files.read(results / "summary.json", Summary).rows:
            if row.model == model.name and row.artifact in SOUND and row.execution:
                run = model / "runs" / row.host / row.artifact / row.backend
                folders = RowFolders(run, model / "fixtures" / row.artifact, None)
                counts["sound"].update(rows=1, **{c: int(v) for c, v in alarms(folders).items()})
                counts["sound"].update([row.verdict, str(row.fidelity)])
    for row, columns in counts.items():
        print(f"{row}: {', '.join(f'{column} {count}' for column, count in columns.items())}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--models", nargs="+", default=list(ARTIFACTS), choices=ARTIFACTS)
    parser.add_argument("--sites", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))
