"""A generation's logits, a token at a time, so that memory does not grow with the text."""

import dataclasses
import math
from collections.abc import Iterator, Sequence

import numpy as np

from exportproof.arrays import Array
from exportproof.judge.allowances import settled_argmax
from exportproof.judge.metrics import signal_spread
from exportproof.judge.outputs import Expected, Judged, judge_output
from exportproof.records.verdicts import Breach, Decider, Gates, OutputResult, SampleResult

# Logits that spread less than this give a nearly even distribution, and so a small KL whatever the
# port does. Trained models have more; those with random weights much less.
FLAT = 1.0
LARGEST = ("max_abs_error", "tolerance_needed", "atol", "relative_error", "roundings")
WORST = dict.fromkeys(LARGEST, max) | {"snr_db": min, "cosine": min}


def judge_tokens(expected: Expected, port: Array, gates: Gates) -> Judged:
    if port.shape != expected.values.shape:
        return judge_output(expected, port, gates)
    count = port.shape[1]
    steps = [_judge_step(expected, port[:, step], step, gates) for step in range(count)]
    result = _together([judged.result for judged in steps])
    wrong = next((step for step, judged in enumerate(steps) if judged.problems), None)
    problem = None if wrong is None else steps[wrong].problems[0]
    breach = None if wrong is None else steps[wrong].result.breach
    # One text has too few tokens for a mean of its own, but must not hide among many sound ones.
    kl, limit = result.kl, gates.max_p99_kl
    if kl and limit is not None and (mean := float(np.mean(kl))) > limit:
        first = next(step for step, value in enumerate(kl) if value > limit)
        if wrong is None or first < wrong:
            wrong, breach = first, Breach("mean KL", mean, limit)
            problem = (
                f"has a KL of {kl[first]:.3g}, and of {mean:.3g} on average over this text "
                f"(max_p99_kl is {limit:g})"
            )
    if wrong is None:
        return Judged(result, [])
    result = dataclasses.replace(result, breach=breach, first_wrong_step=wrong + 1)
    return Judged(result, [f"is first wrong at token {wrong + 1} of {count}, where it {problem}"])


def _judge_step(whole: Expected, port: Array, step: int, gates: Gates) -> Judged:
    reference = whole.values[:, step]
    expected = dataclasses.replace(whole, values=reference, valid=None, argmax=False)
    by_kl = gates.precision == "quantised" and "min_snr_db" not in gates.written
    is_numeric = not by_kl or signal_spread(reference) < FLAT
    numeric = gates if is_numeric else dataclasses.replace(gates, min_snr_db=-math.inf)
    judged = judge_output(expected, port, numeric)
    if judged.result.max_abs_error is None:
        return judged
    assert whole.forced is not None
    ours, theirs = _log_softmax(reference), _log_softmax(port)
    with np.errstate(invalid="ignore"):  # a token that both rule out
        gaps = np.where(np.isneginf(ours), 0, ours - theirs)
    top = reference.argmax(1)
    flips = int((port.argmax(1) != top).sum())
    wrong = flips and int((settled_argmax(reference, port, whole.noise, gates) != top).sum())
    result = dataclasses.replace(
        judged.result,
        kl=(max(float((np.exp(ours) * gaps).sum(1).max()), 0.0),),
        surprise=float(np.take_along_axis(gaps, whole.forced[:, step, None], 1).sum()),
        flips=flips,
        near_ties=flips - wrong,
    )
    return Judged(result, judged.problems)


def _log_softmax(logits: Array) -> Array:
    shifted = logits.astype(np.float64) - logits.max(1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(1, keepdims=True))


def _together(steps: Sequence[OutputResult]) -> OutputResult:
    """A step that could not be measured makes every figure unknown, rather than small."""
    if not all(step.kl for step in steps):
        return OutputResult(steps[0].name, noise=steps[0].noise)
    figures: dict = {
        name: worst((v for step in steps if (v := getattr(step, name)) is not None), default=None)
        for name, worst in WORST.items()
    }
    for name in ("flips", "near_ties", "unmasked", "compared", "surprise"):
        figures[name] = sum(getattr(step, name) for step in steps)
    if any(step.roundings is None for step in steps):
        figures["roundings"] = None
    return dataclasses.replace(
        steps[0],
        **figures,
        mean_abs_error=float(np.mean([step.mean_abs_error or 0 for step in steps])),
        breach=None,
        kl=tuple(step.kl[0] for step in steps),
    )


class AllTokens:
    """The forced tokens of all the cases together, which the KL and agreement gates are over."""

    def __init__(self, cases: Sequence[SampleResult], gates: Gates):
        self.gates = gates
        self.outputs = [(case, output) for case in cases for output in case.outputs if output.kl]
        self.is_whole = len(self.outputs) == len(cases) > 0
        self.kl = np.array([value for _, output in self.outputs for value in output.kl])

    def metrics(self) -> dict[str, float]:
        """None at all if a case could not be measured, as they would leave out the worst."""
        if not self.is_whole:
            return {}
        flips, near_ties, surprise = (
            sum(getattr(output, name) for _, output in self.outputs)
            for name in ("flips", "near_ties", "surprise")
        )
        with np.errstate(over="ignore"):
            perplexity_ratio = float(np.exp(surprise / self.kl.size))
        return {
            "mean_kl": float(self.kl.mean()),
            "p99_kl": float(np.percentile(self.kl, 99)),
            "top1_agreement": 1 - flips / self.kl.size,
            "perplexity_ratio": perplexity_ratio,
            "forced_tokens": self.kl.size,
            "argmax_flips": flips,
            "argmax_near_ties": near_ties,
        }

    def misses(self) -> Iterator[tuple[Decider, str]]:
        """Each gate that is missed: the case that is the worst, and a sentence."""
        if not (found := self.metrics()):
            return
        case, worst = max(self.outputs, key=lambda pair: max(pair[1].kl))
        over, gates = f"over the cases' {self.kl.size:,} forced tokens", self.gates

        def decider(measure: str, value: float, limit: float) -> Decider:
            breach = Breach(measure, value, limit)
            return Decider(
                "case", case.name, worst.name, worst.max_abs_error, breach, is_overall=True
            )

        for name, measure in (("mean_kl", "mean KL"), ("p99_kl", "99th percentile of KL")):
            if (limit := getattr(gates, f"max_{name}")) is not None and found[name] > limit:
                text = f"The {measure} {over} is {found[name]:.3g} (max_{name} is {limit:g})."
                yield decider(measure, found[name], limit), text
        wrong = int(found["argmax_flips"] - found["argmax_near_ties"])
        if (agreement := 1 - wrong / self.kl.size) < gates.min_agreement:
            yield (
                decider("top-1 agreement", agreement, gates.min_agreement),
                f"The top token differs at {wrong:,} places {over}, near ties aside "
                f"(agreement {agreement:.3f}, min_agreement is {gates.min_agreement:g}).",
            )
