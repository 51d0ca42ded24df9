"""One call of a port, against the fixture: every output, and then the task's own check."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from exportproof.arrays import Array, Arrays
from exportproof.errors import ExportproofError
from exportproof.judge.outputs import Expected, judge_output
from exportproof.records.fixtures import Fixture, OutputRule, Sample
from exportproof.records.verdicts import Gates, OutputResult, SampleResult
from exportproof.tasks.protocol import Pair, Task

SINGLE = "output"


@dataclass(frozen=True)
class Judge:
    fixture: Fixture
    gates: Gates
    rules: Mapping[str, OutputRule]  # the user's, over the task's
    task: Task

    def __post_init__(self) -> None:
        limits: dict = {n: v for n, v in self.task.limits.items() if n not in self.gates.written}
        object.__setattr__(self, "gates", dataclasses.replace(self.gates, **limits))

    def sample(
        self, sample: Sample, inputs: Arrays, reference: Arrays, port: Arrays
    ) -> SampleResult:
        expected, port = self.matched(sample, inputs, reference, port)
        results, problems, wrong = [], [], []
        for name, wanted in expected.items():
            if name not in port:
                results.append(OutputResult(name))
                problems.append(
                    f'output "{name}" is missing (the port has {", ".join(port) or "none"})'
                )
                wrong.append(name)
                continue
            judged = judge_output(wanted, port[name], self.gates)
            results.append(judged.result)
            problems += [f'output "{name}" {problem}' for problem in judged.problems]
            wrong += [name] if judged.problems else []
        problems += self._other_pairings({name: expected[name] for name in wrong}, port)
        problems += not_finite({name: a for name, a in port.items() if name not in reference})

        answer = None
        if sample.kind == "case" and all(result.max_abs_error is not None for result in results):
            notes = {**self.fixture.notes, **sample.notes}
            pair = Pair(inputs, reference, port, sample.label, notes, self.gates, sample.noise)
            if answer := self.task.compare(pair):
                answer = dataclasses.replace(answer, label=sample.label)
                problems += answer.problems
        return SampleResult(
            sample.name, sample.kind, tuple(results), answer, tuple(problems), sample.cut
        )

    def matched(
        self, sample: Sample, inputs: Arrays, reference: Arrays, port: Arrays
    ) -> tuple[dict[str, Expected], dict[str, Array]]:
        """The outputs that this port owes, and its own under the reference's names."""
        expected = self.expected(sample, inputs, reference)
        owed, port = self.task.shared(reference, port)
        return {n: e for n, e in expected.items() if n in owed} or expected, paired(owed, port)

    def expected(self, sample: Sample, inputs: Arrays, reference: Arrays) -> dict[str, Expected]:
        """The outputs to compare, each with its valid positions."""
        rules = dict(self.fixture.outputs)
        for name, rule in self.rules.items():
            if name == SINGLE and len(reference) == 1:
                name = next(iter(reference))
            if name not in reference:
                raise ExportproofError(
                    f'`outputs` names "{name}", but the outputs are {", ".join(reference)}.'
                )
            default = rules.get(name, OutputRule())
            rules[name] = OutputRule(
                rule.mask or default.mask, rule.argmax or default.argmax, rule.ignore
            )

        expected = {}
        for name, values in reference.items():
            rule = rules.get(name, OutputRule())
            # On inputs that we made up, quantisation may well change an uncertain answer.
            argmax = rule.argmax and (sample.kind == "case" or self.gates.precision != "quantised")
            if not rule.ignore:
                valid = _valid_positions(name, values, rule, sample, inputs)
                typical = self.fixture.typical.get(name, 0.0)
                expected[name] = Expected(
                    name, values, valid, sample.noise.get(name), typical, argmax
                )
        if not expected:
            raise ExportproofError("Every output is ignored, so there is nothing to compare.")
        return expected

    def _other_pairings(self, wrong: Mapping[str, Expected], port: Arrays) -> list[str]:
        return [
            f'the port\'s output "{other}" matches the reference\'s "{name}": the outputs seem '
            "to be swapped or misnamed"
            for name, expected in wrong.items()
            for other, values in port.items()
            if other != name and not judge_output(expected, values, self.gates).problems
        ]


def paired(reference: Arrays, port: Arrays) -> dict[str, Array]:
    """The port's outputs under the reference's names."""
    port = dict(port)
    if len(reference) == len(port) == 1:
        port = dict(zip(reference, port.values(), strict=True))
    for name, values in reference.items():
        if values.ndim == 0 and name in port and port[name].shape == (1,):
            port[name] = port[name].reshape(())  # Core ML has no arrays of rank 0
    return port


def not_finite(outputs: Arrays) -> list[str]:
    return [
        f'output "{name}" has values that are NaN or infinite'
        for name, values in outputs.items()
        if values.dtype.kind in "fc" and not np.isfinite(values).all()
    ]


def _valid_positions(
    name: str, values: Array, rule: OutputRule, sample: Sample, inputs: Arrays
) -> Array | None:
    if rule.mask is None:
        # The user could not have foreseen padding that a probe made, so it is left out unasked.
        mask = inputs[sample.padded] if sample.padded else None
        fits = mask is not None and values.ndim > mask.ndim and _leads(mask, values)
        return mask != 0 if mask is not None and fits else None
    if rule.mask not in inputs:
        raise ExportproofError(
            f'outputs.{name}.mask is "{rule.mask}", but the inputs are {", ".join(inputs)}.'
        )
    mask = inputs[rule.mask]
    if not _leads(mask, values):
        raise ExportproofError(
            f'outputs.{name}.mask is "{rule.mask}", whose shape {list(mask.shape)} is not the '
            f"start of the output's {list(values.shape)}."
        )
    return mask != 0


def _leads(mask: Array, values: Array) -> bool:
    return values.shape[: mask.ndim] == mask.shape
