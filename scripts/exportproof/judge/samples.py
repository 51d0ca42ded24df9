"""One sample of a port, against the fixture: every output, and then the task's own check."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from exportproof.arrays import Array, Arrays
from exportproof.errors import ExportproofError
from exportproof.judge import budgets
from exportproof.judge.answers import AnswerCheck, Pair
from exportproof.judge.metrics import as_real
from exportproof.judge.outputs import Expected, Judged, judge_output
from exportproof.judge.readings import as_the_source, layout_problems
from exportproof.judge.spread import judge_random
from exportproof.judge.steps import compared, joined, judge_steps
from exportproof.judge.ties import nearest_reference
from exportproof.judge.tokens import AllTokens, judge_tokens
from exportproof.records.fixtures import FORCED, Fixture, OutputRule, Sample
from exportproof.records.verdicts import (
    NOT_CHECKED,
    Decider,
    Gates,
    OutputResult,
    Quality,
    SampleResult,
)
from exportproof.registry import TASKS

SINGLE = "output"


@dataclass(frozen=True)
class Overall:
    """What only all the cases together show."""

    metrics: dict[str, float]
    problems: list[str]  # sentences that fail the row
    decider: Decider | None
    warnings: list[str]
    quality: Quality | None


@dataclass(frozen=True)
class Judge:
    fixture: Fixture
    gates: Gates
    rules: Mapping[str, OutputRule]  # the user's, over the task's
    task: AnswerCheck
    repeats: bool = True  # whether a port with no reference must give the same answer twice

    def __post_init__(self) -> None:
        modules = {kind.__module__.partition(".")[2] for kind in type(self.task).__mro__}
        own = (
            pair
            for task in TASKS.values()
            if task.module in modules
            for pair in task.limits.items()
        )
        limits: dict = {name: limit for name, limit in own if name not in self.gates.written}
        object.__setattr__(self, "gates", dataclasses.replace(self.gates, **limits))

    @property
    def generates(self) -> bool:
        return bool(self.fixture.episode and self.fixture.episode.generates)

    @property
    def ignored(self) -> set[str]:
        return {name for name, rule in self.rules.items() if rule.ignore}

    @property
    def without_budget(self) -> "Judge":
        gates = dataclasses.replace(self.gates, max_accuracy_drop=None, max_changed_answers=None)
        return dataclasses.replace(self, gates=gates)

    def unless_ignored(self, by_output: Mapping[str, str]) -> list[str]:
        return [sentence for name, sentence in by_output.items() if name not in self.ignored]

    def sample(
        self,
        sample: Sample,
        inputs: Arrays,
        reference: Arrays,
        port: Arrays,
        others: Sequence[Arrays] = (),
    ) -> SampleResult:
        """A case that no budget counts, as for want of a label, is judged as if there were none."""
        result = self._sample(sample, inputs, reference, port, others)
        if not self._is_budgeted(sample) or budgets.is_counted(result.answer, self.gates):
            return result
        return self.without_budget._sample(sample, inputs, reference, port, others)

    def _is_budgeted(self, sample: Sample) -> bool:
        return self.gates.has_budget and sample.kind == "case"

    def _sample(
        self,
        sample: Sample,
        inputs: Arrays,
        reference: Arrays,
        port: Arrays,
        others: Sequence[Arrays],
    ) -> SampleResult:
        own = port if self.generates else {}  # with the tokens of its free run
        expected, port = self.matched(sample, inputs, reference, port, others)
        results, problems, warnings, wrong = [], [], [], []
        for name, wanted in expected.items():
            if name not in port:
                results.append(OutputResult(name))
                problems.append(
                    f'output "{name}" is missing (the port has {", ".join(port) or "none"})'
                )
                wrong.append(name)
            elif sample.kind != "case" and wanted.has_nan:
                warnings.append(
                    f'The source itself gives NaN in "{name}" on {sample.kind} {sample.name}, so '
                    "that was not compared."
                )
            else:
                judged = self.output(wanted, port[name])
                results.append(judged.result)
                problems += [f'output "{name}" {problem}' for problem in judged.problems]
                wrong += [name] if judged.problems else []
        problems += self._other_pairings({name: expected[name] for name in wrong}, port)
        problems += layout_problems({name: expected[name].values for name in wrong}, port)
        strays = {n: a for n, a in port.items() if n not in reference and n not in self.ignored}
        problems += not_finite(strays)
        warnings += [*_on_random(results), *_on_strays(strays)]
        absent = (name for name in reference if name not in expected and name not in port)
        notes = self.unless_ignored(
            {name: f'The port does not give "{name}", {NOT_CHECKED}.' for name in absent}
        )

        answer = None
        errors = [r.max_abs_error for r in results if not (r.random and r.compared)]
        if sample.kind == "case" and errors and None not in errors:
            reference = {**reference, **{name: e.values for name, e in expected.items()}}
            known = {**self.fixture.notes, **sample.notes}
            given = {**own, **port}
            pair = Pair(
                inputs, reference, given, sample.label, known, self.gates, sample.noise, sample.name
            )
            if answer := self.task.compare(pair):
                answer = dataclasses.replace(answer, label=answer.label or sample.label)
                answer = budgets.settled(answer, self.gates)
                problems += answer.problems
                notes += [f"case {sample.name}: {answer.note}."] if answer.note else []
        return SampleResult(
            name=sample.name,
            kind=sample.kind,
            outputs=tuple(results),
            answer=answer,
            problems=tuple(problems),
            cut=sample.cut,
            warnings=tuple(warnings),
            notes=tuple(notes),
        )

    def over_all(self, cases: Sequence[SampleResult]) -> Overall:
        answers = [case.answer for case in cases if case.answer]
        metrics, problems = self.task.summarise(answers) if answers else ({}, [])
        together = budgets.AllAnswers(cases, self.gates, self.task)
        metrics, misses = metrics | together.metrics(), list(together.misses())
        if self.generates:
            tokens = AllTokens(cases, self.gates)
            metrics, misses = tokens.metrics() | metrics, [*tokens.misses(), *misses]
        skipped = sum(sample.kind == "case" for sample in self.fixture.skipped)
        return Overall(
            metrics,
            [*(sentence for _, sentence in misses), *problems],
            misses[0][0] if misses else None,
            list(together.warnings(skipped)),
            together.quality,
        )

    def together(self, results: Sequence[SampleResult]) -> Iterator[SampleResult]:
        """The results, with the answers that the task gives once it has seen them all."""
        answers = iter(self.task.together([result.answer for result in results if result.answer]))
        for result in results:
            if result.answer and (answer := next(answers)) is not result.answer:
                answer = budgets.settled(answer, self.gates)
                problems = tuple(dict.fromkeys((*result.problems, *answer.problems)))
                note = [f"case {result.name}: {answer.note}."] if answer.note else []
                notes = (*result.notes, *note)
                result = dataclasses.replace(result, answer=answer, problems=problems, notes=notes)
            yield result

    def output(self, expected: Expected, port: Array) -> Judged:
        if self.generates:
            return judge_tokens(expected, port, self.gates)
        if self.fixture.episode and not expected.draws:
            return judge_steps(expected, port, self.gates, self.fixture.episode.step)
        return (judge_random if expected.draws else judge_output)(expected, port, self.gates)

    def matched(
        self,
        sample: Sample,
        inputs: Arrays,
        reference: Arrays,
        port: Arrays,
        others: Sequence[Arrays] = (),
    ) -> tuple[dict[str, Expected], dict[str, Array]]:
        """The outputs that this port owes, and its own under the reference's names."""
        expected = self.expected(sample, inputs, reference)
        if episode := self.fixture.episode:
            port = compared(episode, reference, port)
        owed, port = self.task.shared(reference, port)
        expected = {n: e for n, e in expected.items() if n in owed} or expected
        port = as_the_source(
            self.fixture.reading,
            owed,
            paired(owed, port, self.gates.output_names),
            self.gates.precision,
        )
        if episode and not episode.generates:
            states = {name.partition("/")[2] for name in episode.carried}
            for name in expected.keys() & port.keys():
                expected[name], port[name] = joined(expected[name], port[name], name in states)
        if sample.random:
            for name in expected.keys() & sample.random:
                draws = tuple(other[name] for other in others if name in other)
                expected[name] = dataclasses.replace(expected[name], draws=draws)
        elif others:
            nearest = nearest_reference({n: reference[n] for n in expected}, others, port)
            expected = {n: dataclasses.replace(e, values=nearest[n]) for n, e in expected.items()}
        return expected, port

    def expected(self, sample: Sample, inputs: Arrays, reference: Arrays) -> dict[str, Expected]:
        """The outputs to compare, each with its valid positions."""
        rules = dict(self.fixture.outputs)
        for name, rule in self.rules.items():
            if name == SINGLE and len(reference) == 1:
                name = next(iter(reference))
            if name not in reference and not rule.ignore:  # a port may have outputs of its own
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
            # An argmax that the user asks for, of some other output, is in no answer.
            is_answer = len(reference) == 1 or self.fixture.outputs.get(name, OutputRule()).argmax
            if not rule.ignore:
                expected[name] = Expected(
                    name=name,
                    values=values,
                    valid=_valid_positions(name, values, rule, sample, inputs),
                    noise=sample.noise.get(name),
                    typical=self.fixture.typical.get(name, 0.0),
                    argmax=argmax,
                    is_budgeted=is_answer and self._is_budgeted(sample),
                    rounding=sample.rounding.get(name),
                    forced=inputs[FORCED] if self.generates else None,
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
            if other != name and values.size and not self.output(expected, values).problems
        ]


