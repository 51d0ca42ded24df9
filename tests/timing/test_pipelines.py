import dataclasses
import json
from types import SimpleNamespace

import pytest

from exportproof.errors import ExportproofError
from exportproof.records.timings import Timing
from exportproof.timing.pipelines import roll_up
from exportproof.timing.statistics import latency
from tests.timing.codec import META

STREAM = {"graphs": ["ssl", "decode", "decode"], "once": "global", "window": "chunk * 0.04"}
MS = {"ssl": 100, "ssl_quant": 40, "decode": 10, "global": 500}


def planned(project, pipeline, **model):
    for name in MS:
        project.write(f"codec/{name}.onnx", "")
    project.write("codec/meta.json", json.dumps(META))
    settings = {"artifacts": "codec", "pipelines": {"p": pipeline}, **model}
    project.configure({"m": settings}, backends=["onnxruntime"], benchmark=True)
    return project.plan().steps[-1].spec.study.models[0]


def timing(ms, workload="default", spread=(0.99, 1, 1.01)):
    return Timing(workload, "input", {}, 1, latency([[ms * s] for s in spread]), 0, 0, 0, 0)


def rows(backend="onnxruntime", **changes):
    """What a roll-up reads of the summary's rows."""
    common = {"model": "m", "host": "h", "backend": backend, "max_abs_error": None, "snr_db": None}
    common |= {"verdict": "unchecked", "execution": "native"}
    return [
        SimpleNamespace(
            **common | {"artifact": name, "timings": (timing(ms),)} | changes.get(name, {})
        )
        for name, ms in MS.items()
    ]


def test_a_window_adds_up_its_graphs_and_leaves_out_what_runs_once(project):
    fp32, quant = roll_up(planned(project, STREAM), rows(ssl_quant={"max_abs_error": 0.25}))
    assert (fp32.variant, fp32.total_ms, fp32.once_ms, fp32.speedup) == ("fp32", 120, 500, None)
    assert fp32.real_time_factor == pytest.approx(0.3)
    assert fp32.ci95[0] < 120 < fp32.ci95[1]
    assert not fp32.estimate
    assert (quant.variant, quant.total_ms) == ("quant", 60)
    assert (quant.speedup.ratio, quant.speedup.outcome) == (2, "faster")
    ssl, decode, _ = quant.stages
    assert (ssl.artifact, ssl.speedup.ratio, ssl.max_abs_error) == ("ssl_quant", 2.5, 0.25)
    assert (decode.artifact, decode.calls, decode.speedup) == ("decode", 2, None)


@pytest.mark.parametrize("graph", ["decode", "global"])
@pytest.mark.parametrize(
    "change",
    [{"verdict": "error"}, {"verdict": "fail"}, {"verdict": "unavailable"}, {"timings": ()}],
)
def test_a_graph_without_a_sound_timing_makes_the_roll_up_unavailable(project, graph, change):
    results = roll_up(planned(project, STREAM), rows(**{graph: change}))
    assert [graph in result.unavailable for result in results] == [True, True]
    figures = {(r.total_ms, r.real_time_factor, r.once_ms, r.ci95, r.speedup) for r in results}
    assert figures == {(None,) * 5}


def test_a_failed_variant_leaves_the_others_their_figures(project):
    fp32, quant = roll_up(planned(project, STREAM), rows(ssl_quant={"verdict": "fail"}))
    assert (fp32.total_ms, quant.total_ms) == (120, None)


def test_variants_on_other_inputs_are_not_compared(project):
    other = dataclasses.replace(timing(40), input_sha256="shorter")
    _, quant = roll_up(planned(project, STREAM), rows(ssl_quant={"timings": (other,)}))
    assert (quant.speedup, quant.stages[0].speedup) == (None, None)


def test_one_process_gives_a_total_but_no_interval(project):
    _, quant = roll_up(
        planned(project, STREAM), rows(decode={"timings": (timing(10, spread=[1]),)})
    )
    assert (quant.total_ms, quant.ci95, quant.speedup) == (60, None, None)


def test_sampler_steps_are_an_estimate_for_each_artifact(project):
    results = roll_up(planned(project, {"steps": 20}), rows())
    assert {r.variant: r.total_ms for r in results} == {name: 20 * ms for name, ms in MS.items()}
    assert {(r.estimate, r.label, r.real_time_factor) for r in results} == {
        (True, "estimate for 20 steps", None)
    }


def test_an_estimate_counts_what_runs_once(project):
    pipeline = {"steps": 20, "graphs": {"decode": 2}, "once": ["global"]}
    (result,) = roll_up(planned(project, pipeline), rows())
    assert result.total_ms == 20 * 2 * 10 + 500


def test_all_graphs_are_taken_on_one_workload(project):
    model = planned(project, STREAM, workloads={"short": {}, "long": {}})
    timed = {name: {"timings": (timing(1, "short"), timing(9, "long"))} for name in MS}
    timed["ssl_quant"] = {"timings": (timing(9, "long"),)}
    fp32, quant = roll_up(model, rows(**timed))
    assert (fp32.total_ms, quant.unavailable) == (3, "ssl_quant was not timed on short.")


def test_an_emulator_gets_no_roll_up(project):
    emulated = {name: {"execution": "emulated", "timings": ()} for name in MS}
    assert roll_up(planned(project, STREAM), rows("coreml-emulated", **emulated)) == []


def test_a_changed_pipeline_changes_no_step_but_the_summary(project):
    planned(project, STREAM)
    before = project.plan().steps
    planned(project, {"steps": 4})
    assert [a.kind for a, b in zip(before, project.plan().steps, strict=True) if a != b] == [
        "summary"
    ]


@pytest.mark.parametrize(
    ("pipeline", "message"),
    [
        ({"graphs": ["ssl"]}, "needs either `window`"),
        ({"window": 1, "steps": 2}, "needs either `window`"),
        ({"graphs": ["decoder"], "steps": 2}, r'pipelines\.p\.graphs is "decoder".*"decode"'),
        ({"once": ["global"], "steps": 2}, "needs `graphs` too"),
        ({"window": "chunk * hop"}, 'needs "hop", and meta.json has no such number'),
        ({"window": 0}, "greater than 0"),
        ({"graphs": {"ssl": 0}, "steps": 2}, "greater than 0"),
        ({"step": 2}, 'Did you mean "steps"'),
    ],
)
def test_a_bad_pipeline_is_refused_with_its_key(project, pipeline, message):
    with pytest.raises(ExportproofError, match=message):
        planned(project, pipeline)
