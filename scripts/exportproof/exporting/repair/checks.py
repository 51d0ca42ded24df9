"""The fixture and the judge that the row will meet, for trying recipes on."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from exportproof.arrays import Array, Arrays, load_arrays
from exportproof.backends.loading import cast
from exportproof.diagnose.figures import relative_error
from exportproof.drivers.protocol import CallGraph
from exportproof.errors import ExportproofError
from exportproof.exporting.repair.variations import variations
from exportproof.exporting.specs import Conversion
from exportproof.fixtures.building import build_fixture
from exportproof.fixtures.references import SourceReference
from exportproof.fixtures.rules import Rules
from exportproof.fixtures.specs import FixtureSpec
from exportproof.judge.budgets import AllAnswers
from exportproof.judge.metrics import signal_rms
from exportproof.judge.samples import Judge, paired
from exportproof.parts import MAIN
from exportproof.records import files
from exportproof.records.artifacts import Artifact
from exportproof.records.fixtures import Fixture, Sample
from exportproof.records.verdicts import SampleResult
from exportproof.tasks.source import Source

Port = Callable[[Arrays], Arrays]  # from a sample's inputs, as they are stored
MARGINS = (2.0, 1.25, 1.0)
CASES_VARIED = 8


@dataclass(frozen=True, eq=False)
class Check:
    """One sample. Its arrays stay on disk until they are needed, as there may be thousands."""

    sample: Sample
    load: Callable[[], tuple[Arrays, Arrays]]  # the inputs, and the source's outputs


@dataclass(frozen=True)
class CheckResult:
    check: Check
    result: SampleResult
    error: float  # relative, in the worst output


class Checks:
    """Of a model that takes a sample in one call."""

    def __init__(self, source: Source, conversion: Conversion, artifact: Artifact, folder: Path):
        search = conversion.search
        assert search is not None
        spec = FixtureSpec(conversion.model, conversion.inputs, search.workloads, search.axes)
        self.source, self.artifact, self.folder = source, artifact, folder
        graphs = (artifact.graphs or {MAIN: artifact}).items()
        self._signatures = {name: g.inspection.inputs for name, g in graphs if g.inspection}
        self._build(spec, folder)
        self.rules = conversion.inputs.rules
        self.fixture = files.read(folder / "fixture.json", Fixture)
        self.judge = Judge(self.fixture, search.gates, search.outputs, source.task)
        stored = [self._stored(sample) for sample in self.fixture.samples]
        self.deciding = [check for check in stored if check.sample.kind != "stress"]
        self.stress = [check for check in stored if check.sample.kind == "stress"]

    def _build(self, spec: FixtureSpec, folder: Path) -> None:
        if self.source.task.driver.step:
            raise ExportproofError(
                "`keep_fp32: auto` cannot search for a task with a driver of its own. List what "
                'to keep, as in [{module: "*norm"}].'
            )
        signature, reference = self._signatures[MAIN], SourceReference(self.source)
        build_fixture(spec, self.source, signature, reference, folder)

    def episode(self, call: CallGraph, inputs: Arrays, reset: Callable[[], None]) -> Arrays:
        """A sample's outputs, from the calls that the row will make."""
        return self.at_once(call, inputs)

    def at_once(self, call: CallGraph, inputs: Arrays) -> Arrays:
        """The same but for rounding, from no more than one call of each graph."""
        fed = {s.name: inputs[self.fixture.feeds[s.name]] for s in self._signatures[MAIN]}
        return self._typed(call)(MAIN, fed)

    @property
    def is_steady(self) -> bool:
        """Whether the source repeats every output that is judged."""
        random = {name for sample in self.fixture.samples for name in sample.random}
        return {*random, *self.fixture.output_problems} <= self.judge.ignored

    def variations(self, count: int, seed: int) -> list[Check]:
        """Varied cases, less those on which the source breaks, or that are just the case again."""
        cases = [check for check in self.deciding if check.sample.kind == "case"][:CASES_VARIED]
        originals, made = [check.load()[0] for check in cases], []
        for number, inputs in enumerate(variations(originals, count, seed)):
            case, original = cases[number % len(cases)].sample, originals[number % len(cases)]
            try:
                case, inputs = self._as_variation(case, Rules(self.rules, original).applied(inputs))
                arrays = inputs, self.source.run(inputs)
            except Exception:
                continue
            is_new = any(not np.array_equal(inputs[name], original[name]) for name in inputs)
            if is_new and not any(np.isnan(values).any() for values in arrays[1].values()):
                name = f"variation {number + 1} of {case.name}"
                sample = dataclasses.replace(case, name=name, label=None)
                made.append(Check(sample, _giving(arrays)))
        return made

    def outcomes(
        self, port: Port, checks: Iterable[Check], judge: Judge | None = None
    ) -> list[CheckResult]:
        found = []
        for check in checks:
            inputs, reference = check.load()
            outputs = self._outputs(port, inputs, reference)
            errors = [
                relative_error(values, outputs[name])
                for name, values in reference.items()
                if name in outputs
                and outputs[name].shape == values.shape
                and name not in self.judge.ignored
            ]
            result = (judge or self.judge).sample(check.sample, inputs, reference, outputs)
            found.append(CheckResult(check, result, max(errors, default=0.0)))
        return found

    def problem(self, outcomes: Sequence[CheckResult]) -> str:
        """The first reason why the row would fail. It is empty if there is none."""
        results = self._together(outcomes)
        for result in (result for result in results if result.problems):
            return f"on {result.name}, {result.problems[0]}."
        overall = self.judge.over_all([result for result in results if result.kind == "case"])
        return next((text[0].lower() + text[1:] for text in overall.problems), "")

    def is_over_budget(self, outcomes: Sequence[CheckResult]) -> bool:
        cases = [result for result in self._together(outcomes) if result.kind == "case"]
        return any(AllAnswers(cases, self.judge.gates, self.judge.task).misses())

    def margin(self, port: Port, checks: Iterable[Check], least: float, judge: Judge) -> float:
        """The largest of MARGINS by which every error could grow and still pass, or else 0.

        A budget is over all the cases, so these few are not held to it.
        """
        margins = [margin for margin in MARGINS if margin >= least]
        pooled = []  # the gates on tokens are over all the cases
        for check in checks:
            inputs, reference = check.load()
            outputs = self._outputs(port, inputs, reference)
            judged = partial(self._magnified, judge, check.sample, inputs, reference, outputs)
            pooled += [judged] if self.judge.generates and check.sample.kind == "case" else []
            while judged(margins[0]).problems:
                if not (margins := margins[1:]):
                    return 0.0
        over_all = judge.without_budget.over_all
        held = (m for m in margins if not over_all([j(m) for j in pooled]).problems)
        return next(held, 0.0)

    def direction(self, check: Check, random: np.random.Generator, outputs: Arrays) -> Arrays:
        """A random one among the outputs, longer where an error counts for more at the gates."""
        gates, weights = self.judge.gates, {}
        for name, expected in self.judge.expected(check.sample, *check.load()).items():
            values, size = expected.values, signal_rms(expected.values) or 1.0
            knee = (gates.atol or 0) / gates.rtol if gates.rtol else size
            valid = expected.valid_in(values.shape)
            weight = valid / (np.clip(knee, size / 100, size) + np.abs(values))
            weights[name] = weight * random.choice([-1, 1], weight.shape)
        return weights

    def _together(self, outcomes: Sequence[CheckResult]) -> list[SampleResult]:
        return list(self.judge.together([outcome.result for outcome in outcomes]))

    def _as_variation(self, case: Sample, inputs: Arrays) -> tuple[Sample, dict[str, Array]]:
        return case, dict(inputs)

    def _typed(self, call: CallGraph) -> CallGraph:
        def typed(graph: str, arrays: Arrays) -> Arrays:
            each = self._signatures[graph]
            fed = {s.name: cast(s.name, arrays[s.name], s.dtype, not s.takes(())) for s in each}
            return call(graph, fed)

        return typed

    def _magnified(
        self,
        judge: Judge,
        sample: Sample,
        inputs: Arrays,
        reference: Arrays,
        port: Arrays,
        factor: float,
    ) -> SampleResult:
        larger = dict(port)
        for name, values in reference.items():
            if name in port and port[name].shape == values.shape and values.dtype.kind == "f":
                with np.errstate(all="ignore"):
                    larger[name] = port[name] + (factor - 1) * np.nan_to_num(port[name] - values)
        return judge.sample(sample, inputs, reference, larger)

    def _outputs(self, port: Port, inputs: Arrays, reference: Arrays) -> dict[str, Array]:
        try:
            return paired(reference, port(inputs), self.judge.gates.output_names)
        except ExportproofError:  # the judge then finds every output missing
            return {}

    def _stored(self, sample: Sample) -> Check:
        inputs, reference = (self.folder / part / sample.file for part in ("inputs", "reference"))
        return Check(sample, lambda: (load_arrays(inputs), load_arrays(reference)))


def _giving(arrays: tuple[Arrays, Arrays]) -> Callable[[], tuple[Arrays, Arrays]]:
    return lambda: arrays
