"""Faults of every kind, in graphs of every kind. Each row is run, judged and diagnosed for real."""

import copy
import dataclasses
import warnings

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from exportproof.diagnose import rows
from exportproof.formats.coreml.export import export as to_coreml
from exportproof.formats.onnx.export import export as to_onnx
from exportproof.records.artifacts import ExportOptions
from tests.diagnose.conftest import diagnosis_of, source_of, tiny
from tests.diagnose.models import WIDTH, Scale
from tests.diagnose.rows import Bench


def transposed(model):
    model.layers[1].attention.query.weight.data = (
        3 * model.layers[1].attention.query.weight.T.clone()
    )


def no_bias(model):
    model.layers[1].mlp[0].bias = None


def epsilon(model):
    model.layers[2].norm.eps = 0.1


def activation(model):
    for layer in model.layers:
        layer.mlp[1] = nn.ReLU()


def scale(model):
    model.head.weight.data *= 1.02
    model.head.bias.data *= 1.02


def no_mask(model):
    model.layers[1].attention.masks = False


FAULTS = {
    transposed: ("layers.1.attention.query", "Different arithmetic"),
    no_bias: ("layers.1.mlp.0", "missing or wrong bias"),
    epsilon: ("layers.2.norm", "Different arithmetic"),
    activation: ("layers.0.mlp.1", "Different arithmetic"),
    scale: ("head", "1.02 times"),
    no_mask: ("layers.1.attention", "Different arithmetic"),
}


def faulty(source, fault):
    module = copy.deepcopy(source.module)
    fault(module)
    return module


def traced(bench, module, names=True, **options):
    path = bench.folder / "port.onnx"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tensors = tuple(map(torch.tensor, bench.example.values()))
        options = {"dynamo": False, "verbose": False, "external_data": False} | options
        torch.onnx.export(module, tensors, path, input_names=list(bench.example), **options)
    if not names:
        model = onnx.load(path)
        for number, node in enumerate(model.graph.node):
            node.name = f"node{number}"
        onnx.save(model, path)
    return path


@pytest.mark.parametrize("names", [True, False], ids=["scopes", "bare"])
@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.__name__)
def test_a_fault_in_a_foreign_graph_is_located(project, fault, names):
    bench = Bench(project, source_of("encoder"), "masked")
    found = bench.diagnose(traced(bench, faulty(bench.source, fault), names))
    culprit, words = FAULTS[fault]
    assert (found.culprit, found.cause) == (culprit, "different arithmetic")
    assert words in found.explanation
    assert found.node in {node.name for node in onnx.load(bench.folder / "port.onnx").graph.node}


def test_the_series_tells_own_from_inherited_error(project):
    bench = Bench(project, source_of("encoder"), "masked")
    found = bench.diagnose(traced(bench, faulty(bench.source, no_bias), dynamo=True))
    names = [layer.name for layer in found.layers]
    at = names.index(found.culprit)
    assert found.culprit == "layers.1.mlp.0" and names[-1] == "head"
    assert all(layer.error < 1e-5 for layer in found.layers[:at])
    assert found.layers[at].own_error == pytest.approx(found.layers[at].error, rel=1e-3)
    assert all(layer.own_error < 1e-5 < layer.error for layer in found.layers[at + 1 :])


def test_arithmetic_on_sizes_is_not_named_as_the_node(project):
    bench = Bench(project, source_of("reshaping"))
    port = faulty(bench.source, lambda model: setattr(model.middle, "factor", 1.1))
    found = bench.diagnose(traced(bench, port, dynamic_axes={"x": {1: "time"}}))
    assert (found.culprit, found.node) == ("middle", "/middle/Mul")


