"""Export plainly, and then with the recipes that the search proposes, until a saved file passes."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from exportproof.backends.coreml_emulated import EmulatedSession
from exportproof.backends.protocol import Session
from exportproof.errors import UnavailableError
from exportproof.exporting.repair.checks import CheckResult, Checks
from exportproof.exporting.repair.recipes import PLAIN, Recipe
from exportproof.exporting.repair.saved import ADVICE, UNSTEADY, SavedFiles
from exportproof.exporting.repair.search import RecipeSearch
from exportproof.exporting.specs import Conversion
from exportproof.formats.coreml.conversion import to_program, trace
from exportproof.formats.coreml.export import write
from exportproof.formats.protocol import Exportable
from exportproof.records.artifacts import Artifact, ExportOptions, Repair
from exportproof.tasks.source import Source

ROUNDS = 3  # each ends in a real export


class _Packages(SavedFiles):
    format = "coreml"

    def __init__(
        self, models: Mapping[str, Exportable], precision: str, folder: Path, units: Sequence[str]
    ):
        self.units = units
        for model in models.values():
            model.require_distinct_names()
        self.programs = {name: to_program(trace(m), m, precision) for name, m in models.items()}
        self.recipe = PLAIN
        super().__init__(models, precision, folder)

    def _write(self, graph: str, options: ExportOptions) -> Path:
        return write(self.programs[graph], self.models[graph], options, self.folder)

    def _open(self, path: Path) -> Session:
        return EmulatedSession(path)

    def _arithmetics(self) -> Iterator[None]:
        for units in self.units:
            for session in self.open().values():
                assert isinstance(session, EmulatedSession)
                session.executor.compute_on(units)
            yield

    def keep(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.write(recipe.selectors)

    def outcomes(self) -> list[CheckResult]:
        """Under the first compute units on which it fails, if there are any."""
        checks = self.checks
        # An emulated step is slow, so only what passes at once is taken through its cache.
        for port in [self.at_once, self.episode] if checks.fixture.episode else [self.at_once]:
            for _ in self._arithmetics():
                if checks.problem(outcomes := checks.outcomes(port, checks.deciding)):
                    return outcomes
        return outcomes


def export_repaired(
    models: Mapping[str, Exportable], source: Source, conversion: Conversion, folder: Path
) -> Artifact:
    assert conversion.search is not None
    packages = _Packages(models, conversion.options.precision, folder, conversion.search.units)
    try:
        packages.open()
    except UnavailableError as reason:
        notes = (f"No search was possible, so this is plain {packages.name}. {reason}",)
        return packages.artifact(Repair(False, (), PLAIN.pin, 1.0, 1.0, 0, 0, 0, notes))
    with packages.checked(source, conversion) as checks:
        repair = packages.repair(*_search(packages, checks))
    return packages.artifact(dataclasses.replace(repair, fp16_share=packages.recipe.fp16_share))


def _search(packages: _Packages, checks: Checks) -> tuple[int, str | None]:
    """Leaves the best recipe in the files. Returns the number of trials, and why none passed."""
    if not checks.is_steady:
        return 0, UNSTEADY
    outcomes = packages.outcomes()
    if not checks.problem(outcomes):
        return 1, None
    search = RecipeSearch(packages.programs, packages.precision, checks, packages.units)

    def passes(recipe: Recipe) -> bool:
        nonlocal outcomes
        packages.keep(recipe)
        outcomes = packages.outcomes()
        return not checks.problem(outcomes)

    if not search.learn(PLAIN, outcomes):
        return 1 + search.trials, (
            "No recipe can pass, as the program fails with every op in FP32 too: "
            f"{checks.problem(outcomes)}"
        )
    # Weights in FP32 cost a compressed file most, so it first tries only what overflows.
    least = None if packages.precision == "fp16" else search.without_overflow()
    if least and least.kept and passes(least):
        return 1 + search.trials, None
    problem = checks.problem(outcomes)
    for _ in range(ROUNDS):
        if packages.recipe is not PLAIN and not search.learn(packages.recipe, outcomes):
            break
        passing, tried = search.propose()
        if (recipe := passing or (None if least else tried)) and passes(recipe):
            return 1 + search.trials, None
        if passing is None:
            break
    failure = f"No recipe passed in {1 + search.trials} trials."
    if least is None:
        return 1 + search.trials, f"{failure} {ADVICE}: {checks.problem(outcomes)}"
    packages.keep(least)
    kept = "This one keeps only what overflows" if least.kept else "Nothing was seen to overflow"
    return 1 + search.trials, f"{failure} {kept}. {ADVICE}: {problem}"
