"""Streams that carry state, against a source that makes one pass over each whole case."""

import pytest

from exportproof.evidence.verifying import verify
from tests.project import Project
from tests.streams import filters

OWN_TASK = """
import numpy as np
import torch
from exportproof.drivers.stream import Stream
from exportproof.tasks import Encoded, OutputRule, Task


class Mixer(torch.nn.Module):
    def __init__(self, whole):
        super().__init__()
        self.mix = whole.mix

    def forward(self, x):
        return {"mixed": self.mix(x)}


class Summer(torch.nn.Module):
    def forward(self, mixed, h):
        sums = h + mixed.cumsum(1)
        return {"y": sums.tanh(), "h_next": sums[:, -1:]}


class InTwo(Task):
    outputs = {"y": OutputRule()}
    driver = Stream(
        {"x": (1, 4, 4)},
        {"mixer": {"x": "x"}, "summer": {"mixed": "mixer/mixed", "h": "summer/h"}},
        {"summer/h": "summer/h_next"},
    )

    def encode(self, case, length):
        arrays = np.load(case.tensors)
        return Encoded({"x": np.resize(arrays["x"], (1, 16, 3)), "h": arrays["h"]})

    def graphs(self, module):
        return {"mixer": Mixer(module).eval(), "summer": Summer().eval()}
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("streams"))


@pytest.fixture(scope="module")
def outcome(project):
    source, folder = filters.write_source(project), project.folder
    project.write("task.py", OWN_TASK)
    filters.summer(folder / "sound.onnx", with_mixer=True)
    filters.summer(folder / "drops.onnx", keeps=0, with_mixer=True)
    filters.mixer(folder / "parts/mixer.onnx")
    filters.summer(folder / "parts/summer.onnx")
    files = {name: {"path": f"{name}.onnx"} for name in ("sound", "drops")}
    functions = ("sound", "resets", "forgets_late", "never_resets")
    no_state = filters.stream({"cut": filters.CHAIN["cut"]})
    models = {
        "files": {
            "artifacts": {**files, "exported": {"format": "onnx"}},
            "pipelines": filters.stream(),
        },
        "unwired": {"artifacts": {"sound": files["sound"]}, "pipelines": no_state},
        "by-hand": {
            "artifacts": {name: {"python": f"by_hand.py:{name}"} for name in functions},
            "outputs": {"h_next": {"ignore": True}},  # they keep it to themselves
            "pipelines": no_state,
        },
        "parts": {"artifacts": "parts", "pipelines": filters.stream(graphs=["mixer", "summer"])},
        "feedback": {
            **filters.write_feedback(project),
            "artifacts": {name: {"python": f"feedback.py:{name}"} for name in ("sound", "wrong")},
            "pipelines": filters.stream({"cut": {"x.1": 1}, "state": {"h": "y"}}),
        },
        "task": {"task": "task.py:InTwo", "artifacts": {"two": {"format": "onnx"}}},
    }
    project.configure({n: {**source, **m} for n, m in models.items()}, backends=["onnxruntime"])
    return project.compute()


@pytest.mark.parametrize(
    "name",
    [
        "files/sound/onnxruntime",
        "files/exported/onnxruntime",
        "by-hand/sound/python",
        "parts/stream/onnxruntime",
        "task/two/onnxruntime",
        "feedback/sound/python",
    ],
)
def test_a_stream_that_carries_its_state_passes(outcome, name):
    row = outcome.row(name)
    assert (row["verdict"], row["reasons"]) == ("pass", []), outcome.output
    assert row["max_abs_error"] < 1e-6


@pytest.mark.parametrize(
    ("name", "window"),
    [
        ("files/drops/onnxruntime", 2),
        ("unwired/sound/onnxruntime", 2),
        ("by-hand/resets/python", 4),
    ],
)
def test_a_state_that_is_dropped_or_reset_fails_at_its_first_wrong_window(outcome, name, window):
    row = outcome.row(name)
    assert row["verdict"] == "fail"
    assert f'case 0: output "y" is first wrong in window {window} of 6, and' in row["reasons"][0]
    assert row["decided_by"]["step"] == window
    assert f"It is right until window {window}, so look first at the state" in row["diagnosis"]


def test_a_state_that_is_lost_only_after_the_longest_case_fails_on_a_longer_stream(outcome):
    row = outcome.row("by-hand/forgets_late/python")
    assert (row["verdict"], row["decided_by"]["kind"], row["decided_by"]["step"]) == (
        "fail",
        "probe",
        9,
    )


def test_an_output_that_is_state_too_is_still_compared(outcome):
    (reason, *_) = outcome.row("feedback/wrong/python")["reasons"]
    assert 'output "y" is first wrong in window 1 of 6' in reason


def test_a_state_that_outlives_its_stream_fails(outcome):
    row = outcome.row("by-hand/never_resets/python")
    assert row["verdict"] == "fail"
    assert 'case 1: output "y" is first wrong in window 1 of 4' in row["reasons"][0]


def test_the_call_that_gave_a_wrong_state_is_diagnosed_as_one_graph(outcome):
    dropped = outcome.row("files/drops/onnxruntime")["diagnosis"]
    assert '"h_next"' in dropped and "window 1 alone" in dropped
    unwired = outcome.row("unwired/sound/onnxruntime")["diagnosis"]
    assert "that call and the one before it are right" in unwired


def test_a_row_says_how_it_streamed_and_what_it_left_out(outcome):
    row = outcome.row("parts/stream/onnxruntime")
    assert row["cuts"] == {"1": "cut to 4 whole windows"}
    assert [(s["name"], s["reason"]) for s in row["skipped"]] == [
        ("2", "it is shorter than 2 windows: x.1 is 5 long, and a window 4")
    ]
    wiring = "fed summer/mixed from mixer/mixed, and carried summer/h from summer/h_next."
    assert any(wiring in note for note in row["notes"])
    assert [name for name in outcome.verdicts if name.startswith("parts/")] == [
        "parts/stream/onnxruntime"
    ]


def test_the_verdicts_of_streams_can_be_derived_again(project, outcome):
    assert verify(project.results).problems == []