def test_a_fault_in_a_core_ml_package_is_located_among_fp16_rounding(project):
    bench = Bench(project, source_of("encoder"), "masked")
    model = dataclasses.replace(bench.exportable, module=faulty(bench.source, no_bias))
    found = bench.diagnose(to_coreml(model, ExportOptions("fp16"), bench.folder), "fp16")
    assert (found.culprit, found.cause) == ("layers.1.mlp.0", "different arithmetic")
    assert "keep_fp32" not in found.explanation


FP16_FAULTS = {
    "overflowing": ("overflow", "FP16 ends at 65,504"),
    "underflowing": ("underflow", "FP16 loses digits below"),
    "cancelling": ("lost precision", "where FP16 numbers are 2 apart"),
    "masking": ("overflow", "became infinite"),
}


@pytest.mark.parametrize("name", FP16_FAULTS)
def test_an_fp16_fault_in_core_ml_gets_its_cause(project, name):
    bench = Bench(project, source_of(name))
    found = bench.diagnose(to_coreml(bench.exportable, ExportOptions("fp16"), bench.folder), "fp16")
    cause, words = FP16_FAULTS[name]
    assert (found.culprit, found.cause) == ("middle", cause)
    assert words in found.explanation and found.explanation.endswith("Try keep_fp32: auto.")


def test_a_constant_that_overflowed_in_an_fp16_onnx_file_is_found(project):
    bench = Bench(project, source_of("masking"))
    path = to_onnx(bench.exportable, ExportOptions("fp16"), bench.folder)
    found = bench.diagnose(path, "fp16", runtime="mlx")
    assert (found.culprit, found.cause) == ("middle", "overflow")


@pytest.mark.parametrize("name", ["overflowing", "underflowing", "cancelling"])
def test_an_fp16_fault_on_mlx_gets_its_cause(project, name):
    bench = Bench(project, source_of(name))
    found = bench.diagnose(traced(bench, bench.source.module), runtime="mlx", dtype="float16")
    assert (found.culprit, found.cause) == ("middle", FP16_FAULTS[name][0]), found.explanation


def test_a_native_core_ml_row_says_that_the_emulator_was_used(project):
    bench = Bench(project, source_of("overflowing"))
    bench.run(to_coreml(bench.exportable, ExportOptions("fp16"), bench.folder), "fp16")
    assert "found in the emulator" in bench.diagnosis("coreml").explanation


def test_a_fault_that_the_graph_does_not_repeat_is_left_to_the_runtime(project):
    bench = Bench(project, source_of("harmless"))
    bench.run(traced(bench, bench.source.module), spoil=lambda values: values * 1.5)
    found = bench.diagnosis("onnxruntime")
    assert (found.culprit, found.node, found.cause) == (None, None, None)
    assert "comes from how the row's runtime runs it" in found.explanation


def test_a_norm_that_was_folded_into_its_convolution_blames_their_block(project):
    project.case("waves/0.npz", x=np.random.default_rng(0).standard_normal((2, 6, 20), np.float32))
    bench = Bench(project, source_of("convolutions"), "waves")
    found = bench.diagnose(
        traced(bench, faulty(bench.source, lambda m: setattr(m.blocks[1][1], "eps", 0.1)))
    )
    assert found.culprit == "blocks.1"
    assert "does not separate blocks.1.0 from blocks.1.1" in found.explanation


FOLDING = {
    "coreml": lambda bench, module: to_coreml(
        dataclasses.replace(bench.exportable, module=module), ExportOptions("fp16"), bench.folder
    ),
    "dynamo": lambda bench, module: traced(bench, module, dynamo=True),
    "torchscript": traced,
    "bare": lambda bench, module: traced(bench, module, names=False),
}


@pytest.mark.parametrize("faulted", [0, 2])
@pytest.mark.parametrize("exporter", FOLDING)
def test_sound_blocks_with_folded_norms_have_no_error_of_their_own(project, exporter, faulted):
    project.case("waves/0.npz", x=np.random.default_rng(0).standard_normal((2, 6, 20), np.float32))
    bench = Bench(project, source_of("convolutions"), "waves")
    port = faulty(bench.source, lambda m: m.blocks[faulted][0].weight.data.mul_(1.2))
    found = bench.diagnose(FOLDING[exporter](bench, port), "fp16")
    block = f"blocks.{faulted}"
    assert found.culprit.startswith(block)
    assert [x.name for x in found.layers if x.own_error > 0.01 and block not in x.name] == []


