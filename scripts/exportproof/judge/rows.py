"""A row's verdict: a pure function of its stored outputs, its fixture and its gates."""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from exportproof.arrays import load_arrays
from exportproof.errors import ExportproofError
from exportproof.judge.quantisation import quantisation_loss
from exportproof.judge.samples import Judge, not_finite
from exportproof.records import files
from exportproof.records.artifacts import Artifact
from exportproof.records.fixtures import Fixture, OutputRule, Sample
from exportproof.records.provenance import FILE, Provenance
from exportproof.records.runs import Call, Run
from exportproof.records.verdicts import Gates, OutputResult, Parity, SampleResult, Verdict
from exportproof.tasks.loading import make_task
from exportproof.tasks.protocol import Task

MOST_REASONS = 8
PURPOSES = {
    "first": "",
    "repeat": " when it is run again after the others",
    "unoptimised": " with the optimiser off",
}


@dataclass(frozen=True)
class RowFolders:
    """The results that a verdict is made from."""

    run: Path
    fixture: Path
    artifact: Path | None  # None for the source itself


def judge_row(
    folders: RowFolders, gates: Gates, rules: Mapping[str, OutputRule], task: Task | None = None
) -> Parity:
    """`task` is a user's own. A built-in one is found by the name in the fixture."""
    if error := files.read(folders.run / FILE, Provenance).error:
        return Parity("error", gates, reasons=(error,))
    run = files.read(folders.run / "run.json", Run)
    if run.unavailable:
        return Parity("unavailable", gates, reasons=(run.unavailable,))
    fixture = files.read(folders.fixture / "fixture.json", Fixture)
    judge = Judge(fixture, gates, rules, task or make_task(fixture.task))
    try:
        return _judge_calls(judge, run, folders)
    except ExportproofError as problem:
        return Parity("error", gates, run.execution, reasons=(str(problem),))


def _judge_calls(judge: Judge, run: Run, folders: RowFolders) -> Parity:
    fixture = judge.fixture
    reasons, warnings = _before_any_output(fixture, run, folders.artifact)
    samples = {sample.name: sample for sample in fixture.samples}
    firsts = {call.sample: call for call in run.calls if call.purpose == "first"}
    if firsts.keys() != samples.keys() or not any(s.kind == "case" for s in fixture.samples):
        raise ExportproofError("No case was compared.")

    results: dict[str, SampleResult] = {}
    for call in run.calls:
        sample = samples[call.sample]
        result = _judge_call(judge, sample, call, firsts[call.sample], folders)
        if call.purpose == "first":
            results[sample.name] = result
        elif results[sample.name].problems:
            continue  # it would only say the same again
        subject = f"{sample.kind.replace('stress', 'stress input')} {sample.name}"
        sentences = [
            f"{subject}{PURPOSES[call.purpose]}: {problem}." for problem in result.problems
        ]
        (warnings if sample.kind == "stress" else reasons).extend(sentences)

    cases = [result for result in results.values() if result.kind == "case"]
    answers = [case.answer for case in cases if case.answer]
    metrics, problems = judge.task.summarise(answers) if answers else ({}, [])
    reasons += problems
    outputs = [output for case in cases for output in case.outputs]
    if compared := [output for output in outputs if output.agreement is not None]:
        metrics |= {
            "argmax_agreement": min(output.agreement or 0.0 for output in compared),
            "argmax_flips": sum(output.flips for output in compared),
            "argmax_near_ties": sum(output.near_ties for output in compared),
        }
    if fixture.reference == "dequantised":
        loss, problems = quantisation_loss(judge, folders.fixture)
        metrics, reasons = metrics | loss, reasons + problems
    checked = fixture.reference not in (None, "itself")
    verdict: Verdict = "fail" if reasons else "pass" if checked else "unchecked"
    return dataclasses.replace(
        _worst(verdict, judge.gates, outputs),
        execution=run.execution,
        reasons=_shortened(reasons),
        warnings=_shortened(warnings),
        metrics=_finite(metrics),
        samples=tuple(map(_storable, results.values())),
        skipped=fixture.skipped,
    )


