"""Choose a recipe in the simulator. Every step is seeded, and none looks at a clock."""

import bisect
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
from coremltools.converters.mil.mil import Operation, Program

from exportproof.arrays import Arrays
from exportproof.exporting.repair.checks import MARGINS, Check, CheckResult, Checks
from exportproof.exporting.repair.recipes import ALLOWANCES, PLAIN, Recipe, Recipes
from exportproof.exporting.repair.simulation import Calls, Simulator

WORST_SAMPLES = 4  # that each round adds to those that recipes are tried on
VARIATIONS, SEED = 5, 0
AMPLE, FAIR = MARGINS[0], MARGINS[1]


class RecipeSearch:
    def __init__(
        self, programs: Mapping[str, Program], precision: str, checks: Checks, units: Sequence[str]
    ):
        self._units = units
        self.checks, self.simulator = checks, Simulator(programs, precision)
        # A compressed file is wanted for its size, and no input moves the error of its weights far.
        is_compressed = precision != "fp16"
        self._allowances = ALLOWANCES[:-1] if is_compressed else ALLOWANCES
        self._ample = FAIR if is_compressed else AMPLE
        costs = self.simulator.costs(self._calls(checks.deciding[0].load()[0]))
        self.recipes = Recipes(self.simulator.ops, costs)
        self.trials = 0
        self._judge = checks.judge
        self._deciding: list[Check] = []
        self._variations: list[Check] = []
        self._scores = np.zeros(len(self.simulator.ops))
        self._random = np.random.default_rng(SEED)
        self._margins: dict[frozenset[Operation], float] = {}
        self._refuted: set[frozenset[Operation]] = set()

    def learn(self, recipe: Recipe, outcomes: Sequence[CheckResult]) -> bool:
        """Take in how an exported recipe failed. False if it fails in FP32 too."""
        self._refuted.add(recipe.kept)
        self._margins.clear()
        if self.checks.is_over_budget(outcomes):  # so the few that are tried must change no answer
            self._judge = self.checks.judge.without_budget
        ranked = sorted(outcomes, key=self._rank)
        new = [o for o in ranked if o.check not in self._deciding][:WORST_SAMPLES]
        self._deciding += [outcome.check for outcome in new]
        failing = [outcome.check for outcome in new if outcome.result.problems]
        if not self._margin(frozenset(self.simulator.ops), failing):
            return False
        lessons = [(outcome.check, math.isinf(outcome.error)) for outcome in new]
        if not recipe.kept:
            self._variations = self.checks.variations(VARIATIONS, SEED)
            lessons += [(check, False) for check in self._variations]
        for _ in self._on_each_unit():
            for check, is_spoilt in lessons:
                calls = self._calls(check.load()[0])
                direction = partial(self.checks.direction, check, self._random)
                self._scores += self.simulator.sensitivities(calls, direction, is_spoilt)
        return True

    def without_overflow(self) -> Recipe:
        """The cheapest recipe that keeps every op that was seen to overflow."""
        scores = zip(self.simulator.ops, self._scores, strict=True)
        overflowing = {op for op, score in scores if math.isinf(score)}
        ladders = self.recipes.ladders(self._scores, self._allowances) if overflowing else ()
        return next((r for ladder in ladders for r in ladder if overflowing <= r.kept), PLAIN)

    def propose(self) -> tuple[Recipe | None, Recipe | None]:
        """A recipe that passes in the simulator, if any does; and the most thorough one tried."""
        marginal, tried = None, None
        ladders = self.recipes.ladders(self._scores, self._allowances)
        for allowance, ladder in zip(self._allowances, ladders, strict=True):
            rungs = [recipe for recipe in ladder if recipe.kept not in self._refuted]
            if allowance is ALLOWANCES[-1] and marginal:
                break  # a narrow pass is worth more than giving up most of FP16
            if not rungs:
                continue
            tried = rungs[-1]
            if self._is_ample(tried):
                first = bisect.bisect_left(rungs, True, hi=len(rungs) - 1, key=self._is_ample)
                return rungs[first], tried
            if self._on_deciding(tried) >= FAIR:
                return tried, tried
            if self._on_deciding(tried):
                marginal = tried
        return marginal, tried

    def _rank(self, outcome: CheckResult) -> tuple[bool, bool, bool, float]:
        """The worst first. Tokens have their tightest gates over the cases, so those lead."""
        can_wait = self.checks.judge.generates and outcome.result.kind != "case"
        answer = outcome.result.answer
        is_spent = self._judge is not self.checks.judge and answer and answer.changes
        return not outcome.result.problems, not is_spent, can_wait, -outcome.error

    def _calls(self, inputs: Arrays) -> Calls:
        return partial(self.checks.at_once, inputs=inputs)

    def _run(self, kept: frozenset[Operation], inputs: Arrays) -> Arrays:
        return self.simulator.run(self._calls(inputs), kept)

    def _is_ample(self, recipe: Recipe) -> bool:
        if self._on_deciding(recipe) < self._ample:
            return False
        return self._least_margin(recipe.kept, self._variations, self._ample) >= self._ample

    def _on_deciding(self, recipe: Recipe) -> float:
        if recipe.kept not in self._margins:
            self._margins[recipe.kept] = self._margin(recipe.kept, self._deciding)
        return self._margins[recipe.kept]

    def _margin(self, kept: frozenset[Operation], checks: Sequence[Check]) -> float:
        self.trials += 1
        return self._least_margin(kept, checks, 1.0)

    def _least_margin(
        self, kept: frozenset[Operation], checks: Sequence[Check], least: float
    ) -> float:
        found = math.inf
        for _ in self._on_each_unit():
            margin = self.checks.margin(partial(self._run, kept), checks, least, self._judge)
            if not (found := min(found, margin)):
                break
        return found

    def _on_each_unit(self) -> Iterator[None]:
        return map(self.simulator.compute_on, self._units)
