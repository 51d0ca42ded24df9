"""A row's verdict: a pure function of its stored outputs, its fixture and its gates."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from exportproof.arrays import load_arrays
from exportproof.errors import ExportproofError
from exportproof.judge import fidelity
from exportproof.judge.answers import AnswerCheck
from exportproof.judge.gates import DEFAULTS, gates_for
from exportproof.judge.others import load_others
from exportproof.judge.quantisation import quantisation_loss
from exportproof.judge.samples import SINGLE, Judge, not_finite
from exportproof.records import files
from exportproof.records.artifacts import Artifact
from exportproof.records.fixtures import Fixture, OutputRule, Sample
from exportproof.records.provenance import FILE, Provenance
from exportproof.records.runs import Call, Run
from exportproof.records.verdicts import Decider, Gates, OutputResult, Parity, SampleResult, Verdict

MOST_REASONS = 8
PURPOSES = {
    "first": "",
    "repeat": " when it is run again after the others",
    "unoptimised": " with the optimiser off",
}
ONLY_PROBES = (
    "The cases pass, and a probe fails. If no caller would send its input, pin that input or tie "
    "its axes under `probes`."
)
DRAWS_NOISE = (
    "The graph draws noise, so it was not held to its own earlier answer. With `reference: itself` "
    "it is held to the spread of its own draws."
)
FROZEN = (
    "The port gave the same values twice, where the source draws noise: its noise was dropped, or "
    "became a constant."
)


@dataclass(frozen=True)
class RowFolders:
    """The results that a verdict is made from."""

    run: Path
    fixture: Path
    artifact: Path | None  # None for the source itself


def judge_row(
    folders: RowFolders,
    gates: Gates,
    rules: Mapping[str, OutputRule],
    task_named: Callable[[str], AnswerCheck],
) -> Parity:
    """The verdict. `task_named` gives the task whose name the fixture has."""
    if error := files.read(folders.run / FILE, Provenance).error:
        return Parity("error", gates, reasons=(error,))
    run = files.read(folders.run / "run.json", Run)
    if run.unavailable:
        return Parity("unavailable", gates, reasons=(run.unavailable,))
    fixture = files.read(folders.fixture / "fixture.json", Fixture)
    judge = Judge(fixture, gates, rules, task_named(fixture.task))
    try:
        return _judge_calls(judge, run, folders)
    except ExportproofError as problem:
        return Parity("error", gates, run.execution, reasons=(str(problem),))


def _judged_calls(judge: Judge, run: Run, folders: RowFolders) -> list[tuple[Call, SampleResult]]:
    """Without a second call of a sample that has failed already, which would say the same."""
    samples = {sample.name: sample for sample in judge.fixture.samples}
    firsts = {call.sample: call for call in run.calls if call.purpose == "first"}
    if firsts.keys() != samples.keys() or not any(s.kind == "case" for s in samples.values()):
        raise ExportproofError("No case was compared.")
    judged, earlier = [], dict[str, SampleResult]()
    for call in run.calls:
        first = earlier.get(call.sample)
        if first is None or not first.problems:
            result = _judge_call(judge, samples[call.sample], call, firsts[call.sample], folders)
            earlier.setdefault(call.sample, result)
            judged.append((call, _called_again(judge, call, first, result) if first else result))
    return judged


def _called_again(
    judge: Judge, call: Call, first: SampleResult, again: SampleResult
) -> SampleResult:
    """A budget counts a case's first call, so it excuses no change that only a later one has."""
    # Without its optimiser, a quantised graph rounds in other places.
    may_differ = call.purpose == "unoptimised" and judge.gates.precision == "quantised"
    if may_differ or again.answer is None or (first.answer and first.answer.is_changed):
        return again
    problems = dict.fromkeys([*again.problems, *again.answer.changes])
    return dataclasses.replace(again, problems=tuple(problems))