def _finite(metrics: Mapping[str, float]) -> dict[str, float]:
    """Strict JSON has no NaN, so such a metric is left unknown."""
    return {name: float(value) for name, value in metrics.items() if math.isfinite(value)}


def _storable(result: SampleResult) -> SampleResult:
    answer = result.answer
    answer = answer and dataclasses.replace(answer, metrics=_finite(answer.metrics))
    return dataclasses.replace(result, answer=answer)


def _before_any_output(
    fixture: Fixture, run: Run, folder: Path | None
) -> tuple[list[str], list[str]]:
    """The reasons and warnings that come from the source, the file and the placement."""
    reasons = [*filter(None, [fixture.unstable]), *fixture.problems]
    warnings = list(fixture.warnings)
    inspection = folder and files.read(folder / "artifact.json", Artifact).inspection
    for finding in inspection.findings if inspection else ():
        (warnings if finding.severity == "warning" else reasons).append(finding.message)
    if run.placement:
        reasons += run.placement.problems
        warnings += run.placement.warnings
    for name, ids in run.tokens.items():
        if ids != (wanted := fixture.sample(name).notes["token_ids"]):
            at = next(
                (i for i, (a, b) in enumerate(zip(ids, wanted, strict=False)) if a != b), None
            )
            detail = f"{len(ids)} tokens, not {len(wanted)}"
            if at is not None:
                detail = f"id {ids[at]} at position {at}, not {wanted[at]}"
            reasons.append(
                f"case {name}: the artifact's own tokenizer gives {detail} as the source's does."
            )
    return reasons, warnings


def _judge_call(
    judge: Judge, sample: Sample, call: Call, first: Call, folders: RowFolders
) -> SampleResult:
    if call.file is None:
        problem = f"the port broke: {(call.error or '').rstrip('.')}"
        return SampleResult(sample.name, sample.kind, problems=(problem,))
    port = load_arrays(folders.run / "outputs" / call.file)
    inputs = load_arrays(folders.fixture / "inputs" / sample.file)
    if judge.fixture.reference:
        reference = load_arrays(folders.fixture / "reference" / sample.file)
        return judge.sample(sample, inputs, reference, port)
    # With no reference, a port must still be finite, and agree with itself.
    problems = not_finite(port)
    if not any(values.size for values in port.values()):
        problems.append("the port gave no output")
    if not problems and call.purpose == "repeat" and first.file:
        before = load_arrays(folders.run / "outputs" / first.file)
        filled = {name: values for name, values in before.items() if values.size}
        problems += (
            dataclasses.replace(judge, task=Task()).sample(sample, inputs, filled, port).problems
        )
    return SampleResult(sample.name, sample.kind, problems=tuple(problems), cut=sample.cut)


def _worst(verdict: Verdict, gates: Gates, outputs: list[OutputResult]) -> Parity:
    """An output that could not be measured makes every figure unknown, rather than small."""
    if not outputs or any(output.max_abs_error is None for output in outputs):
        return Parity(verdict, gates)

    def known(name: str) -> list[float]:
        return [value for output in outputs if (value := getattr(output, name)) is not None]

    return Parity(
        verdict,
        gates,
        max_abs_error=max(known("max_abs_error")),
        mean_abs_error=max(known("mean_abs_error")),
        snr_db=min(known("snr_db"), default=None),
        cosine=min(known("cosine")),
        tolerance_needed=max(known("tolerance_needed")),
    )


def _shortened(sentences: Iterable[str]) -> tuple[str, ...]:
    distinct = list(dict.fromkeys(sentences))
    if len(distinct) <= MOST_REASONS + 1:
        return tuple(distinct)
    return (*distinct[:MOST_REASONS], f"And {len(distinct) - MOST_REASONS} more: see parity.json.")
