"""The fixture and the judge that the row will meet, for trying recipes on."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from exportproof.arrays import Array, Arrays, load_arrays
from exportproof.backends.loading import cast
from exportproof.diagnose.figures import relative_error
from exportproof.errors import ExportproofError
from exportproof.exporting.repair.variations import variations
from exportproof.exporting.specs import Conversion
from exportproof.fixtures.building import build_fixture
from exportproof.fixtures.references import SourceReference
from exportproof.fixtures.rules import Rules
from exportproof.fixtures.specs import FixtureSpec
from exportproof.judge.metrics import signal_rms
from exportproof.judge.samples import Judge, paired
from exportproof.records import files
from exportproof.records.fixtures import Fixture, Sample
from exportproof.records.verdicts import SampleResult
from exportproof.signature import Signature
from exportproof.tasks.source import Source

Port = Callable[[Arrays], dict[str, Array]]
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
    def __init__(self, source: Source, conversion: Conversion, signature: Signature, folder: Path):
        search = conversion.search
        assert search is not None
        spec = FixtureSpec(conversion.model, conversion.inputs, search.workloads, search.axes)
        build_fixture(spec, source, signature, SourceReference(source), folder)
        self.source, self.signature, self.folder = source, signature, folder
        self.rules = conversion.inputs.rules
        self.fixture = files.read(folder / "fixture.json", Fixture)
        self.judge = Judge(self.fixture, search.gates, search.outputs, source.task)
        stored = [self._stored(sample) for sample in self.fixture.samples]
        self.deciding = [check for check in stored if check.sample.kind != "stress"]
        self.stress = [check for check in stored if check.sample.kind == "stress"]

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
                inputs = dict(Rules(self.rules, original).applied(inputs))
                arrays = inputs, self.source.run(inputs)
            except Exception:
                continue
            is_new = any(not np.array_equal(inputs[name], original[name]) for name in inputs)
            if is_new and not any(np.isnan(values).any() for values in arrays[1].values()):
                name = f"variation {number + 1} of {case.name}"
                sample = dataclasses.replace(case, name=name, label=None)
                made.append(Check(sample, _giving(arrays)))
        return made

    def feed(self, inputs: Arrays) -> Arrays:
        feeds = self.fixture.feeds
        return {
            s.name: cast(s.name, inputs[feeds[s.name]], s.dtype, not s.takes(()))
            for s in self.signature
        }

    def outcomes(self, port: Port, checks: Iterable[Check]) -> list[CheckResult]:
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
            result = self.judge.sample(check.sample, inputs, reference, outputs)
            found.append(CheckResult(check, result, max(errors, default=0.0)))
        return found

    def passed(self, outcomes: Sequence[CheckResult]) -> bool:
        answers = [outcome.result.answer for outcome in outcomes if outcome.result.answer]
        overall = self.judge.task.summarise(answers)[1] if answers else []
        return not (overall or any(outcome.result.problems for outcome in outcomes))

    def margin(self, port: Port, checks: Iterable[Check], least: float = 1.0) -> float:
        """The largest of MARGINS by which every error could grow and still pass, or else 0."""
        margins = [margin for margin in MARGINS if margin >= least]
        for check in checks:
            inputs, reference = check.load()
            outputs = self._outputs(port, inputs, reference)
            while self.judge.sample(
                check.sample, inputs, reference, _magnified(reference, outputs, margins[0])
            ).problems:
                if not (margins := margins[1:]):
                    return 0.0
        return margins[0]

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

    def _outputs(self, port: Port, inputs: Arrays, reference: Arrays) -> dict[str, Array]:
        try:
            return paired(reference, port(self.feed(inputs)))
        except ExportproofError:  # the judge then finds every output missing
            return {}

    def _stored(self, sample: Sample) -> Check:
        inputs, reference = (self.folder / part / sample.file for part in ("inputs", "reference"))
        return Check(sample, lambda: (load_arrays(inputs), load_arrays(reference)))


def first_problem(outcomes: Sequence[CheckResult]) -> str:
    results = (outcome.result for outcome in outcomes)
    problems = (f"on {result.name}, {result.problems[0]}." for result in results if result.problems)
    return next(problems, "the task's own check over all cases fails.")


def _giving(arrays: tuple[Arrays, Arrays]) -> Callable[[], tuple[Arrays, Arrays]]:
    return lambda: arrays


def _magnified(reference: Arrays, port: Arrays, factor: float) -> Arrays:
    magnified = dict(port)
    for name, values in reference.items():
        if name in port and port[name].shape == values.shape and values.dtype.kind == "f":
            with np.errstate(all="ignore"):
                magnified[name] = port[name] + (factor - 1) * np.nan_to_num(port[name] - values)
    return magnified