def paired(reference: Arrays, port: Arrays, by_name: bool = True) -> dict[str, Array]:
    """The port's outputs under the reference's names, and in its way of writing them."""
    port = dict(port)
    # Where the source returns a tuple, an exporter makes names up.
    is_tuple = list(reference) == [f"{SINGLE}_{index}" for index in range(len(port))]
    in_order = len(port) == 1 or ((is_tuple or not by_name) and reference.keys().isdisjoint(port))
    if len(reference) == len(port) and in_order:
        port = dict(zip(reference, port.values(), strict=True))
    for name in reference.keys() & port.keys():
        ours, theirs = reference[name], port[name]
        kinds = ours.dtype.kind + theirs.dtype.kind
        if ours.ndim == 0 and theirs.shape == (1,):
            port[name] = theirs.reshape(())  # Core ML has no arrays of rank 0
        elif kinds == "cf" and theirs.shape == (*ours.shape, 2):  # nor has ONNX complex ones
            port[name] = np.ascontiguousarray(theirs, np.float64).view(np.complex128)[..., 0]
        elif kinds == "fc" and ours.shape == (*theirs.shape, 2):
            port[name] = as_real(theirs)
    return port


def not_finite(outputs: Arrays) -> list[str]:
    """Without a reference, an infinity cannot be told from an overflow."""
    return [
        f'output "{name}" has values that are NaN or infinite'
        for name, values in outputs.items()
        if values.dtype.kind in "fc" and not np.isfinite(values).all()
    ]


def _on_random(results: Sequence[OutputResult]) -> Iterator[str]:
    for result in (result for result in results if result.random):
        held = "its values" if result.compared else "its varying size and its level"
        yield (
            f'The source\'s "{result.name}" is random, so {held} could be held only to the spread '
            "of the source's own draws. Give the noise as an input to check it exactly."
        )


def _on_strays(names: Collection[str]) -> Iterator[str]:
    if names:
        listing = ", ".join(f'"{name}"' for name in names)
        yield f"The port also gives {listing}, which the reference does not: that was not checked."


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
