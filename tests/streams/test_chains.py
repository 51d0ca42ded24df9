"""A folder of graphs with no source, run as a chain; and chains that cannot be run."""

import numpy as np
import pytest

from exportproof.arrays import load_arrays
from exportproof.drivers.stream import Stream
from exportproof.errors import ExportproofError
from exportproof.judge.gates import DEFAULTS
from exportproof.judge.outputs import Expected
from exportproof.judge.steps import compared, joined, judge_steps
from tests.streams import filters
from tests.workflow.tiny import noise

GRAPHS = ["mixer", "summer"]


def with_summer(**keys):
    return {"mixer": {"path": "codec/mixer.onnx"}, "summer": {"path": "codec/summer.onnx", **keys}}


def configure(project, chain=filters.CHAIN, model=None, benchmark=False, **keys):
    pipelines = filters.stream(chain, **{"graphs": GRAPHS, **keys})
    codec = {"artifacts": "codec", "axes": {"T": filters.WINDOW}, "pipelines": pipelines}
    project.configure({"m": codec | (model or {})}, backends=["onnxruntime"], benchmark=benchmark)


@pytest.fixture
def project(project):
    filters.mixer(project.folder / "codec/mixer.onnx")
    filters.summer(project.folder / "codec/summer.onnx")
    return project


def test_the_real_time_factor_is_that_of_the_whole_stream(project):
    filters.mixer(project.folder / "codec/mixer_quant.onnx", scale=1.01)
    filters.summer(project.folder / "codec/summer_fp16.onnx", keeps=0)
    configure(project, benchmark={"rounds": 2, "runs": 3, "warmup": 0})
    outcome = project.compute()
    streams = {n: v for n, v in outcome.verdicts.items() if "/stream" in n}
    assert streams == {
        "m/stream/onnxruntime": "unchecked",
        "m/stream_quant/onnxruntime": "pass",
        "m/stream_fp16/onnxruntime": "fail",
    }
    assert outcome.verdicts["m/mixer/onnxruntime"] == "unchecked"
    assert "first wrong in window 2 of 8" in outcome.row("m/stream_fp16/onnxruntime")["reasons"][0]
    plain, quant, wrong = outcome.summary["pipelines"]
    p50 = outcome.row("m/stream/onnxruntime")["latency_ms"]["p50"]
    assert (plain["measured"], plain["label"]) == (True, "measured per 0.02 s window")
    assert plain["total_ms"] == pytest.approx(p50 / 8)
    assert plain["real_time_factor"] == pytest.approx(p50 / 8 / 20)
    assert quant["speedup"]["ratio"] == pytest.approx(plain["total_ms"] / quant["total_ms"])
    assert (wrong["total_ms"], wrong["unavailable"]) == (
        None,
        'stream_fp16 has the verdict "fail".',
    )
    assert "run chained" in (project.results / "summary.md").read_text()


def test_a_stored_reference_judges_a_chain_with_no_source(project):
    x = noise(0, 1, 5 * filters.WINDOW, filters.WIDTH)
    mixed = x @ (np.eye(3, dtype=np.float32) / 4 + 0.05)
    outputs = {"reference_y": np.tanh(mixed.cumsum(1)), "reference_mixed": mixed}
    project.case("whole.npz", x=x, reference_h_next=mixed.sum(1, keepdims=True), **outputs)
    configure(project, model={"reference": "whole.npz"})
    assert project.compute().verdicts == {"m/stream/onnxruntime": "pass"}
    (outputs,) = project.results.glob("m/runs/*/stream/onnxruntime/outputs/0000.npz")
    assert load_arrays(outputs)["y"].shape == (5, 1, filters.WINDOW, filters.WIDTH)


def test_graphs_whose_names_differ_are_chained_by_feed_or_not_at_all(project):
    filters.mixer(project.folder / "codec/mixer.onnx", output="features")
    configure(project)
    (reason,) = project.compute().row("m/stream/onnxruntime")["reasons"]
    assert reason.startswith("summer cannot be chained: none of its inputs (mixed, h) is cut")
    configure(project, {**filters.CHAIN, "feed": {"mixed": "features"}})
    assert project.compute().verdicts["m/stream/onnxruntime"] == "unchecked"


