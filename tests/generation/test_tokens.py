"""The judgement of forced tokens and of the free text, on logits that are made up."""

import numpy as np
import pytest

from exportproof.drivers.generation import Generation
from exportproof.judge.gates import gates_for
from exportproof.judge.samples import Judge
from exportproof.records.fixtures import FORCED, Fixture, Sample
from exportproof.tasks.loading import make_task

WORDS, STEPS = 200, 50
NOTES = {"pieces": [f"w{n}" for n in range(WORDS)], "special": [], "joiner": None}


def trained(lead=4.0, spread=3.0):
    """Word 0 is on top at every step, and word 1 that much behind it."""
    logits = np.random.default_rng(0).normal(0, spread, (1, STEPS, WORDS)).astype(np.float32)
    logits[..., 0] = logits.max(-1) + 4 * spread / 3
    logits[..., 1] = logits[..., 0] - lead
    return logits


def swapped(logits, steps):
    logits = logits.copy()
    logits[0, steps, 0], logits[0, steps, 1] = logits[0, steps, 1], logits[0, steps, 0]
    return logits


def noisy(logits, size):
    return logits + np.random.default_rng(1).normal(0, size, logits.shape).astype(np.float32)


def judged(precision, *pairs, kind="case", **written):
    """The problems and the metrics of a row, from the source's and the port's logits."""
    episode = Generation({}).record()
    fixture = Fixture("text-generation", "source", (), {}, notes=NOTES, episode=episode)
    gates = gates_for(precision, "float32", written, generates=True)
    judge, results = Judge(fixture, gates, {}, make_task(fixture.task)), []
    for source, port in pairs:
        outputs = {"logits": port, "tokens": port[0].argmax(-1)}
        inputs = {FORCED: source.argmax(-1)}
        results.append(judge.sample(Sample("a", kind, ""), inputs, {"logits": source}, outputs))
    overall = judge.over_all(results if kind == "case" else [])
    return [*(p for result in results for p in result.problems), *overall.problems], overall.metrics


def test_kl_is_of_the_port_from_the_source_in_nats():
    source, port = (np.log(np.float32([[chances]])) for chances in ([0.9, 0.1], [0.6, 0.4]))
    metrics = judged("int4", (source, port))[1]
    assert metrics["mean_kl"] == pytest.approx(0.9 * np.log(1.5) + 0.1 * np.log(0.25), rel=1e-5)
    assert metrics["perplexity_ratio"] == pytest.approx(1.5, rel=1e-5)


@pytest.mark.parametrize(
    ("precision", "sound", "too_much"), [("fp16", 0.02, 0.12), ("int8", 0.1, 0.7), ("int4", 0.7, 3)]
)
def test_each_precision_has_its_own_limit_on_kl(precision, sound, too_much):
    source = trained(lead=2)
    assert judged(precision, (source, noisy(source, sound)))[0] == []
    assert any("KL" in text for text in judged(precision, (source, noisy(source, too_much)))[0])


def test_looser_mean_kl_loosens_the_limits_that_follow_it():
    source = trained()
    pair = source, noisy(source, 0.9)
    assert judged("int8", pair)[0] and not judged("int8", pair, max_mean_kl=0.2)[0]


@pytest.mark.parametrize(
    ("precision", "tie", "no_tie"), [("fp16", 0.01, 0.1), ("fp32", 1e-5, 2e-3)]
)
def test_flip_at_a_near_tie_is_counted_and_excused_but_no_other(precision, tie, no_tie):
    source = trained(lead=tie)
    problems, metrics = judged(precision, (source, swapped(source, [7, 9])))
    assert problems == []
    assert (metrics["argmax_near_ties"], metrics["top1_agreement"]) == (2, 0.96)
    assert (metrics["same_text"], metrics["first_different_token"]) == (0, 8)
    assert metrics["source_margin"] == pytest.approx(tie, rel=0.1)
    source = trained(lead=no_tie)
    assert (
        "The top token differs at 2" in judged(precision, (source, swapped(source, [7, 9])))[0][-1]
    )


def test_other_text_fails_only_in_fp32():
    source = trained(lead=2e-3)
    pairs = [(source, swapped(source, [7])), *[(source, source)] * 4]
    (problem,) = judged("fp32", *pairs)[0]
    assert 'first differs at token 8, with "w1" for the source\'s "w0"' in problem
    assert judged("fp16", *pairs)[0] == []


def test_one_wrong_text_does_not_hide_among_many():
    source = trained()
    short = source[:, :2]
    problems, metrics = judged("int8", (short, noisy(short, 2)), *[(source, source)] * 8)
    assert metrics["mean_kl"] < 0.01 and metrics["p99_kl"] < 0.1
    assert "on average over this text" in problems[0]


def test_probe_is_held_to_kl_too():
    source = trained()
    assert judged("int8", (source, noisy(source, 2)), kind="probe")[0]


def test_logits_too_flat_for_kl_are_held_to_the_snr():
    source = trained(lead=0.1, spread=0.03)
    port = noisy(source, 0.03)
    port[..., 0] += 0.1
    problems, metrics = judged("int4", (source, port))
    assert metrics["mean_kl"] < 0.001 and "first wrong at token 1" in problems[0]


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_logit_that_is_not_finite_fails_and_leaves_no_figure(value):
    source, port = trained(), trained()
    port[0, 30, 100] = value
    problems, metrics = judged("int4", (source, port))
    assert "first wrong at token 31" in problems[0] and "mean_kl" not in metrics
