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
