"""Export plainly, and then with the recipes that the search proposes, until a saved file passes."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from coremltools.converters.mil.mil import Program

from exportproof.cache.digests import files_under
from exportproof.errors import UnavailableError
from exportproof.executors.mil import MilExecutor
from exportproof.exporting.repair.checks import Checks, first_problem
from exportproof.exporting.repair.recipes import PLAIN, Recipe
from exportproof.exporting.repair.search import SEED, RecipeSearch
from exportproof.exporting.specs import Conversion
from exportproof.formats.coreml.conversion import to_program, trace
from exportproof.formats.coreml.export import write
from exportproof.formats.coreml.inspection import inspect
from exportproof.formats.protocol import Exportable
from exportproof.records.artifacts import ExportOptions, Repair
from exportproof.tasks.source import Source

ROUNDS = 3  # each ends in a real export
HELD_OUT = 6  # variations of the cases, besides the stress inputs


@dataclass
class _Package:
    """The saved file, which each export replaces."""

    program: Program
    model: Exportable
    precision: str
    folder: Path
    _executor: MilExecutor | None = None

    def write(self, recipe: Recipe) -> None:
        self.recipe, self._executor = recipe, None
        options = ExportOptions(self.precision, recipe.selectors)
        self.path = write(self.program, self.model, options, self.folder)
        self.size = sum((self.path / name).stat().st_size for name in files_under(self.path))

    def load(self) -> MilExecutor:
        self._executor = self._executor or MilExecutor.load(self.path)
        return self._executor


def export_repaired(
    model: Exportable, source: Source, conversion: Conversion, folder: Path
) -> tuple[Path, Repair]:
    model.require_distinct_names()
    precision = conversion.options.precision
    plain = "FP16" if precision == "fp16" else precision
    package = _Package(to_program(trace(model), model, precision), model, precision, folder)
    package.write(PLAIN)
    plain_size = package.size
    try:
        package.load()
    except UnavailableError as reason:
        notes = (f"No search was possible, so this is plain {plain}. {reason}",)
        return package.path, Repair(False, (), PLAIN.pin, 1.0, 1.0, 0, 0, 0, notes)
    with tempfile.TemporaryDirectory(prefix="exportproof-") as scratch:
        checks = Checks(source, conversion, inspect(package.path).inputs, Path(scratch))
        trials, failure = _repair(package, checks)
        unseen = [*checks.variations(HELD_OUT, SEED + 1), *checks.stress]
        held_out = checks.outcomes(package.load().run, unseen)
    failed = [outcome for outcome in held_out if outcome.result.problems]
    recipe = package.recipe
    return package.path, Repair(
        found=failure is None,
        recipe=recipe.selectors,
        pin=recipe.pin,
        fp16_share=recipe.fp16_share,
        size_ratio=package.size / plain_size,
        trials=trials,
        held_out_passed=len(held_out) - len(failed),
        held_out_total=len(held_out),
        notes=(
            *([failure] if failure else [] if recipe.kept else [f"Plain {plain} passes as it is."]),
            *(f"Not used by the search, and failed: {first_problem([o])}" for o in failed),
        ),
    )


def _repair(package: _Package, checks: Checks) -> tuple[int, str | None]:
    """Leaves the best recipe in the package. Returns the number of trials, and why none passed."""
    if not checks.is_steady:
        return 0, "No search was made, as the source does not repeat its own answer."
    outcomes = checks.outcomes(package.load().run, checks.deciding)
    if checks.passed(outcomes):
        return 1, None
    search = RecipeSearch([package.program], package.precision, checks)

    def passes(recipe: Recipe) -> bool:
        nonlocal outcomes
        package.write(recipe)
        outcomes = checks.outcomes(package.load().run, checks.deciding)
        return checks.passed(outcomes)

    if not search.learn(PLAIN, outcomes):
        return 1 + search.trials, (
            "No recipe can pass, as the program fails with every op in FP32 too: "
            f"{first_problem(outcomes)}"
        )
    # Weights in FP32 cost a compressed file most, so it first tries only what overflows.
    least = None if package.precision == "fp16" else search.without_overflow()
    if least and least.kept and passes(least):
        return 1 + search.trials, None
    problem = first_problem(outcomes)
    for _ in range(ROUNDS):
        if package.recipe is not PLAIN and not search.learn(package.recipe, outcomes):
            break
        passing, tried = search.propose()
        if (recipe := passing or (None if least else tried)) and passes(recipe):
            return 1 + search.trials, None
        if passing is None:
            break
    failure = f"No recipe passed in {1 + search.trials} trials."
    if least is None:
        return 1 + search.trials, (
            f"{failure} Use more bits, or write looser gates if this will do: "
            f"{first_problem(outcomes)}"
        )
    if package.recipe is not least:
        package.write(least)
    kept = "This one keeps only what overflows" if least.kept else "Nothing was seen to overflow"
    return 1 + search.trials, (
        f"{failure} {kept}. Use more bits, or write looser gates if this will do: {problem}"
    )