@pytest.mark.parametrize(
    ("chain", "message"),
    [
        ({"state": {"hh": "h_next"}}, 'names the input "hh", but there are mixer/x, summer/mixed'),
        ({"state": {"h": "next"}}, 'names the output "next", but there are mixer/mixed, summer/y'),
        ({"cut": {"audio.1": 4}}, '`chain.cut` names "audio", but the inputs are x'),
        ({"cut": {"x.3": 4}}, "Positions count from 0"),
        ({"cut": {"x.1": 5}}, "moves x on by 5, but a window takes only 4"),
        ({"feed": {"h": "h_next"}, "state": {}}, "feeds in a circle (summer to summer)"),
    ],
)
def test_a_chain_that_does_not_fit_its_graphs_says_what_they_have(project, chain, message):
    configure(project, {**filters.CHAIN, **chain})
    project.update(["export", "fixture"])
    assert message in (project.results / "m/fixtures/stream/step.json").read_text().replace(
        '\\"', '"'
    )


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"chain": {"state": {"h": "h_next"}}}, "chain.cut is missing"),
        ({"chain": {"cut": {"x": 4}}}, 'chain.cut has "x". Name each input once'),
        ({"window": None, "steps": 4}, "chain needs `window`"),
        ({"graphs": {"mixer": 2}}, "takes no counts"),
        (
            {"model": {"cases": "whole.npz", "artifacts": with_summer(reference="whole.npz")}},
            "leaves summer no row",
        ),
        (
            {"model": {"cases": "whole.npz", "artifacts": with_summer(gates={"atol": 0})}},
            "leaves summer no row",
        ),
        ({"model": {"source": "filter.py:build"}}, "chain needs `cases`"),
    ],
)
def test_a_chain_that_cannot_be_meant_is_refused_with_the_config(project, keys, message):
    project.write("filter.py", filters.SOURCE)
    project.case("whole.npz", x=noise(0, 1, 8, 3))
    configure(project, **keys)
    with pytest.raises(ExportproofError, match=message):
        project.plan()


def test_a_chain_has_the_models_gates_and_is_required_if_any_of_its_graphs_is(project):
    configure(project, model={"artifacts": with_summer(required=False, gates={"atol": 9})})
    chain = project.plan().steps[-1].spec.study.models[0].row("stream", "onnxruntime")
    assert (chain.required, chain.gates.atol) == (True, DEFAULTS["fp32"].atol)


def test_graphs_that_all_call_their_output_the_same_are_judged_by_the_last():
    stream = Stream({"x": (0, 1, 1)}, {"first": {"x": "x"}, "second": {"x": "first/output"}})
    port = stream(lambda _, inputs: {"output": inputs["x"] + 1}, {"x": np.arange(2)})
    for reference in ({"output": None}, {"wave": None}):
        assert compared(stream.record(), reference, port)["output"].tolist() == [[2], [3]]


def test_a_buffer_that_would_drop_frames_is_refused():
    stream = Stream({"x": (0, 2, 2)}, {"main": {"x": "x"}}, buffers={"main/x": (0, 1)})
    with pytest.raises(ExportproofError, match=r"keeps 1 on axis 0 of main/x, which has no room"):
        stream(lambda _, inputs: inputs, {"x": np.arange(4)})


def test_of_two_axes_that_fit_the_windows_are_joined_on_the_one_that_matches():
    reference = noise(0, 1, 8, 8)
    assert joined(Expected("y", reference), np.moveaxis(reference, 2, 0))[0].steps == (2, 8)


def test_windows_can_overlap_and_a_graph_can_run_once():
    calls = []

    def call(graph, inputs):
        calls.append(graph)
        return {"out": sum(array.sum() for array in inputs.values())}

    graphs = {"voice": {"x": "x"}, "decode": {"x": "x", "voice": "voice/out"}}
    stream = Stream({"x": (0, 3, 2)}, graphs, once=["voice"])
    assert stream(call, {"x": np.arange(8)})["out"].tolist() == [3 + 3, 3 + 9, 3 + 15]
    assert calls == ["voice", "decode", "decode", "decode"]


def test_a_buffer_gives_an_input_the_frames_before_it_and_zeros_at_the_start():
    stream = Stream({"x": (0, 2, 2)}, {"main": {"x": "x"}}, buffers={"main/x": (0, 3)})
    windows = stream(lambda _, inputs: inputs, {"x": np.arange(1, 7)})["x"]
    assert windows.tolist() == [[0, 1, 2], [2, 3, 4], [4, 5, 6]]


@pytest.mark.parametrize("shape", [(1, 2, 12), (12, 2), (1, 4, 6)])
def test_windows_are_joined_along_the_axis_that_the_reference_has_them_on(shape):
    reference, axis = noise(0, *shape), 1 if shape == (1, 4, 6) else shape.index(12)
    windows = np.stack(np.split(reference, 4, axis))
    stacked = windows.squeeze(axis + 1) if shape == (1, 4, 6) else windows
    expected, port = joined(Expected("y", reference), stacked)
    assert expected.steps == (axis, 4)
    np.testing.assert_array_equal(port, reference)


def test_a_loud_window_does_not_hide_a_quiet_one_that_is_wrong():
    reference = noise(0, 1, 400)
    reference[:, 200:300] *= 1e-3
    port = reference.copy()
    expected = Expected("y", reference, steps=(1, 4))
    assert judge_steps(expected, port, DEFAULTS["fp32"], "window").problems == []
    port[:, 200:300] = 0
    assert judge_steps(Expected("y", reference), port, DEFAULTS["fp32"], "window").problems == []
    assert judge_steps(expected, port, DEFAULTS["fp32"], "window").result.first_wrong_step == 3
