"""The loss from quantisation: torch on a file's dequantised weights, against the source."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

from exportproof.arrays import load_arrays
from exportproof.judge.gates import DEFAULTS
from exportproof.judge.samples import Judge
from exportproof.records.verdicts import Answer, OutputResult, SampleResult


@dataclass(frozen=True)
class Loss:
    """It is the same on every backend."""

    metrics: dict[str, float]
    problems: list[str]  # sentences that fail the row
    answers: dict[str, Answer]  # by case

    def included_in(self, case: SampleResult) -> SampleResult:
        """The case with its answer held against the source's, so that a budget sees both steps."""
        answer, first = case.answer, self.answers.get(case.name)
        if answer is None or first is None:
            return case
        scores = first.scores and answer.scores and (first.scores[0], answer.scores[1])
        is_changed = first.is_changed or answer.is_changed
        answer = dataclasses.replace(answer, scores=scores, is_changed=is_changed)
        return dataclasses.replace(case, answer=answer)


def quantisation_loss(judge: Judge, fixture: Path) -> Loss:
    if judge.fixture.reference != "dequantised":
        return Loss({}, [], {})
    quantised = dataclasses.replace(judge, gates=DEFAULTS["quantised"])
    outputs: list[OutputResult] = []
    results, reasons = [], []
    for sample in (sample for sample in judge.fixture.samples if sample.kind == "case"):
        parts = ("inputs", "source", "reference")
        inputs, source, port = (load_arrays(fixture / part / sample.file) for part in parts)
        result = quantised.sample(sample, inputs, source, port)
        steady = [output for output in result.outputs if output.name not in sample.random]
        outputs += steady
        results.append(result)
        reasons += [
            f'case {sample.name}: once quantised, output "{output.name}" {excess}.'
            for output in steady
            if (excess := _excess(output, judge))
        ]
    answers = {case.name: case.answer for case in quantised.together(results) if case.answer}
    # Of the task's metrics, those that compare two answers.
    summarised = judge.task.summarise(list(answers.values()))[0] if answers else {}
    metrics = {
        name: value
        for name, value in summarised.items()
        if name.startswith(("max_", "min_")) or name.endswith("_equal")
    }
    errors = [output.max_abs_error for output in outputs if output.max_abs_error is not None]
    if errors and len(errors) == len(outputs):
        metrics["max_abs_error"] = max(errors)
        if ratios := [output.snr_db for output in outputs if output.snr_db is not None]:
            metrics["snr_db"] = min(ratios)
    return Loss(
        {f"quantisation_{name}": value for name, value in metrics.items()}, reasons, answers
    )


def _excess(output: OutputResult, judge: Judge) -> str | None:
    floor, limit = judge.gates.min_quantisation_snr_db, judge.gates.max_quantisation_error
    floor = DEFAULTS["quantised"].min_snr_db if floor is None else floor
    if output.max_abs_error is None:
        return "is not finite, or has another shape"
    if output.unmasked:
        return f"no longer masks {output.unmasked:,} of the values that the source masks"
    if output.snr_db is not None and output.snr_db < floor:
        return f"has an SNR of {output.snr_db:.1f} dB (min_quantisation_snr_db is {floor:g})"
    if limit is not None and output.max_abs_error > limit:
        return f"is off by {output.max_abs_error:.3g} (max_quantisation_error is {limit:g})"
    return None
