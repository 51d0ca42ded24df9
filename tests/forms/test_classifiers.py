"""Core ML classifiers, in the emulator."""

import coremltools as ct
import numpy as np
import pytest
from torch import nn

from exportproof.exporting.specs import ExportSpec
from exportproof.fixtures.labels import label_order
from exportproof.judge.readings import as_the_source
from exportproof.records.artifacts import Reading
from exportproof.steps import export
from exportproof.steps.job import Job
from tests.formats.modules import inspect
from tests.forms.rows import Net, Row, package, pictures
from tests.tasks import tiny
from tests.tasks.direct import source_of

CASES = [x / 255 for x in pictures()]
NAMES, NUMBERS = list("abcdef"), list(range(6))


def softmax(y):
    return y.softmax(-1)


def plain(y):
    return y


def classifier(folder, module, labels, shape=(1, 3, 12, 16), top=None, **options):
    config = ct.ClassifierConfig(labels, top)
    declared = ct.TensorType("x", shape, np.float32)
    return package(folder, module, declared, classifier_config=config, **options)


@pytest.mark.parametrize(
    ("source", "port", "labels", "verdict"),
    [
        (plain, plain, NUMBERS, "pass"),
        (plain, softmax, NUMBERS, "pass"),
        (softmax, softmax, NAMES, "pass"),
        (plain, lambda y: softmax(y.flip(-1)), NUMBERS[::-1], "pass"),
        (plain, softmax, [0, 1, 2, 3, 5, 4], "fail"),
        (plain, lambda y: softmax(1.02 * y), NUMBERS, "fail"),
        (plain, lambda y: softmax(y) / 2, NUMBERS, "fail"),
        (softmax, plain, NAMES, "fail"),
        (softmax, lambda y: softmax(softmax(y)), NAMES, "fail"),
        (lambda y: y.sigmoid(), lambda y: softmax(y.sigmoid()), NAMES, "fail"),
    ],
)
def test_scores_are_held_to_the_sources_label_by_label(tmp_path, source, port, labels, verdict):
    row = Row(Net(after=source), classifier(tmp_path, Net(after=port), labels), CASES)
    assert row.verdict == verdict
    assert "classLabel" not in row.said or verdict == "fail"
    assert ("labels of the artifact were not checked" in row.said) == (labels == NAMES)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_wrong_weight_behind_a_sure_softmax_fails_and_is_located(tmp_path, precision):
    def sure(gain=1, after=plain):
        net = Net(after=after)
        net.head.bias.data[0] = 7
        net.stem.weight.data *= gain
        return net

    def row(gain):
        path = classifier(tmp_path, sure(gain, softmax), NUMBERS, fp16=precision == "fp16")
        return Row(sure(), path, CASES, precision)

    sound, wrong = row(1), row(1.5)
    assert (sound.verdict, wrong.verdict) == ("pass", "fail")
    assert sound.parity.fidelity != "approximate"
    assert wrong.diagnosis().culprit == "stem"


def test_scores_are_found_among_other_outputs(tmp_path):
    port = Net(after=lambda y: (y.sum(1, keepdim=True), softmax(y)))
    path = classifier(tmp_path, port, NUMBERS, top="animal")
    total = inspect(path).outputs[-1]
    source = Net(after=lambda y: {"logits": y, total: y.sum(1, keepdim=True)})
    row = Row(source, path, CASES)
    assert (row.verdict, row.said) == ("pass", "")


def test_packages_with_other_labels_share_no_fixture(tmp_path):
    facets = []
    for labels in (NUMBERS, NUMBERS[::-1]):
        path = classifier(tmp_path, Net(), labels)
        job = Job(path.parent / "out", {}, tmp_path, tmp_path, 60)
        export.run(ExportSpec("coreml", "fp32", file=path), job)
        facets.append(job.facets)
    assert all(facets[0][name] != facets[1][name] for name in ("signature", "shapes"))


class Chances(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return softmax(self.model(x).logits)


def test_labels_are_held_to_the_checkpoints(tmp_path):
    source = source_of(tiny.resnet(tmp_path / "resnet"))
    names = [f"Thing {index}" for index in range(10)]
    sound, swapped = (
        Row(source, classifier(tmp_path, Chances(source.module), labels, (1, 3, 32, 32)))
        for labels in (names, [*names[:8], names[9], names[8]])
    )
    assert (sound.verdict, swapped.verdict) == ("pass", "fail")
    assert "label" not in sound.said
    assert "'Thing 8' is at position 9, not 8" in swapped.said


@pytest.mark.parametrize(
    ("labels", "order", "unchecked"),
    [
        (["crane", "tench", "crane"], (0, 1, 2), False),
        (["Tinca_tinca", "crane", "crane"], (1, 0, 2), False),
        (["background", "crane", "tench"], (1, 2, 0), True),
        ([1, 2, 3], (0, 1, 2), True),
    ],
)
def test_labels_are_matched_by_any_of_a_classes_names(labels, order, unchecked):
    found, warnings = label_order(labels, ["crane", "tench, Tinca tinca", "crane"])
    assert (found, any("not checked" in w for w in warnings)) == (order, unchecked)


def test_classes_that_share_a_label_need_only_one_of_their_scores():
    reading = Reading(scores="p", order=(0, 1, 2), shared=((0, 2),))
    reference = {"y": np.array([1.0, 2.0, 3.0])}
    for kept, read in ((3, [1, 2, 3]), (9, [1, 2, 9])):
        port = {"p": np.array([kept, 2, kept])}
        assert as_the_source(reading, reference, port, "fp32")["y"].tolist() == read