def test_a_value_in_another_layout_of_the_same_shape_is_no_error(project):
    def unturned(model):
        model.there.turns = model.back.turns = False
        scale(model)

    square = np.random.default_rng(0).standard_normal((1, WIDTH, WIDTH), np.float32)
    project.case("square/0.npz", x=square)
    bench = Bench(project, source_of("turned"), "square")
    found = bench.diagnose(traced(bench, faulty(bench.source, unturned)))
    assert found.culprit == "head"
    assert [layer.name for layer in found.layers if layer.own_error > 1e-4] == ["head"]


def test_a_factor_that_was_moved_to_the_next_module_blames_nobody(project):
    def moved(model):
        attention = model.layers[0].attention
        for weight in (attention.query.weight, attention.query.bias):
            weight.data /= 8
        for weight in (attention.key.weight, attention.key.bias):
            weight.data *= 8
        epsilon(model)

    bench = Bench(project, source_of("encoder"), "masked")
    assert bench.diagnose(traced(bench, faulty(bench.source, moved))).culprit == "layers.2.norm"


def test_a_node_between_two_sound_modules_blames_neither(project):
    bench = Bench(project, source_of("dropping"))
    port = faulty(bench.source, lambda model: setattr(model, "middle", Scale(1.1)))
    assert bench.diagnose(traced(bench, port)).culprit == "middle"
    found = bench.diagnose(traced(bench, port, names=False))
    assert found.culprit is None
    assert "on the way into last" in found.explanation and "1.1 times" in found.explanation


def test_weights_in_an_external_file_are_read(project):
    bench = Bench(project, source_of("encoder"), "masked")
    path = traced(bench, faulty(bench.source, transposed), names=False)
    onnx.save(
        onnx.load(path), path, save_as_external_data=True, location="weights", size_threshold=8
    )
    assert bench.diagnose(path).culprit == "layers.1.attention.query"


def test_a_trace_that_breaks_leaves_an_explanation(project, monkeypatch):
    bench = Bench(project, source_of("encoder"), "masked")
    monkeypatch.setattr(rows.FailingRow, "_from_inside", lambda *_: 1 / 0)
    found = bench.diagnose(traced(bench, faulty(bench.source, scale)))
    assert found.culprit is None and "could not be compared: ZeroDivision" in found.explanation


def test_rows_without_values_to_compare_get_a_short_explanation(project):
    project.write(
        "port.py",
        """
        import numpy as np

        def wrong(folder):
            return lambda inputs: {"output": np.ones((1, 6, 8), np.float32)}

        def short(folder):
            return lambda inputs: {"output": np.ones((1, 6), np.float32)}
        """,
    )
    source = source_of("harmless")
    bench = Bench(project, source)
    traced(bench, source.module).rename(project.folder / "sound.onnx")
    artifacts = {name: {"python": f"port.py:{name}"} for name in ("wrong", "short")}
    artifacts["strict"] = {"path": "sound.onnx", "gates": {"min_snr_db": 300}}
    project.configure({"net": tiny("harmless", artifacts)}, backends=["onnxruntime"])
    outcome = project.compute()
    explanations = {
        "wrong/python": "runs no ONNX or Core ML graph",
        "short/python": "has the shape [1, 6] and not [1, 6, 8]",
        "strict/onnxruntime": "agree with the reference to within rounding",
    }
    for row, words in explanations.items():
        found = diagnosis_of(project, f"net/{row}")
        assert outcome.verdicts[f"net/{row}"] == "fail"
        assert words in found.explanation and found.culprit is None