def _judge_calls(judge: Judge, run: Run, folders: RowFolders) -> Parity:
    fixture = judge.fixture
    home = folders.artifact
    artifact = files.read(home / "artifact.json", Artifact) if home else None
    reasons, warnings = _before_any_output(judge, run, artifact)
    if (
        not fixture.reference
        and artifact
        and artifact.inspection
        and artifact.inspection.may_draw()
    ):
        judge = dataclasses.replace(judge, repeats=False)
        warnings.append(DRAWS_NOISE)
    judged = _judged_calls(judge, run, folders)
    firsts = judge.together([result for call, result in judged if call.purpose == "first"])
    judged = [(call, next(firsts) if call.purpose == "first" else own) for call, own in judged]
    for call, result in judged:
        subject = f"{result.kind.replace('stress', 'stress input')} {result.name}"
        sentences = [f"{subject}{PURPOSES[call.purpose]}: {text}." for text in result.problems]
        warnings += sentences if result.kind == "stress" else result.warnings
        reasons += () if result.kind == "stress" else sentences
    loss = quantisation_loss(judge, folders.fixture)
    results = [loss.included_in(result) for call, result in judged if call.purpose == "first"]
    deciding = [result for _, result in judged if result.kind != "stress"]
    everything = [output for result in deciding for output in result.outputs]
    checked = fixture.reference not in (None, "itself", "lone")
    if fixture.reference and not reasons and not any(output.compared for output in everything):
        checked = False
        if not any(output.random for output in everything):
            reasons.append("Every output is empty or masked on every input: nothing was compared.")

    cases = [result for result in results if result.kind == "case"]
    overall = (judge if fixture.reference else judge.without_budget).over_all(cases)
    metrics = overall.metrics | _argmax_metrics(cases) | loss.metrics
    # An overspent budget comes first, or many cases' reasons would crowd it out.
    at = 0 if judge.gates.has_budget else len(reasons)
    reasons[at:at] = overall.problems
    reasons += loss.problems
    warnings = [*overall.warnings, *warnings]
    decider = _decider(cases) or overall.decider or _decider(deciding)
    if mislabelled := _mislabelled(artifact, judge.gates):
        (reasons if decider else warnings).insert(0, mislabelled)
    warnings += fixture.reading.doubts if decider else ()
    notes = [note for result in cases for note in result.notes]
    notes += [ONLY_PROBES] if decider and decider.kind == "probe" and not judge.generates else []
    verdict: Verdict = "fail" if reasons else "pass" if checked else "unchecked"
    probes = _steady(result for result in results if result.kind in ("probe", "workload"))
    parity = dataclasses.replace(
        _worst(verdict, judge.gates, _steady(cases)),
        execution=run.execution,
        reasons=_shortened(reasons),
        warnings=_shortened(warnings),
        metrics=_finite(metrics),
        samples=tuple(map(_storable, results)),
        skipped=fixture.skipped,
        notes=_shortened(notes),
        max_probe_error=_worst(verdict, judge.gates, probes).max_abs_error,
        decided_by=decider,
        in_doubt=verdict == "fail",
        quality=overall.quality,
    )
    is_fp32 = judge.gates.precision == "fp32" and fixture.reference != "dequantised"
    if verdict != "pass" or not is_fp32:
        return parity
    finding = fidelity.from_outputs(deciding)
    has_graph = bool(artifact and artifact.inspection and fixture.reference == "source")
    has_graph &= fixture.episode is None
    in_doubt = has_graph if finding.fidelity is None else finding.fidelity == "approximate"
    return fidelity.with_finding(dataclasses.replace(parity, in_doubt=in_doubt), finding)


def _argmax_metrics(cases: Sequence[SampleResult]) -> dict[str, float]:
    if not (compared := [output for output in _steady(cases) if output.agreement is not None]):
        return {}
    flips, near_ties, argmaxes = (
        sum(getattr(output, name) for output in compared)
        for name in ("flips", "near_ties", "argmaxes")
    )
    return {
        "overall_argmax_agreement": 1 - (flips - near_ties) / argmaxes,
        "argmax_agreement": min(output.agreement or 0.0 for output in compared),
        "argmax_flips": flips,
        "argmax_near_ties": near_ties,
    }


def _steady(results: Iterable[SampleResult]) -> list[OutputResult]:
    return [output for result in results for output in result.outputs if not output.random]


def _decider(results: Iterable[SampleResult]) -> Decider | None:
    for result in (result for result in results if result.problems):
        missed = (o for o in result.outputs if o.breach or not (o.compared or o.max_abs_error == 0))
        output = next(missed, None) or OutputResult("")
        return Decider(
            result.kind,
            result.name,
            output.name or None,
            output.max_abs_error,
            output.breach,
            output.first_wrong_step,
        )
    return None


