"""Core ML image inputs, in the emulator."""

import coremltools as ct
import numpy as np
import pytest
from torch import nn

from exportproof.errors import ExportproofError
from exportproof.fixtures import normalisation
from tests.forms.rows import Net, Row, package, pictures
from tests.tasks import tiny
from tests.tasks.direct import source_of

SHAPE = (1, 3, 12, 16)
SIGNED = {"scale": 1 / 127.5, "bias": [-1, -1, -1]}
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def signed(x):
    return x / 127.5 - 1


def normalised(cases, mean, std):
    mean, std = (np.float32(numbers).reshape(-1, 1, 1) for numbers in (mean, std))
    return [(x / 255 - mean) / std for x in cases]


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    return package(tmp_path_factory.mktemp("sound"), Net(), ct.ImageType("x", SHAPE, **SIGNED))


def test_a_sound_package_passes_whether_the_source_or_the_cases_normalise(sound):
    dummy = np.zeros(SHAPE, "f")
    inside = Row(Net(before=signed), sound, [dummy, *pictures()])
    outside = Row(Net(), sound, [dummy - 1, *map(signed, pictures(low=130, high=200))])
    assert (inside.verdict, inside.said) == ("pass", "")
    assert outside.verdict == "pass"
    assert "normalised as (pixel - [127.5]) / [127.5]" in outside.said
    assert not inside.fixture.skipped
    assert {"probe", "stress"} & {sample.kind for sample in inside.fixture.samples}


@pytest.mark.parametrize(
    "scaling",
    [
        {},
        {"scale": 1 / 127.5},
        {"scale": 1 / 255, "bias": [0, 0, 0]},
        {"scale": 1 / 127.5, "bias": [-1, -1, -126.5 / 127.5]},
    ],
)
def test_a_wrong_scale_or_bias_fails_even_where_it_could_give_the_same_values(tmp_path, scaling):
    path = package(tmp_path, Net(), ct.ImageType("x", SHAPE, **scaling))
    bright = pictures(low=130, high=200)
    assert Row(Net(before=signed), path, bright).verdict == "fail"
    assert Row(Net(), path, list(map(signed, bright))).verdict == "fail"


def test_cases_that_are_no_pictures_are_an_error_with_the_way_out(sound):
    noise = [np.random.default_rng(0).standard_normal(SHAPE, np.float32)]
    with pytest.raises(ExportproofError, match=r"scale and bias cannot be checked\. Give cases"):
        Row(Net(), sound, noise)


def test_without_cases_pictures_are_drawn(sound):
    assert Row(Net(before=signed), sound).verdict == "pass"
    assert Row(Net(before=lambda x: x / 255), sound).verdict == "fail"


@pytest.mark.parametrize(
    ("mean", "std", "low", "high", "found"),
    [
        (MEAN, STD, 90, 110, True),
        (MEAN[::-1], STD[::-1], 90, 110, True),
        (MEAN, [0.226], 10, 240, True),
        ([0.45], [0.225], 10, 240, True),
        ([0], [1], 0, 90, True),
        ([0.13066], [0.30811], 0, 255, True),
        ([0.45], [0.225], 60, 140, False),  # a mean of 0.25 or 0.65 would fit as well
        ([128 / 255], [128 / 255], 40, 200, False),
    ],
)
def test_a_normalisation_is_found_where_the_cases_settle_it(mean, std, low, high, found):
    picture = np.tile(np.arange(low, high + 1, dtype="f"), (1, 3, 1, 1))
    (case,) = normalised([picture], mean, std)
    result = normalisation.of_cases([channel.ravel().astype(float) for channel in case[0]])
    assert (result is not None) == found
    if found:
        np.testing.assert_allclose(result.pixels(case), picture, atol=1e-3)


