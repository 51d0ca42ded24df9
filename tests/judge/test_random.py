"""A source that draws noise: its steady outputs as usual, and its random ones by its own spread."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from tests.judge.ports import Checked
from tests.workflow.tiny import noise

CASES = [{"x": noise(seed, 2, 24)} for seed in (0, 1)]
NOISES = {
    "normal": lambda x: x + 0.1 * torch.randn_like(x),
    "one number for all": lambda x: x + 0.1 * torch.rand(()),
    "a single value": lambda x: x[0, 0] + 0.1 * torch.randn(()),
    "dropout": lambda x: functional.dropout(x, 0.1, training=True),
    "clipped": lambda x: (x + 0.1 * torch.randn_like(x)).relu(),
    "heavy tails": lambda x: x + 0.05 * torch.randn_like(x).exp(),
    "numpy": lambda x: x + 0.1 * torch.tensor(np.random.standard_normal(x.shape), dtype=x.dtype),
    "a random mask": lambda x: x.masked_fill(torch.rand_like(x) < 0.2, -1e4) / 1e4,
}


def encoder(mean_gain=1.0, latent=lambda z: z):
    return lambda x: {"mean": x * mean_gain, "latent": latent(x + 0.1 * torch.randn_like(x))}


@pytest.mark.parametrize("kind", NOISES)
def test_a_sound_port_passes_whatever_it_draws_and_one_far_off_fails(tmp_path, kind):
    checked = Checked(tmp_path, NOISES[kind], CASES)
    for seed in range(100, 112):
        parity = checked.judge(NOISES[kind], seed=seed)
        assert (parity.verdict, parity.reasons, parity.fidelity) == ("pass", (), None)
    assert '"output" is random' in parity.warnings[0]
    assert "times as far" in checked.judge(lambda x: NOISES[kind](x) + 4).reasons[0]


@pytest.mark.parametrize(
    ("port", "reason"),
    [
        (encoder(mean_gain=1.02), '"mean" is off by'),
        (encoder(latent=lambda z: z + torch.randn_like(z)), '"latent" is random, and lies'),
        (encoder(latent=lambda z: z.flip(1)), '"latent" is random, and lies'),
        (encoder(latent=lambda z: z + 5 * torch.eye(2, 24) * torch.eye(2, 1)), "is random, and"),
        (encoder(latent=lambda z: z * torch.nan), "NaN"),
        (encoder(latent=lambda z: z[:1]), "has the shape"),
    ],
)
def test_noise_in_one_output_excuses_no_real_fault(tmp_path, port, reason):
    assert reason in Checked(tmp_path, encoder(), CASES).judge(port).reasons[0]


def test_the_steady_part_of_a_random_output_meets_the_usual_gates(tmp_path):
    def model(gain):
        return lambda x: torch.cat([x * gain, x + torch.randn_like(x)], 1)

    checked = Checked(tmp_path, model(1), CASES)
    assert checked.judge(model(1)).verdict == "pass"
    assert "where the source is not random" in checked.judge(model(1.05)).reasons[0]


def test_a_port_that_lost_its_noise_is_named(tmp_path):
    parity = Checked(tmp_path, NOISES["normal"], CASES).judge(lambda x: x)
    assert "same values twice" in " ".join(parity.warnings)


def test_noise_that_only_a_probe_turns_up_blames_no_sound_port(tmp_path):
    def model(x, scale):
        return x + scale * torch.randn_like(x)

    checked = Checked(tmp_path, model, [{**case, "scale": np.zeros(1, "f")} for case in CASES])
    assert [sample.name for sample in checked.fixture.samples if sample.random] == ["other scale"]
    assert checked.judge(model).verdict == "pass"
    assert checked.judge(lambda x, scale: model(1.05 * x, scale)).verdict == "fail"


def test_an_output_of_random_length_is_never_called_a_pass(tmp_path):
    def speech(gain=1.0, stretch=1):
        return lambda x: gain * x.repeat(1, stretch * int(torch.randint(20, 30, ())))

    checked = Checked(tmp_path, speech(), CASES)
    assert checked.judge(speech()).verdict == "unchecked"
    assert checked.judge(speech(gain=2)).verdict == "fail"
    assert checked.judge(speech(stretch=4)).verdict == "fail"


class OwnGenerator(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.generator = torch.Generator()

    def forward(self, x):
        return x + 0.1 * torch.randn(x.shape, generator=self.generator)


def test_a_generator_of_the_models_own_is_noise_and_no_state(tmp_path):
    assert Checked(tmp_path, OwnGenerator(), CASES).judge(NOISES["normal"]).verdict == "pass"


class Counting(torch.nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += 1
        torch.rand(())  # as a layer drop does, even in eval mode
        return {"steady": x.tanh(), "count": x + self.calls / 100}


def test_state_is_no_noise_and_fails_unless_its_output_is_ignored(tmp_path):
    checked = Checked(tmp_path, Counting(), CASES)
    assert "does not repeat its own answer" in checked.judge(Counting()).reasons[0]
    parity = checked.judge(Counting(), ignore=["count"])
    assert (parity.verdict, parity.warnings, parity.fidelity) == ("pass", (), "exact")


@pytest.mark.parametrize("junk", [torch.nan, 0.0, "noise"])
def test_an_ignored_output_costs_no_probe_and_draws_no_warning(tmp_path, junk):
    def model(length=None):
        return lambda x: {
            "mean": x.sum(1) / (length or x.shape[1]),
            "junk": torch.randn_like(x) if junk == "noise" else torch.full_like(x, junk),
        }

    checked = Checked(tmp_path, model(), CASES, {"x": {1: "time"}})
    parity = checked.judge(lambda x: {**model()(x), "junk": x[:, :1] / 0}, ignore=["junk"])
    assert (parity.verdict, parity.warnings) == ("pass", ())
    assert checked.judge(model(24), ignore=["junk"]).reasons[0].startswith("probe time=")