def held_precision(artifact: Artifact | None, gates: Gates) -> str | None:
    """What a file holds, where that is less than its gates assume."""
    held = artifact and artifact.inspection and artifact.inspection.precision
    if not held or (artifact and artifact.baseline != "source"):
        return None
    kinds = list(DEFAULTS)
    is_lower = kinds.index(gates_for(held, "float32", {}).precision) > kinds.index(gates.precision)
    return held if is_lower else None


def _mislabelled(artifact: Artifact | None, gates: Gates) -> str | None:
    if (held := held_precision(artifact, gates)) is None:
        return None
    kind = "FP16" if held == "fp16" else f"quantised ({held})"
    return (
        f"The file is {kind}, but is held to the gates of {gates.precision.upper()}. "
        f"Write `precision: {held}` for this artifact, to judge it as what it is."
    )


def _finite(metrics: Mapping[str, float]) -> dict[str, float]:
    """Strict JSON has no NaN, so such a metric is left unknown."""
    return {name: float(value) for name, value in metrics.items() if math.isfinite(value)}


def _storable(result: SampleResult) -> SampleResult:
    answer = result.answer
    answer = answer and dataclasses.replace(answer, metrics=_finite(answer.metrics))
    return dataclasses.replace(result, answer=answer)


def _before_any_output(
    judge: Judge, run: Run, artifact: Artifact | None
) -> tuple[list[str], list[str]]:
    """The reasons and warnings that come from the source, the file and the placement."""
    fixture = judge.fixture
    reasons = [*filter(None, [fixture.unstable]), *fixture.problems]
    reasons += judge.unless_ignored(fixture.output_problems)
    warnings = [*fixture.warnings, *judge.unless_ignored(fixture.output_warnings)]
    if inspection := artifact and artifact.inspection:
        is_random = any(sample.random for sample in fixture.samples if sample.kind == "case")
        is_random &= fixture.reference != "lone"  # a file's noise cannot vouch for itself
        for finding in inspection.findings:
            warns = finding.severity == "warning" or (finding.is_noise and is_random)
            (warnings if warns else reasons).append(finding.message)
        known = {SINGLE, *inspection.outputs, *fixture.typical, *fixture.output_warnings}
        warnings += [
            f'`outputs` ignores "{name}", but neither the reference nor this port has that output.'
            for name in sorted(judge.ignored - known)
        ]
    if run.placement:
        reasons += run.placement.problems
        warnings += run.placement.warnings
    for name, ids in run.tokens.items():
        if not fixture.sample(name).is_tokenised_as(ids):
            wanted = fixture.sample(name).notes["token_ids"]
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
    before = first.file if call.purpose == "repeat" else None
    earlier = load_arrays(folders.run / "outputs" / before) if before else {}
    if judge.fixture.reference:
        reference = load_arrays(folders.fixture / "reference" / sample.file)
        others = load_others(folders.fixture, sample)
        result = judge.sample(sample, inputs, reference, port, others)
        is_frozen = earlier and all(np.array_equal(a, port.get(n, ())) for n, a in earlier.items())
        if is_frozen and any(output.random for output in result.outputs):
            return dataclasses.replace(result, warnings=(*result.warnings, FROZEN))
        return result
    # With no reference, a port must still be finite, and agree with itself.
    kept = {name: values for name, values in port.items() if name not in judge.ignored}
    problems = not_finite(kept)
    if not any(values.size for values in kept.values()):
        problems.append("the port gave no output")
    if not problems and earlier and judge.repeats:
        problems += (
            dataclasses.replace(judge, task=AnswerCheck())
            .sample(sample, inputs, earlier, port)
            .problems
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
        cosine=min(known("cosine"), default=None),
        tolerance_needed=max(known("tolerance_needed")),
    )


def _shortened(sentences: Iterable[str]) -> tuple[str, ...]:
    distinct = list(dict.fromkeys(sentences))
    if len(distinct) <= MOST_REASONS + 1:
        return tuple(distinct)
    return (*distinct[:MOST_REASONS], f"And {len(distinct) - MOST_REASONS} more: see parity.json.")
