"""Whether a row that meets its gates does the source's arithmetic, or only comes close to it.

The outputs tell where they are quiet. Otherwise the row is in doubt, and the diagnosis holds each
module to its own rounding. docs/measurements.md has the figures behind the limits.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from exportproof.records.fixtures import SampleKind
from exportproof.records.verdicts import (
    Breach,
    Decider,
    Diagnosis,
    Fidelity,
    OutputResult,
    Parity,
    SampleResult,
)

# In multiples of the error that the reference's own rounding gives.
ROUNDING, BEYOND_ROUNDING = 8, 32
# As shares of an output's largest value. Above the first, a module's fault could hide in the
# noise. Below the second, a long sum in another order could be all that there is.
QUIET, MEASURABLE = 3e-6, 1e-5


@dataclass(frozen=True)
class FidelityFinding:
    fidelity: Fidelity | None
    sample: SampleResult | None = None  # where the error is the most roundings
    output: OutputResult | None = None


def from_outputs(samples: Sequence[SampleResult]) -> FidelityFinding:
    measured = [
        (sample, output)
        for sample in samples
        for output in sample.outputs
        if output.compared and not output.random
    ]
    if not measured:
        return FidelityFinding(None)
    beyond = [pair for pair in measured if is_beyond_rounding(pair[1])]
    worst = max(beyond or measured, key=lambda pair: pair[1].roundings or 0)
    if beyond:
        return FidelityFinding("approximate", *worst)
    is_exact = all(is_rounding(output, sample.kind) for sample, output in measured)
    is_random = any(output.random for sample in samples for output in sample.outputs)
    return FidelityFinding("exact" if is_exact and not is_random else None, *worst)


def is_rounding(output: OutputResult, kind: SampleKind) -> bool:
    """Whether it is plain that the error is rounding. Long probes are noisier, and may be."""
    is_quiet = kind != "case" or (output.relative_error or 0) <= QUIET
    return output.roundings is not None and output.roundings <= ROUNDING and is_quiet


def is_beyond_rounding(output: OutputResult) -> bool:
    """Whether rounding cannot explain the error. Never if the reference's own noise is unknown."""
    is_large = (output.roundings or 0) > BEYOND_ROUNDING
    return output.noise is not None and is_large and (output.relative_error or 0) > MEASURABLE


def with_finding(parity: Parity, finding: FidelityFinding) -> Parity:
    """A passing row, with what its outputs tell."""
    sample, output = finding.sample, finding.output
    if finding.fidelity != "approximate" or sample is None or output is None:
        return dataclasses.replace(parity, fidelity=finding.fidelity)
    evidence = (
        f'on {sample.kind} {sample.name}, "{output.name}" is off by {output.max_abs_error:.2g}, '
        f"which is {output.roundings:,.0f} times what the source's own rounding gives"
    )
    breach = Breach("error in roundings", output.roundings, BEYOND_ROUNDING)
    decider = Decider(sample.kind, sample.name, output.name, output.max_abs_error, breach)
    return _approximate(parity, evidence, decider)


def with_diagnosis(parity: Parity, diagnosis: Diagnosis | None) -> Parity:
    """The last word on a passing row whose outputs could not tell."""
    if parity.verdict != "pass" or parity.fidelity is not None:
        return parity
    fidelity = diagnosis.fidelity if diagnosis and parity.in_doubt else None
    if diagnosis and fidelity == "approximate":
        evidence = f"{diagnosis.culprit or 'a part of it'} is off by more than its own rounding"
        return _approximate(parity, evidence, None)
    if fidelity is None and parity.gates.exact:
        warning = "`exact` is asked for, but whether this row is exact cannot be told."
        return dataclasses.replace(parity, warnings=(warning, *parity.warnings))
    return dataclasses.replace(parity, fidelity=fidelity)


def _approximate(parity: Parity, evidence: str, decider: Decider | None) -> Parity:
    parity = dataclasses.replace(parity, fidelity="approximate")
    if parity.gates.exact:
        reason = f"It is approximate, and the gate `exact` is set: {evidence}."
        return dataclasses.replace(parity, verdict="fail", reasons=(reason,), decided_by=decider)
    warning = f"It is approximate: inside the gates, but with other arithmetic, as {evidence}."
    return dataclasses.replace(parity, warnings=(warning, *parity.warnings))
