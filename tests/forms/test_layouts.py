"""Ports that have their channels last."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch

from exportproof.errors import ExportproofError
from exportproof.formats.quiet import quiet
from tests.forms.rows import Net, Row, pictures

CASES = [x / 255 for x in pictures()]
NHWC = (1, 12, 16, 3)


def to_nchw(x):
    return x.permute(0, 3, 1, 2)


def port(folder, module, shape=NHWC, free=()):
    path = Path(tempfile.mkdtemp(dir=folder), "port.onnx")
    names = {"input_names": ["x"], "dynamic_axes": {"x": {n: f"axis{n}" for n in free}}}
    with quiet():
        torch.onnx.export(module, (torch.zeros(shape),), str(path), dynamo=False, **names)
    return path


@pytest.mark.parametrize("cases", [CASES, None])
def test_a_sound_port_passes_and_is_named_as_channels_last(tmp_path, cases):
    row = Row(Net(), port(tmp_path, Net(before=to_nchw)), cases)
    assert row.verdict == "pass"
    assert "x [1, 12, 16, 3] with its channels last (NHWC)" in row.said


@pytest.mark.parametrize(
    "before", [lambda x: x.reshape(1, 3, 12, 16), lambda x: x.permute(0, 3, 2, 1)]
)
def test_a_port_that_mistakes_its_own_layout_fails(tmp_path, before):
    assert Row(Net(), port(tmp_path, Net(before=before)), CASES).verdict == "fail"


def test_a_wrong_weight_in_a_channels_last_port_is_located(tmp_path):
    wrong = Net(before=to_nchw)
    wrong.stem.weight.data *= 1.1
    row = Row(Net(), port(tmp_path, wrong), CASES)
    assert (row.verdict, row.diagnosis().culprit) == ("fail", "stem")


def test_probes_vary_the_height_and_width_and_never_the_channels(tmp_path):
    sound = Row(Net(), port(tmp_path, Net(before=to_nchw), free=(0, 1, 2)), CASES)
    assert (sound.verdict, sound.fixture.skipped) == ("pass", ())
    cropping = port(tmp_path, Net(before=lambda x: to_nchw(x[:, :, :16])), free=(0, 1, 2))
    reasons = Row(Net(), cropping, CASES).parity.reasons
    assert reasons
    assert all(reason.startswith("probe axis2=") for reason in reasons)


def test_a_source_that_has_its_channels_last_too_is_fed_as_it_is(tmp_path):
    path = port(tmp_path, Net(before=to_nchw))
    for cases in ([np.moveaxis(x, 1, -1) for x in CASES], None):
        row = Row(Net(before=to_nchw), path, cases)
        assert row.verdict == "pass"
        assert "NHWC" not in row.said


def test_another_order_of_axes_is_named_as_the_likely_cause(tmp_path):
    path = port(tmp_path, Net(before=lambda x: x.permute(0, 3, 2, 1)), (1, 16, 12, 3))
    with pytest.raises(ExportproofError, match="likely another axis order"):
        Row(Net(), path, CASES)


class Maps(Net):
    def forward(self, x):
        return self.after(self.stem(self.before(x)))


def to_nhwc(y):
    return y.permute(0, 2, 3, 1)


def test_outputs_are_transposed_back_and_a_wrong_one_still_fails(tmp_path):
    maps = Maps(before=to_nchw, after=to_nhwc)
    assert Row(Maps(), port(tmp_path, maps), CASES).verdict == "pass"
    maps.stem.weight.data *= 1.1
    wrong = Row(Maps(), port(tmp_path, maps), CASES)
    assert (wrong.verdict, wrong.diagnosis().culprit) == ("fail", "stem")


@pytest.mark.parametrize("side", [10, 12])  # at 10, the output has one shape in either layout
def test_an_output_alone_that_is_channels_last_fails_and_is_named(tmp_path, side):
    cases = [x[..., :side, :side] for x in CASES]
    row = Row(Maps(), port(tmp_path, Maps(after=to_nhwc), cases[0].shape), cases)
    assert row.verdict == "fail"
    assert "seems to have its channels last (NHWC)" in row.said


def test_a_shape_that_fits_either_layout_is_doubted_only_on_a_failure(tmp_path):
    cubes = [x[..., :3, :3] for x in CASES]
    same, other = (
        Row(Net(), port(tmp_path, net, (1, 3, 3, 3)), cubes) for net in (Net(), Net(before=to_nchw))
    )
    assert (same.verdict, same.said, other.verdict) == ("pass", "", "fail")
    assert "channels last (NHWC), that is the likely cause" in other.said


def test_a_port_that_breaks_on_an_undeclared_layout_is_told_the_likely_cause(project):
    project.write("nets.py", "from tests.forms.rows import Net")
    project.case("cases/0.npz", x=CASES[0])
    paths = {"free": (0, 1, 2, 3), "declared": ()}
    ports = {
        name: {"path": str(port(project.folder, Net(before=to_nchw), free=free))}
        for name, free in paths.items()
    }
    model = {"source": "nets.py:Net", "cases": "cases", "artifacts": ports}
    project.configure({"net": model}, backends=["onnxruntime"])
    outcome = project.compute()
    assert outcome.row("net/declared/onnxruntime")["verdict"] == "pass"
    broken = outcome.row("net/free/onnxruntime")
    assert broken["verdict"] == "error"
    assert "channels last (NHWC), that is the likely cause" in broken["reasons"][0]