def test_bgr_is_taken_on_trust_only_where_nothing_shows_the_sources_order(tmp_path):
    def as_bgr(module, mean):
        bias = [-n / 0.226 for n in mean]
        image = ct.ImageType("x", SHAPE, 1 / 255 / 0.226, bias, ct.colorlayout.BGR)
        return package(tmp_path, module, image)

    rescale = np.float32(0.226 / np.array(STD)).reshape(3, 1, 1)
    net, cases = Net(), normalised(pictures(), MEAN, STD)
    ported = Net()
    ported.stem.weight.data *= ported.stem.weight.new_tensor(rescale)
    assert Row(net, as_bgr(ported, MEAN), cases).verdict == "fail"
    ported.stem.weight.data = ported.stem.weight.data.flip(1)
    known = Row(net, path := as_bgr(ported, MEAN[::-1]), cases)
    assert known.verdict == "pass"
    assert "BGR" not in known.said
    unknown = Row(ported, path, normalised(pictures(), MEAN[::-1], [0.226]))
    assert unknown.verdict == "pass"
    assert "taken to be BGR too" in unknown.said


@pytest.mark.parametrize("colours", ["GRAYSCALE", "GRAYSCALE_FLOAT16"])
def test_grey_pictures_are_fed_too(tmp_path, colours):
    image = ct.ImageType("x", (1, 1, 12, 16), 1 / 128, -1, getattr(ct.colorlayout, colours))
    path = package(tmp_path, Net(1), image)
    assert Row(Net(1, lambda x: x / 128 - 1), path, pictures(1)).verdict == "pass"
    assert Row(Net(1, lambda x: x / 128), path, pictures(1)).verdict == "fail"


def test_an_fp16_image_takes_values_that_are_no_pixels(tmp_path):
    image = ct.ImageType("x", (1, 1, 12, 16), color_layout=ct.colorlayout.GRAYSCALE_FLOAT16)
    depths = [np.random.default_rng(0).random((1, 1, 12, 16), np.float32)]
    row = Row(Net(1), package(tmp_path, Net(1), image), depths)
    assert row.verdict == "pass"
    assert row.parity.max_abs_error < 1e-5


def test_an_image_of_flexible_size_is_probed_at_other_sizes(tmp_path):
    shape = ct.Shape((1, 3, ct.RangeDim(8, 32, 12), ct.RangeDim(8, 32, 16)))
    image, source = ct.ImageType("x", shape, **SIGNED), Net(before=signed)
    assert Row(source, package(tmp_path, Net(), image), pictures()).verdict == "pass"
    cropping = Row(source, package(tmp_path, Net(before=lambda x: x[..., :16]), image), pictures())
    assert cropping.verdict == "fail"
    assert all(reason.startswith("probe x[3]=") for reason in cropping.parity.reasons)


def test_each_enumerated_size_is_probed(tmp_path):
    image = ct.ImageType("x", ct.EnumeratedShapes([SHAPE, (1, 3, 20, 24)]), **SIGNED)
    cropping = package(tmp_path, Net(before=lambda x: x[..., :16]), image)
    row = Row(Net(before=signed), cropping, pictures())
    assert (row.verdict, row.fixture.skipped) == ("fail", ())


class Logits(nn.Module):
    def __init__(self, model, gains):
        super().__init__()
        self.model = model
        self.register_buffer("gains", model.classifier[1].weight.new_tensor(gains)[:, None, None])

    def forward(self, x):
        return self.model(x * self.gains).logits


def test_a_checkpoints_processor_decides_the_scale_and_bias(tmp_path):
    checkpoint = tiny.resnet(tmp_path / "resnet")
    settings = {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 32, "crop_pct": 0.9}
    scaling = {"image_mean": [0.41, 0.52, 0.33], "image_std": [0.2, 0.25, 0.4]}
    tiny.write_json(checkpoint / "preprocessor_config.json", settings | scaling)
    source = source_of(checkpoint)

    def row(gains):
        image = ct.ImageType("image", (1, 3, 32, 32), 1 / 255, [-0.41, -0.52, -0.33])
        return Row(source, package(tmp_path, Logits(source.module, gains), image))

    sound, one_std = row([5, 4, 2.5]), row([4, 4, 4])
    assert (sound.verdict, one_std.verdict) == ("pass", "fail")
    assert sound.parity.metrics["labels_equal"] == 1
